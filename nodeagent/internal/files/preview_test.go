package files

import (
	"io"
	"slices"
	"strings"
	"testing"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// preview fails the test if anything changes.
func (r *rig) preview(m *tugv1.Mount) (string, error) {
	r.t.Helper()
	source, err := r.offered[m.Tree].Open()
	r.must(err)
	manifest, err := io.ReadAll(source)
	r.must(err)
	before, mounts := r.read(r.dir), []*tugv1.Mount{m}
	lines, err := r.Preview(r.t.Context(), project, &tugv1.Preparation{Mounts: mounts, Paths: r.plans(mounts)}, [][]byte{manifest})
	r.expect(r.dir, before)
	return strings.ReplaceAll(strings.Join(lines, "\n"), r.dir, ""), err
}

func TestAPreviewSaysWhatAReleaseWouldDo(t *testing.T) {
	r := newRig(t)
	r.write(r.dir, layout{"files": "/"})
	first := r.ignoring(layout{"main.cf": "one", "old/a": "one", "old/b": "one", "rows": "seed"}, "rows")
	if lines, err := r.preview(first); lines != "" || err != nil {
		t.Errorf("a first release gave %q, %v", lines, err)
	}
	dir := r.start("1", first)
	r.write(dir, layout{"main.cf": "own"})
	next := r.ignoring(layout{"main.cf": "two"})
	_, err := r.preview(next)
	r.refused(err, dir+"/main.cf", "--overwrite")

	r.paths[0].Overwrite = true
	const want = `deletes "./app/old/a"
deletes "./app/old/b"
keeps "./app/rows", which the release lacks: only unchanged files that git tracked are deleted
replaces "./app/main.cf", and keeps the node's under "/files/shop/lasting/replaced"`
	if lines, err := r.preview(next); lines != want || err != nil {
		t.Errorf("got %v and\n%s", err, lines)
	}
	r.expect(r.start("2", next), layout{"main.cf": "two", "rows": "seed"})
	r.expectShelved(layout{"main.cf": "own"})
}

func TestACopyHidesNoDataInSilence(t *testing.T) {
	r := newRig(t)
	dir := r.start("1", data("media"))
	copied := r.copyOf("media", layout{"a": "laptop"})
	r.paths = []*tugv1.PathPlan{{Name: "media", MustBeEmpty: true}}
	r.must(r.prepare(copied))
	r.write(dir, layout{"photo": "jpeg"})
	r.refused(r.prepare(copied), dir, "x-tug.paths")
	r.paths = nil
	if lines, err := r.preview(copied); !strings.Contains(lines, "lacks what containers wrote") || err != nil {
		t.Errorf("got %q, %v", lines, err)
	}
}

func TestANodeSaysWhichPlacesHoldData(t *testing.T) {
	r := newRig(t)
	dir := r.start("1", r.ignoring(layout{"main.cf": "one"}))
	node := t.TempDir()
	r.write(node, layout{"full/rows": "1", "empty": "/"})
	expect := func(want ...string) {
		t.Helper()
		got, err := r.Filled(project, []string{"app", "app/uploads", node + "/empty", node + "/missing", node + "/full"})
		if want = append(want, node+"/full"); err != nil || !slices.Equal(got, want) {
			t.Errorf("got %q, %v, want %q", got, err, want)
		}
	}
	expect()
	r.write(dir, layout{"uploads/photo": "jpeg"})
	expect("app/uploads")
	r.write(dir, layout{"main.cf": "own"})
	expect("app", "app/uploads")
}
