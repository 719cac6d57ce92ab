package engine

import (
	"net"
	"slices"
	"testing"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

func TestAScratchContainerGetsNoFolderWithASocket(t *testing.T) {
	plain, live := t.TempDir(), t.TempDir()
	socket, err := net.Listen("unix", live+"/db.sock")
	if err != nil {
		t.Fatal(err)
	}
	defer socket.Close()
	spec := &tugv1.ContainerSpec{Mounts: []*tugv1.Mount{
		{Type: tugv1.MountType_MOUNT_TYPE_BIND, Source: plain, Target: "/plain", ReadOnly: true},
		{Type: tugv1.MountType_MOUNT_TYPE_BIND, Source: live, Target: "/live", ReadOnly: true},
	}}
	_, empty, err := new(Daemon).takeScratchVolumes(t.Context(), spec)
	if err != nil || len(spec.Mounts) != 1 || !slices.Equal(empty.standIns, []string{"/live"}) {
		t.Errorf("it keeps %v, and has stand-ins for %v: %v", spec.Mounts, empty.standIns, err)
	}
}
