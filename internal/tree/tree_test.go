package tree

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/tugctl/tug/internal/blob"
)

func TestParseRefuses(t *testing.T) {
	const root = header + "d 755 .\x00"
	file := func(size int64, name string) string {
		return fmt.Sprintf("f 644 %d %s %s\x00", size, blob.Digest(nil), name)
	}
	var crowd strings.Builder
	for i := range MaxEntries + 1 {
		fmt.Fprintf(&crowd, "d 755 %06d\x00", i)
	}
	for _, c := range []struct{ manifest, want string }{
		{"tug tree 2\nd 755 .\x00", "does not start with"},
		{header, "root"},
		{header + "l .\x00/etc\x00", "root"},
		{header + file(0, "a"), "root"},
		{header + file(0, ".") + file(0, "a"), "not a folder"},
		{root + file(0, ".."), "not a clean path"},
		{root + "d 755 a\x00" + file(0, "a/../../b"), "not a clean path"},
		{root + file(0, "/etc/passwd"), "not a clean path"},
		{root + "d 755 .\x00", "not a clean path"},
		{root + "l a\x00/etc\x00" + file(0, "a/passwd"), "not a folder"},
		{root + file(0, "a/b"), "not a folder"},
		{root + "d 755 a\x00l a\x00/etc\x00", "repeated"},
		{root + file(0, "b") + file(0, "a"), "out of order"},
		{root + strings.Replace(file(0, "a"), "644", "4755", 1), "more than permissions"},
		{root + "c 600 null\x00", "not a file, folder or link"},
		{root + "l a\x00\x00", "target"},
		{root + "f 644 0 sha256:../x a\x00", "not a digest"},
		{root + file(-1, "a"), "size"},
		{root + file(MaxSize, "a") + file(1, "b"), "size"},
		{root + file(0, strings.Repeat("a", maxName+1)), "too long"},
		{root + crowd.String(), "more than 50000"},
		{root + "d 0755 a\x00", "canonical"},
		{root + "d 755 a", "canonical"},
	} {
		if _, err := Parse([]byte(c.manifest)); !errors.Is(err, ErrInvalid) || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%.100q: got %v, want %q", c.manifest, err, c.want)
		}
	}
}

func drawTree(t *rapid.T) Tree {
	names := rapid.SampledFrom([]string{"a", "a b", "a.b", "...", "-", "é", "\xff", "line\nbreak", `c:\`, "f 644"})
	entries, folders := map[string]Entry{}, []string{"."}
	for range rapid.IntRange(0, 12).Draw(t, "entries") {
		e := Entry{Path: path.Join(rapid.SampledFrom(folders).Draw(t, "folder"), names.Draw(t, "name"))}
		if _, taken := entries[e.Path]; taken {
			continue
		}
		mode := fs.FileMode(rapid.IntRange(0, 0o777).Draw(t, "mode"))
		switch e.Kind = rapid.SampledFrom([]Kind{File, Folder, Link}).Draw(t, "kind"); e.Kind {
		case File:
			e.Mode, e.Size, e.Digest = mode, int64(len(e.Path)), blob.Digest([]byte(e.Path))
		case Folder:
			e.Mode, folders = mode, append(folders, e.Path)
		case Link:
			e.Target = "../" + names.Draw(t, "target")
		}
		entries[e.Path] = e
	}
	tree := Tree{{Path: ".", Kind: Folder, Mode: 0o755}}
	for _, e := range entries {
		tree = append(tree, e)
	}
	slices.SortFunc(tree[1:], func(a, b Entry) int { return strings.Compare(a.Path, b.Path) })
	return tree
}

func TestEncodingRoundTrips(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := drawTree(t)
		if got, err := Read(bytes.NewReader(want.encode())); err != nil || !slices.Equal(got, want) {
			t.Fatalf("got %v, %v; want %v", got, err, want)
		}
	})
}

func TestWhateverParsesStaysInside(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		manifest := drawTree(t).encode()
		for range 50 {
			at := rapid.IntRange(len(header), len(manifest)-1).Draw(t, "at")
			edit := rapid.SampledFrom([]string{"", "/", "..", "../", "\x00", "l", "4", " "}).Draw(t, "edit")
			tree, _ := Parse(slices.Concat(manifest[:at], []byte(edit), manifest[at+1:]))
			for _, e := range tree {
				covered := slices.ContainsFunc(tree, func(o Entry) bool { return o.Kind != Folder && strings.HasPrefix(e.Path, o.Path+"/") })
				if !filepath.IsLocal(e.Path) || covered || e.Mode > 0o777 {
					t.Fatalf("accepted %+v in %v", e, tree)
				}
			}
		}
	})
}
