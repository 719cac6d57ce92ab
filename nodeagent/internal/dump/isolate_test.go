package dump

import (
	"errors"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/internal/volume"
)

func planWith(c *tugv1.ContainerPlan) *tugv1.NodePlan {
	c.Key = &tugv1.ContainerKey{Service: "db", Slot: 1}
	return &tugv1.NodePlan{Scratch: []*tugv1.NodePlan{{Containers: []*tugv1.ContainerPlan{c}}}}
}

func TestOnlyCopiesAreWritable(t *testing.T) {
	live, staged := t.TempDir(), t.TempDir()
	socket, err := net.Listen("unix", filepath.Join(live, "socket"))
	if err := errors.Join(err, os.WriteFile(live+"/file", nil, 0o644), os.Mkdir(live+"/folder", 0o755)); err != nil {
		t.Fatal(err)
	}
	defer socket.Close()
	sources := map[tugv1.MountType][]string{
		tugv1.MountType_MOUNT_TYPE_VOLUME:    {"data", "other"},
		tugv1.MountType_MOUNT_TYPE_ANONYMOUS: {""},
		tugv1.MountType_MOUNT_TYPE_BIND:      {live + "/folder", live + "/folder/a", live + "/file", live + "/socket", live + "/gone"},
		tugv1.MountType_MOUNT_TYPE_DATA:      {"data", "data/a", "database"},
		tugv1.MountType_MOUNT_TYPE_SHIPPED:   {"data", "conf"},
	}
	places := []*tugv1.DataPlace{volume.AtVolume("data"), volume.AtPath("data"), volume.AtHostPath(live + "/folder")}
	rapid.Check(t, func(t *rapid.T) {
		c := &tugv1.ContainerPlan{
			Spec:      &tugv1.ContainerSpec{NetworkMode: "host", Pid: "host", Privileged: true, VolumesFrom: []string{"service:app"}},
			Ports:     []*tugv1.Port{{}},
			Endpoints: []*tugv1.Endpoint{{}},
			Anonymous: []*tugv1.Mount{{Source: "data", Target: "/image"}},
		}
		for _, target := range []string{"/a", "/b", "/etc/c"} {
			kind := tugv1.MountType(rapid.SampledFrom([]int32{1, 2, 4, 5, 6}).Draw(t, "type"))
			c.Spec.Mounts = append(c.Spec.Mounts, &tugv1.Mount{
				Type: kind, Source: rapid.SampledFrom(sources[kind]).Draw(t, "source"), Target: target,
				ReadOnly: rapid.Bool().Draw(t, "read-only"),
				Lasting:  kind == tugv1.MountType_MOUNT_TYPE_SHIPPED && rapid.Bool().Draw(t, "lasting"),
			})
		}
		copies := []Copy{{places[0], staged}, {rapid.SampledFrom(places).Draw(t, "place"), staged}}
		plan, err := isolate("shop", planWith(c), "db", 1, copies)
		if err != nil {
			t.Fatal(err)
		}
		scratch := plan.Containers[0]
		if spec := scratch.Spec; spec.NetworkMode != "none" || spec.Pid != "" || spec.Privileged ||
			len(spec.VolumesFrom)+len(scratch.Ports)+len(scratch.Endpoints)+len(scratch.Anonymous) > 0 {
			t.Fatalf("it is not cut off: %v", scratch)
		}
		for _, m := range scratch.Spec.Mounts {
			isCopy := m.Type == tugv1.MountType_MOUNT_TYPE_BIND && model.Within(m.Source, staged)
			goesWithIt := m.Type == tugv1.MountType_MOUNT_TYPE_ANONYMOUS || m.Type == tugv1.MountType_MOUNT_TYPE_SHIPPED && !m.Lasting
			if !isCopy && !goesWithIt && !m.ReadOnly || strings.HasSuffix(m.Source, "socket") {
				t.Fatalf("it can change %v", m)
			}
			if slices.ContainsFunc(copies, func(c Copy) bool { _, ok := within(m, c.Place); return ok }) {
				t.Fatalf("it has live data in place of a copy: %v", m)
			}
		}
	})
}

func TestARestoredLinkLeadsNoMountOutOfItsCopy(t *testing.T) {
	staged := t.TempDir()
	if err := os.Symlink(t.TempDir(), staged+"/db"); err != nil {
		t.Fatal(err)
	}
	m := &tugv1.Mount{Type: tugv1.MountType_MOUNT_TYPE_VOLUME, Source: "data", Subpath: "db", Target: "/data"}
	plan := planWith(&tugv1.ContainerPlan{Spec: &tugv1.ContainerSpec{Mounts: []*tugv1.Mount{m}}})
	if scratch, err := isolate("shop", plan, "db", 1, []Copy{{volume.AtVolume("data"), staged}}); err == nil {
		t.Fatalf("got %v", scratch)
	}
}

func TestTheTrailerIsFoundHoweverADumpIsSplit(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.String().Draw(t, "dump") + trailer
		cut := rapid.IntRange(0, 3).Draw(t, "cut")
		var seen tally
		for part := range slices.Chunk([]byte(text[:len(text)-cut]), rapid.IntRange(1, 50).Draw(t, "size")) {
			_, _ = seen.Write(part)
		}
		if seen.hasTrailer() != (cut == 0) {
			t.Fatalf("with %d bytes cut off, the end is %q", cut, seen.end)
		}
	})
}
