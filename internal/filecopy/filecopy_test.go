//go:build unix

package filecopy

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"
	"time"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"
)

func must(t interface{ Fatal(...any) }, err error) {
	if err != nil {
		t.Fatal(err)
	}
}

// lay makes "NAME=CONTENT" files, "NAME>TARGET" links and "NAME/" folders.
func lay(t interface{ Fatal(...any) }, dir, entries string) {
	for _, entry := range strings.Fields(entries) {
		must(t, os.MkdirAll(filepath.Join(dir, filepath.Dir(strings.FieldsFunc(entry, func(r rune) bool { return r == '=' || r == '>' })[0])), 0o755))
		if name, target, ok := strings.Cut(entry, ">"); ok {
			must(t, os.Symlink(target, filepath.Join(dir, name)))
		} else if name, content, ok := strings.Cut(entry, "="); ok {
			must(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644))
		}
	}
}

// list is the reverse of lay, without the folders.
func list(t *testing.T, dir string) string {
	var entries []string
	must(t, filepath.WalkDir(dir, func(path string, d fs.DirEntry, err error) error {
		name := strings.TrimPrefix(path, dir+"/")
		if target, err := os.Readlink(path); err == nil {
			entries = append(entries, name+">"+target)
		} else if content, err := os.ReadFile(path); err == nil {
			entries = append(entries, name+"="+string(content))
		} else if strings.HasPrefix(d.Name(), ".tug") {
			entries = append(entries, name)
		}
		return err
	}))
	return strings.Join(entries, " ")
}

func pack(path string, follow bool) (stream []byte, name string, err error) {
	source, err := FindSource(Local{}, path, follow)
	if err != nil {
		return nil, "", err
	}
	defer source.Close()
	var out bytes.Buffer
	_, err = source.Pack(&out)
	return out.Bytes(), source.Name, err
}

func unpack(r io.Reader, name, path string) error {
	target, err := FindLocalTarget(path)
	if err != nil {
		return err
	}
	defer target.Close()
	_, err = target.Unpack(r, name)
	return err
}

func TestTheRulesOfDockerCp(t *testing.T) {
	from := t.TempDir()
	lay(t, from, "f=new d/a=new d/sub/b=new d/l>/etc/passwd link>f dlink>d/sub odd/\xff=new")
	for _, c := range []struct{ source, target, before, after, fails string }{
		{source: "f", target: "g", after: "g=new"},
		{source: "f", target: "g", before: "g=old", after: "g=new"},
		{source: "f", target: "g", before: "g/", after: "g/f=new"},
		{source: "f", target: "g", before: "g>h h/", after: "g>h h/f=new"},
		{source: "f", target: "g", before: "g>h h=old", after: "g=new h=old"},
		{source: "f", target: "g/", fails: "there is no folder"},
		{source: "f", target: "g/h", fails: "no such file"},
		{source: "f", target: ".", before: "f/a=old", fails: "cannot replace the folder"},
		{source: "f/", target: ".", fails: "not a directory"},
		{source: "missing", target: ".", fails: "missing: no such file"},
		{source: "d", target: "g", after: "g/a=new g/l>/etc/passwd g/sub/b=new"},
		{source: "d/sub/", target: "g/", after: "g/b=new"},
		{source: "d/sub", target: "g", before: "g/", after: "g/sub/b=new"},
		{source: "d/sub/.", target: "g", after: "g/b=new"},
		{source: "d/.", target: "g", before: "g/a=old g/sub/c=old", after: "g/a=new g/l>/etc/passwd g/sub/b=new g/sub/c=old"},
		{source: "d", target: "g", before: "g=old", fails: "a folder cannot replace"},
		{source: "d/.", target: "g", before: "g/sub>../h h/", fails: "a folder cannot replace"},
		{source: "d/.", target: "g/.", fails: "no such file"},
		{source: "link", target: ".", after: "link>f"},
		{source: "link", target: "g", fails: "with -L"},
		{source: "-L link", target: ".", after: "link=new"},
		{source: "dlink/", target: ".", after: "dlink/b=new"},
		{source: "odd/.", target: ".", after: "\xff=new"},
	} {
		to := t.TempDir()
		lay(t, to, c.before)
		if c.fails != "" {
			c.after = list(t, to)
		}
		source, follow := strings.CutPrefix(c.source, "-L ")
		stream, name, err := pack(from+"/"+source, follow)
		if err == nil {
			err = unpack(bytes.NewReader(stream), name, to+"/"+c.target)
		}
		if got := list(t, to); got != c.after || (err == nil) != (c.fails == "") || !strings.Contains(fmt.Sprint(err), c.fails) {
			t.Errorf("%+v: got %q, %v", c, got, err)
		}
	}
}

