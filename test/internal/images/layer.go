package images

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"runtime"
	"testing"
	"time"

	"github.com/docker/docker/client"
	"github.com/docker/docker/pkg/jsonmessage"

	"github.com/tugctl/tug/test/hosts"
)

// A layer is a tar archive in the making. It collects errors, which image reports.
type layer struct {
	archive bytes.Buffer
	writer  *tar.Writer
	has     map[string]bool
	err     error
}

func newLayer() *layer {
	l := &layer{has: map[string]bool{"/": true}}
	l.writer = tar.NewWriter(&l.archive)
	return l
}

// baseLayer has what every program here expects of a Debian system.
func baseLayer() *layer {
	l := newLayer()
	l.folder("/tmp", 0o1777)
	l.file("/etc/passwd", 0o644,
		[]byte("root:x:0:0::/:\npostgres:x:999:999::/:\nmysql:x:998:998::/:\nnobody:x:65534:65534::/:\n"))
	l.file("/etc/group", 0o644, []byte("root:x:0:\npostgres:x:999:\nmysql:x:998:\nnogroup:x:65534:\n"))
	l.file("/etc/nsswitch.conf", 0o644, []byte("hosts: files dns\n"))
	return l
}

func (l *layer) ok(err error) bool {
	l.err = errors.Join(l.err, err)
	return err == nil
}

func (l *layer) add(name string, header tar.Header, content []byte) {
	if l.has[name] {
		return
	}
	l.has[name] = true
	l.folder(path.Dir(name), 0o755)
	header.Name, header.Size = name[1:], int64(len(content))
	if l.ok(l.writer.WriteHeader(&header)) {
		_, err := l.writer.Write(content)
		l.ok(err)
	}
}

func (l *layer) folder(name string, mode int64) {
	l.add(name, tar.Header{Typeflag: tar.TypeDir, Mode: mode}, nil)
}

func (l *layer) file(name string, mode int64, content []byte) {
	l.add(name, tar.Header{Typeflag: tar.TypeReg, Mode: mode}, content)
}

func (l *layer) link(name, target string) {
	l.add(name, tar.Header{Typeflag: tar.TypeSymlink, Linkname: target}, nil)
}

// copy adds a file of the machine, following links. It keeps the file's time, by which Python trusts its bytecode.
func (l *layer) copy(from, to string) {
	if l.has[to] {
		return
	}
	info, err := os.Stat(from)
	if !l.ok(err) {
		return
	}
	if content, err := os.ReadFile(from); l.ok(err) {
		l.add(to, tar.Header{Typeflag: tar.TypeReg, Mode: 0o755, ModTime: info.ModTime().Truncate(time.Second)}, content)
	}
}

// tree adds a folder of the machine, without its links.
func (l *layer) tree(dir string) {
	l.ok(filepath.WalkDir(dir, func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			l.copy(name, name)
		}
		return err
	}))
}

var library = regexp.MustCompile(`(/\S+) \(0x`)

// programs adds programs of the machine, and the libraries that they load.
func (l *layer) programs(names ...string) {
	for _, name := range names {
		l.copy(name, name)
		listing, err := exec.Command("ldd", name).Output()
		if err != nil {
			l.ok(fmt.Errorf("ldd %s: %w", name, err))
		}
		for _, match := range library.FindAllStringSubmatch(string(listing), -1) {
			l.copy(match[1], match[1])
		}
	}
}

// config is the part of an image's configuration that containers inherit.
type config struct {
	Entrypoint, Cmd, Env []string
	Volumes              map[string]struct{}
	StopSignal           string
}

// An Image has the same ID on every host that loads it, as if it were pulled.
type Image struct{ config, layer []byte }

func (l *layer) image(t testing.TB, c config) *Image {
	t.Helper()
	settings, err := json.Marshal(c)
	if err := errors.Join(err, l.err, l.writer.Close()); err != nil {
		t.Fatalf("pack an image: %v", err)
	}
	return &Image{layer: l.archive.Bytes(), config: fmt.Appendf(nil, `{
		"os": "linux", "architecture": %q, "created": "2020-01-01T00:00:00Z", "config": %s,
		"rootfs": {"type": "layers", "diff_ids": ["sha256:%x"]}
	}`, runtime.GOARCH, settings, sha256.Sum256(l.archive.Bytes()))}
}

// Load puts the image on hosts, under a reference that has a tag.
func (i *Image) Load(t testing.TB, ref string, on ...*hosts.Host) {
	t.Helper()
	saved := newLayer()
	saved.file("/manifest.json", 0o644, fmt.Appendf(nil, `[{"Config": "config.json", "Layers": ["layer.tar"], "RepoTags": [%q]}]`, ref))
	saved.file("/config.json", 0o644, i.config)
	saved.file("/layer.tar", 0o644, i.layer)
	if !saved.ok(saved.writer.Close()) {
		t.Fatalf("pack %s: %v", ref, saved.err)
	}
	for _, h := range on {
		response, err := h.Docker.ImageLoad(t.Context(), bytes.NewReader(saved.archive.Bytes()), client.ImageLoadWithQuiet(true))
		if err == nil {
			// A failed load is reported inside the stream.
			err = jsonmessage.DisplayJSONMessagesStream(response.Body, io.Discard, 0, false, nil)
			response.Body.Close()
		}
		if err != nil {
			t.Fatalf("load %s on %s: %v", ref, h.Name, err)
		}
	}
}
