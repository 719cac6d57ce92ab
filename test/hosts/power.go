package hosts

import (
	"fmt"
	"os"
	"testing"

	"golang.org/x/sys/unix"
)

// Reboot is PowerOff and then PowerOn.
func (h *Host) Reboot(t testing.TB) {
	t.Helper()
	h.PowerOff(t)
	h.PowerOn(t, nil)
}

// PowerOff cuts the power. Connections fall silent, every process and container
// is killed, and the kernel forgets the host's devices, routes, firewall and
// /run. Files stay, even those that were never synced. A listener from Listen
// is never reached again. The host's next call must be PowerOn.
func (h *Host) PowerOff(t testing.TB) {
	t.Helper()
	if err := h.powerOff(); err != nil {
		t.Fatalf("power off %s: %v", h.Name, err)
	}
}

func (h *Host) powerOff() error {
	if err := h.bridge.disconnect(h); err != nil {
		return err
	}
	if err := poll(sweepTimeout, func() error { return killHost(h.keeper.pid(), h.keeper.dir) }); err != nil {
		return err
	}
	<-h.dockerd.Done()
	return borrowThread(func() error {
		if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
			return fmt.Errorf("make a network namespace: %w", err)
		}
		fresh, err := os.Open(threadNamespace)
		if err != nil {
			return err
		}
		defer fresh.Close()
		// The descriptor keeps its number, so a dial that is under way needs no lock.
		return unix.Dup3(int(fresh.Fd()), int(h.namespace.Fd()), unix.O_CLOEXEC)
	})
}

// PowerOn starts Docker, and only then gives the host its link and address, as
// a slow network would. early, unless nil, runs in between. A partition has
// ended by then. What was spawned is the caller's to start again.
func (h *Host) PowerOn(t testing.TB, early func()) {
	t.Helper()
	err := bootNetwork(h)
	if err == nil {
		err = h.startDocker()
	}
	if err == nil && early != nil {
		early()
	}
	if err == nil {
		err = h.bridge.connect(h)
	}
	if err != nil {
		t.Fatalf("power on %s: %v", h.Name, err)
	}
}