func TestACopyThatBreaksOffChangesNothing(t *testing.T) {
	from, to := t.TempDir(), t.TempDir()
	lay(t, from, "a=new sub/b="+strings.Repeat("n", 600)+" more/c=new")
	const before = "a=old sub/b=old"
	lay(t, to, before)
	stream, name, err := pack(from+"/.", false)
	must(t, err)
	for length := 0; length < len(stream); length += 128 {
		if err := unpack(bytes.NewReader(stream[:length]), name, to); !errors.Is(err, ErrTruncated) || list(t, to) != before {
			t.Fatalf("%d of %d bytes gave %v, and left %s", length, len(stream), err, list(t, to))
		}
	}
	late := errors.New("the sender failed")
	if err := unpack(io.MultiReader(bytes.NewReader(stream), iotest.ErrReader(late)), name, to); !errors.Is(err, late) || list(t, to) != before {
		t.Errorf("a late failure gave %v, and left %s", err, list(t, to))
	}
}

func archive(t interface{ Fatal(...any) }, headers ...*tar.Header) io.Reader {
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for _, header := range headers {
		must(t, w.WriteHeader(header))
		_, err := w.Write(bytes.Repeat([]byte("x"), int(header.Size)))
		must(t, err)
	}
	must(t, w.Close())
	return &out
}

func TestModesTimesAndOwners(t *testing.T) {
	to, then := t.TempDir(), time.Unix(1e9, 0)
	lay(t, to, "old/")
	target, err := FindTarget(Local{}, to)
	must(t, err)
	defer target.Close()
	me, them := os.Getuid(), os.Getuid()
	if me == 0 {
		them, target.Owner = 1234, &Owner{UID: 1234, GID: 1234}
	}
	skipped, err := target.Unpack(archive(t,
		&tar.Header{Typeflag: tar.TypeDir, Name: "old/", Mode: 0o777, ModTime: then},
		&tar.Header{Typeflag: tar.TypeDir, Name: "old/new/", Mode: 0o2550, ModTime: then},
		&tar.Header{Name: "old/new/run", Mode: 0o4711, Size: 1, ModTime: then},
		&tar.Header{Typeflag: tar.TypeLink, Name: "same", Linkname: "old/new/run"},
		&tar.Header{Typeflag: tar.TypeBlock, Name: "disk"},
	), Contents)
	must(t, err)
	for name, want := range map[string]string{
		"old": fmt.Sprint("drwxr-xr-x ", me, false), "old/new": fmt.Sprint("drwxr-x--- ", them, true),
		"old/new/run": fmt.Sprint("-rwx--x--x ", them, true), "same": fmt.Sprint("-rwx--x--x ", them, true),
	} {
		info, err := os.Lstat(filepath.Join(to, name))
		must(t, err)
		if got := fmt.Sprint(info.Mode(), info.Sys().(*syscall.Stat_t).Uid, info.ModTime().Equal(then)); got != want {
			t.Errorf("%s is %s, want %s", name, got, want)
		}
	}
	if skipped != (Skipped{1, "disk"}) {
		t.Errorf("skipped %v", skipped)
	}
}

// survey describes all that is in a folder, in a way that shows any change.
func survey(t *rapid.T, dir string) map[string]string {
	all := map[string]string{}
	must(t, filepath.WalkDir(dir, func(path string, d fs.DirEntry, err error) error {
		must(t, err)
		info, err := d.Info()
		must(t, err)
		all[path] = info.Mode().String()
		if stat := info.Sys().(*syscall.Stat_t); !d.IsDir() {
			all[path] += fmt.Sprint(" ", stat.Ino, stat.Nlink, info.Size(), info.ModTime())
		}
		if info.Mode()&^(fs.ModePerm|fs.ModeDir|fs.ModeSymlink) != 0 || strings.Contains(path, ".tug-cp") {
			t.Fatalf("%s is left, as %v", path, info.Mode())
		}
		return nil
	}))
	return all
}

