// Package hosts gives a test several Linux hosts on one machine, each with its
// own address, host name and real Docker daemon.
//
// The hosts of one Start share a bridge and have no way out, so a stray pull
// fails at once. Their namespaces have no names, so any number of tests and test
// binaries can have hosts at the same time. Nothing outlives the test binary,
// however it ends.
//
// Two things differ from separate machines. Hosts share the machine's file
// system, so keep what they write under Host.Dir. And each Docker daemon has its
// own PID namespace, so a process id that it reports means nothing to the test:
// signal containers through the Docker API.
package hosts

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/docker/docker/client"
)

// A Host is one machine of a test. Its methods work until that test's cleanup.
type Host struct {
	// Name is the host name: host1, host2 and so on.
	Name string
	// Address is where other hosts reach this one: 10.77.0.1, 10.77.0.2 and so on.
	Address netip.Addr
	// Dir is a scratch folder whose path is short enough for unix sockets.
	// Names in it that start with "docker" are taken.
	Dir string
	// DockerHost is the unix:// URL of the host's Docker daemon.
	DockerHost string
	// Docker is a client of that daemon.
	Docker *client.Client
	// Daemon says which Docker that is.
	Daemon Daemon

	bridge    *bridge
	keeper    *keeper
	namespace *os.File
	dockerd   *Process
}

// Start returns n hosts whose Docker daemons answer, and removes them when the
// test ends. Where hosts cannot run it skips the test, or fails it if
// TUG_TEST_REQUIRE_DOCKER is 1. DaemonOf says which Docker they run.
func Start(t testing.TB, n int) []*Host {
	t.Helper()
	return StartWith(t, slices.Repeat([]Daemon{DaemonOf(t)}, n)...)
}

// StartWith is Start for one host with each of these daemons.
func StartWith(t testing.TB, daemons ...Daemon) []*Host {
	t.Helper()
	Require(t, checkMachine())
	for _, daemon := range daemons {
		Require(t, daemon.check())
	}
	n := len(daemons)
	if n < 1 || n > maxHosts {
		t.Fatalf("cannot start %d hosts: want 1 to %d", n, maxHosts)
	}
	bridge, err := newBridge()
	if err != nil {
		t.Fatalf("make the hosts' bridge: %v", err)
	}
	t.Cleanup(bridge.close)

	hosts := make([]*Host, n)
	address := subnet.Addr()
	for i := range hosts {
		address = address.Next()
		hosts[i] = &Host{Name: fmt.Sprintf("host%d", i+1), Address: address, Daemon: daemons[i], bridge: bridge}
	}
	t.Cleanup(func() {
		for _, h := range hosts {
			if t.Failed() && h.dockerd != nil {
				t.Logf("%s: dockerd's last lines:\n%s", h.Name, tail(h.dockerd.Output(), 10))
			}
		}
		if err := inParallel(hosts, (*Host).remove); err != nil {
			t.Errorf("remove hosts: %v", err)
		}
	})
	if err := inParallel(hosts, (*Host).start); err != nil {
		t.Fatalf("start hosts: %v", err)
	}
	return hosts
}

// Require skips the test if it is given something that the machine lacks, or
// fails it if TUG_TEST_REQUIRE_DOCKER is 1.
func Require(t testing.TB, lack error) {
	t.Helper()
	if lack == nil {
		return
	}
	if required() {
		t.Fatalf("TUG_TEST_REQUIRE_DOCKER is set, but %v", lack)
	}
	t.Skip(lack)
}

func required() bool { return os.Getenv("TUG_TEST_REQUIRE_DOCKER") == "1" }

// checkMachine says why hosts cannot run here. The Makefile's test target asks
// the same questions, in order to announce the skips.
var checkMachine = sync.OnceValue(func() error {
	if os.Geteuid() != 0 {
		return errors.New("test hosts need root")
	}
	for _, program := range []string{"dockerd", "nsenter", "unshare"} {
		if _, err := exec.LookPath(program); err != nil {
			return fmt.Errorf("test hosts need %s on the PATH", program)
		}
	}
	if out, err := exec.Command("unshare", "--net", "true").CombinedOutput(); err != nil {
		return fmt.Errorf("test hosts need the right to make namespaces: %s", strings.TrimSpace(string(out)))
	}
	return nil
})

func (h *Host) start() (err error) {
	if h.keeper, err = startKeeper(hostKeeper); err != nil {
		return err
	}
	h.Dir = h.keeper.dir
	h.DockerHost = "unix://" + filepath.Join(h.Dir, "docker.sock")
	if h.namespace, err = os.Open(fmt.Sprintf("/proc/%d/ns/net", h.keeper.pid())); err != nil {
		return fmt.Errorf("open network namespace: %w", err)
	}
	if err := errors.Join(bootNetwork(h), h.bridge.connect(h)); err != nil {
		return fmt.Errorf("connect to the bridge: %w", err)
	}
	if h.Docker, err = client.NewClientWithOpts(client.WithHost(h.DockerHost), client.WithAPIVersionNegotiation()); err != nil {
		return err
	}
	return h.startDocker()
}

// remove undoes as much as start has done.
func (h *Host) remove() error {
	if h.keeper == nil {
		return nil
	}
	if h.Docker != nil {
		h.Docker.Close()
	}
	if h.namespace != nil {
		h.namespace.Close()
	}
	return h.keeper.release()
}

func inParallel(hosts []*Host, do func(*Host) error) error {
	errs := make([]error, len(hosts))
	var wg sync.WaitGroup
	for i, h := range hosts {
		wg.Go(func() {
			if err := do(h); err != nil {
				errs[i] = fmt.Errorf("%s: %w", h.Name, err)
			}
		})
	}
	wg.Wait()
	return errors.Join(errs...)
}
