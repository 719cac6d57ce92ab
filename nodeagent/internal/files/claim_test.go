package files

import (
	"testing"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

func TestAPreviewNeitherUsesNorDeletesAnEarlierProjectsDirectory(t *testing.T) {
	r, uploads := newRig(t), data("uploads")
	mounts, dir := []*tugv1.Mount{uploads}, r.Source(project, "web", uploads)
	fill := func(container string) {
		r.must(r.apply(container, uploads))
		r.write(dir, layout{"photo": "precious"})
	}
	fill("old")
	r.refused(r.Claim(project, "one", mounts), "an earlier project", "move that folder away")
	r.must(r.Claim(project, "one", nil))
	r.must(r.DeletePaths(project, "one"))
	r.expect(dir, layout{"photo": "precious"})

	r.must(r.DeletePaths(project, ""))
	r.must(r.Claim(project, "one", mounts))
	fill("new")
	r.must(r.Claim(project, "one", mounts))
	r.refused(r.Claim(project, "two", mounts), "an earlier project")
	r.must(r.DeletePaths(project, "two"))
	r.expect(dir, layout{"photo": "precious"})
	r.must(r.DeletePaths(project, "one"))
	if exists(dir) {
		t.Error("the preview has left its own directory")
	}
}
