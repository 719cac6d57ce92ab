package hosts

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"
)

const dockerTimeout = time.Minute

// dockerInit is the first process of a daemon's PID and mount namespaces, so its
// end is the end of every container and mount. The shell stays, to reap orphans
// and pass SIGTERM on. Its arguments are the host name, the /usr to run from,
// and dockerd's flags.
const dockerInit = `
set -e
mount --make-rshared /
mount -t proc proc /proc
echo "$1" > /proc/sys/kernel/hostname
for dir in /run/docker /run/containerd /etc/docker; do
	mkdir -p $dir
	mount -t tmpfs tmpfs $dir
done
[ "$2" = /usr ] || mount --bind "$2" /usr
shift 2
case "$*" in *--userns-remap*)
	printf 'nobody:200000:65536\nnogroup:200000:65536\n' > /etc/docker/ids
	mount --bind /etc/docker/ids /etc/subuid
	mount --bind /etc/docker/ids /etc/subgid
esac
dockerd "$@" &
trap 'kill $!; wait $!; exit' TERM
wait $!
`

// startDocker returns when the daemon answers.
func (h *Host) startDocker() error {
	if h.Daemon == Server {
		return h.bootServer()
	}
	if h.Daemon == Remapped {
		// The remapped root must be able to reach Docker's data.
		if err := os.Chmod(h.Dir, 0o711); err != nil {
			return err
		}
	}
	cmd := h.Command(context.Background(), "sh", "-c", dockerInit, "docker-init", h.Name, h.Daemon.programs(),
		"--host", h.DockerHost,
		"--data-root", filepath.Join(h.Dir, "docker"),
		"--pidfile", "/run/docker/dockerd.pid",
		"--cgroup-parent", cgroup(h.Dir),
		"--exec-opt", "native.cgroupdriver=cgroupfs",
		// So that a test can serve a registry on a host without TLS.
		"--insecure-registry", subnet.String(),
	)
	cmd.Args = append(cmd.Args, h.Daemon.flags()...)
	if err := h.startInit(cmd); err != nil {
		return err
	}
	return h.awaitDocker()
}

// startInit starts the process that Docker runs under, as the first of new PID and mount namespaces.
func (h *Host) startInit(cmd *exec.Cmd) (err error) {
	// The machine's proxy settings would only turn quick failures into odd ones.
	cmd.Env = []string{"PATH=" + os.Getenv("PATH")}
	// Given CLONE_NEWNS as an unshare flag, Go also makes every mount private.
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID, Unshareflags: syscall.CLONE_NEWNS}
	if h.dockerd, err = startProcess(cmd, h.Dir); err != nil {
		return fmt.Errorf("start dockerd: %w", err)
	}
	return nil
}

func (h *Host) awaitDocker() error {
	ctx, cancel := context.WithTimeout(context.Background(), dockerTimeout)
	defer cancel()
	for {
		ping, err := h.Docker.Ping(ctx)
		if err == nil {
			h.Docker.NegotiateAPIVersionPing(ping)
			return nil
		}
		select {
		case <-h.dockerd.Done():
			return errors.New("dockerd exited")
		case <-ctx.Done():
			return fmt.Errorf("dockerd did not answer within %v: %w", dockerTimeout, err)
		case <-time.After(pollInterval):
		}
	}
}

// RestartDocker stops the host's daemon gracefully, starts it again and waits
// until it answers. Containers stop with it, and return if their restart policy
// says so. Links and spawned processes stay.
func (h *Host) RestartDocker(t testing.TB) {
	t.Helper()
	h.dockerd.Stop()
	if err := h.startDocker(); err != nil {
		t.Fatalf("restart Docker on %s: %v", h.Name, err)
	}
}

// KillDocker kills the host's daemon with its containers. It returns what starts the daemon again, as RestartDocker does.
func (h *Host) KillDocker(t testing.TB) (start func()) {
	t.Helper()
	h.dockerd.Signal(syscall.SIGKILL)
	Eventually(t, dockerTimeout, "Docker on "+h.Name+" to end", func() error {
		thaw(h.Dir)
		select {
		case <-h.dockerd.Done():
			return nil
		default:
			return errors.New("some container is still there")
		}
	})
	return func() { h.RestartDocker(t) }
}
