package hosts

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

func TestARebootKeepsOnlyTheDisks(t *testing.T) {
	t.Parallel()
	h := Start(t, 1)[0]
	disk := h.SmallDisk(t, "data", 1<<20)
	file := filepath.Join(disk.Path, "file")
	disk.Fill(t)
	process := h.Spawn(t, "sleep", "600")
	err := inNamespace(h.namespace, func() error {
		return netlink.LinkAdd(&netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: "extra"}})
	})
	if err != nil {
		t.Fatal(err)
	}
	has := func(link string) bool {
		return h.Command(t.Context(), "grep", "-q", link+":", "/proc/self/net/dev").Run() == nil
	}
	if !has("extra") {
		t.Fatal("a command does not see the host's device")
	}

	h.PowerOff(t)
	if process.ExitCode() != -1 {
		t.Error("the process was not killed")
	}
	h.PowerOn(t, func() {
		if has(hostLink) || !has("docker0") {
			t.Error("the link is there before Docker")
		}
	})
	if has("extra") || !has(hostLink) {
		t.Error("the devices are not those of a fresh host")
	}
	if err := os.WriteFile(file, []byte("x"), 0o600); !errors.Is(err, unix.ENOSPC) {
		t.Errorf("a write to the full disk gives %v", err)
	}
	disk.Free(t)
	if err := os.WriteFile(file, []byte("x"), 0o600); err != nil {
		t.Error(err)
	}
}
