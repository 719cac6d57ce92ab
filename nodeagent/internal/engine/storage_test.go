package engine

import (
	"slices"
	"testing"

	"github.com/docker/docker/api/types/system"
)

func TestContainerdsFolderCountsWhereItHoldsTheImages(t *testing.T) {
	snapshotter := [][2]string{{"driver-type", "io.containerd.snapshotter.v1"}}
	for name, c := range map[string]struct {
		status         [][2]string
		socket, config string
		want           []string
	}{
		"the classic store":       {nil, containerdSocket, "", nil},
		"Docker's own containerd": {snapshotter, "/var/run/docker/containerd/containerd.sock", "", nil},
		"the machine's":           {snapshotter, containerdSocket, "#root = \"/old\"\n[plugins]\n  root = \"/plugin\"\n", []string{"/var/lib/containerd"}},
		"moved":                   {snapshotter, containerdSocket, "version = 2\r\n\r\nroot = '/mnt/images' # big\r\n", []string{"/mnt/images"}},
	} {
		info := system.Info{DockerRootDir: "/var/lib/docker", DriverStatus: c.status, Containerd: &system.ContainerdInfo{Address: c.socket}}
		if got, want := dataRoots(info, []byte(c.config)), append([]string{"/var/lib/docker"}, c.want...); !slices.Equal(got, want) {
			t.Errorf("%s: got %q, want %q", name, got, want)
		}
	}
}
