package hosts

import (
	"fmt"
	"os"
	"sync"
	"testing"
)

// Daemon is the Docker that a host runs.
type Daemon string

const (
	// Current is the newest Docker that Debian has, with the containerd image store, as on a new server.
	Current Daemon = "current"
	// Machine is the machine's own Docker, as it chooses to run. On Debian 12 that is 20.10, with the classic image store.
	Machine Daemon = "machine"
	// Remapped is Machine with userns-remap: a container's IDs count from 200000.
	Remapped Daemon = "remapped"
	// Server is the Docker of Debian's stable release, on a host that boots that release with systemd and has files of
	// its own. Use such a host through Shell, and restart its Docker there.
	Server Daemon = "server"
)

// currentRoot is the file system that `scripts/debian-root docker` makes. The recipe beside it is written last.
const currentRoot = "/var/cache/tug-test/docker"

// chosen maps a test to the Daemon that it has passed to Use.
var chosen sync.Map

// Use makes Start give this test hosts with that daemon.
func Use(t testing.TB, daemon Daemon) {
	chosen.Store(t, daemon)
	t.Cleanup(func() { chosen.Delete(t) })
}

// DaemonOf returns what Start gives a test: the daemon that it has passed to Use, else the one
// that TUG_TEST_DOCKER names, else Current wherever that is installed or required.
func DaemonOf(t testing.TB) Daemon {
	if daemon, ok := chosen.Load(t); ok {
		return daemon.(Daemon)
	}
	if named := os.Getenv("TUG_TEST_DOCKER"); named != "" {
		return Daemon(named)
	}
	if Current.check() != nil && !required() {
		return Machine
	}
	return Current
}

// check says why the daemon cannot run here.
func (d Daemon) check() error {
	switch d {
	case Machine, Remapped:
		return nil
	case Current:
		if _, err := os.Stat(currentRoot + ".recipe"); err != nil {
			return fmt.Errorf("test hosts need the current Docker, which `scripts/debian-root docker` installs: %w", err)
		}
		return nil
	case Server:
		if _, err := os.Stat(serverRoot + ".recipe"); err != nil {
			return fmt.Errorf("test hosts with systemd need the files that `scripts/debian-root server` installs: %w", err)
		}
		return nil
	default:
		return fmt.Errorf("TUG_TEST_DOCKER is %q: want %q or %q", d, Current, Machine)
	}
}

// programs returns the /usr that the daemon runs from.
func (d Daemon) programs() string {
	if d == Current {
		return currentRoot + "/usr"
	}
	return "/usr"
}

func (d Daemon) flags() []string {
	if d == Current {
		return []string{"--feature", "containerd-snapshotter=true"}
	}
	if d == Remapped {
		return []string{"--userns-remap", "nobody:nogroup"}
	}
	return nil
}