func TestNoStreamWritesOutsideItsTarget(t *testing.T) {
	base := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		dir, err := os.MkdirTemp(base, "")
		must(t, err)
		defer os.RemoveAll(dir)
		// Even a path that climbs as far as it can stays in the test's folder.
		home := filepath.Join(dir, "1/2/3/4/5/6")
		lay(t, home, "secret=1 out/secret=1 to/secret=1 to/d/f=1 to/d/up>.. to/d/out>"+home+"/out to/d/secret>../secret")
		name := rapid.SampledFrom([]string{"d", Contents}).Draw(t, "name")
		target := rapid.SampledFrom([]string{"to/d", "to/new"}).Draw(t, "target")
		part := rapid.SampledFrom([]string{"a", "a", "b", "d", "f", "up", "out", "secret", "secret", "..", "."})
		path := rapid.Custom(func(t *rapid.T) string {
			start := rapid.SampledFrom([]string{name + "/", name + "/", name + "/", name + "/", "", home + "/"}).Draw(t, "start")
			return start + strings.Join(rapid.SliceOfN(part, 1, 3).Draw(t, "parts"), "/")
		})
		kinds := []byte{tar.TypeReg, tar.TypeReg, tar.TypeDir, tar.TypeSymlink, tar.TypeSymlink, tar.TypeLink, tar.TypeChar, tar.TypeFifo}
		headers := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) *tar.Header {
			h := &tar.Header{Typeflag: rapid.SampledFrom(kinds).Draw(t, "kind"), Name: path.Draw(t, "path"), Mode: 0o7777}
			switch h.Typeflag {
			case tar.TypeReg:
				h.Size = 2
			case tar.TypeSymlink, tar.TypeLink:
				h.Linkname = rapid.OneOf(path, rapid.SampledFrom([]string{"..", "../..", home + "/out"})).Draw(t, "link")
			}
			return h
		}), 1, 4).Draw(t, "entries")

		before := survey(t, dir)
		err = unpack(archive(t, headers...), name, filepath.Join(home, target))
		after := survey(t, dir)
		if err == nil {
			inside := func(path, _ string) bool { return strings.HasPrefix(path+"/", filepath.Join(home, target)+"/") }
			maps.DeleteFunc(before, inside)
			maps.DeleteFunc(after, inside)
		}
		if diff := cmp.Diff(before, after); diff != "" {
			t.Fatalf("with the error %v, this has changed:\n%s", err, diff)
		}
	})
}

func TestAStreamHoldsOnlyWhatWasAskedFor(t *testing.T) {
	to := t.TempDir()
	err := unpack(archive(t, &tar.Header{Name: "log", Size: 1}, &tar.Header{Name: ".profile", Size: 1}), "log", to)
	if !errors.Is(err, errOutside) || list(t, to) != "" {
		t.Errorf("got %v, and %s", err, list(t, to))
	}
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

// A backup's pause may begin whenever a copy waits for its sender.
func TestNothingChangesBetweenAReadAndTheNextAwait(t *testing.T) {
	from, to := t.TempDir(), t.TempDir()
	lay(t, from, "a=new l>a sub/b=new")
	lay(t, to, "a=old")
	stream, name, err := pack(from+"/.", false)
	must(t, err)
	target, err := FindTarget(Local{}, to)
	must(t, err)
	defer target.Close()
	source, paused := bytes.NewReader(stream), ""
	target.Await = func() {
		if paused != "" && list(t, to) != paused {
			t.Errorf("%s became %s during a pause", paused, list(t, to))
		}
		paused = ""
	}
	_, err = target.Unpack(readerFunc(func(p []byte) (int, error) {
		if paused == "" {
			paused = list(t, to)
		}
		return source.Read(p)
	}), name)
	must(t, err)
	target.Await()
}

// rooted is a FileSystem whose root is a folder.
type rooted string

func (r rooted) Resolve(path string) (string, fs.FileInfo, error) {
	info, err := os.Stat(string(r) + path)
	return filepath.Clean(path), info, err
}

func (r rooted) OpenFolder(path string) (*os.Root, error) { return os.OpenRoot(string(r) + path) }

func TestALinkThatStandsForADeviceIsNotReplaced(t *testing.T) {
	root := t.TempDir()
	const before = "dev/stdout>fd/1"
	lay(t, root, before)
	target, err := FindTarget(rooted(root), "/dev/stdout")
	must(t, err)
	defer target.Close()
	_, err = target.Unpack(archive(t, &tar.Header{Name: "report", Typeflag: tar.TypeReg}), "report")
	if err == nil || !strings.Contains(err.Error(), "/dev/stdout, which is no ordinary file") || list(t, root) != before {
		t.Errorf("the copy gave %v, and left %s", err, list(t, root))
	}
}
