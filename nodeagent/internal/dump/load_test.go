package dump

import (
	"context"
	"errors"
	"os"
	"testing"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/volume"
	"github.com/tugctl/tug/nodeagent/internal/engine"
)

// fakeOneOffs calls a function in place of each container.
type fakeOneOffs func() error

func (f fakeOneOffs) RunScratch(context.Context, *tugv1.NodePlan, []string, func(*engine.Scratch)) error {
	return f()
}

func TestALinkThatOneContainerLeavesLeadsNoLaterMountOutOfTheCopy(t *testing.T) {
	staged, outside := t.TempDir(), t.TempDir()
	if err := os.Mkdir(staged+"/db", 0o755); err != nil {
		t.Fatal(err)
	}
	plan := planWith(&tugv1.ContainerPlan{Spec: &tugv1.ContainerSpec{Mounts: []*tugv1.Mount{
		{Type: tugv1.MountType_MOUNT_TYPE_VOLUME, Source: "data", Target: "/all"},
		{Type: tugv1.MountType_MOUNT_TYPE_VOLUME, Source: "data", Subpath: "db", Target: "/db"},
	}}})
	started := 0
	r := &Runner{OneOffs: fakeOneOffs(func() error {
		started++
		return errors.Join(os.Remove(staged+"/db"), os.Symlink(outside, staged+"/db"))
	})}
	if err := r.Check(t.Context(), "shop", plan, "db", 1, []Copy{{volume.AtVolume("data"), staged}}); err == nil || started != 1 {
		t.Errorf("%d containers were started, and the check says %v", started, err)
	}
}
