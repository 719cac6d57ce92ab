package hosts

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

const (
	// serverRoot is the file system that `scripts/debian-root server` makes.
	serverRoot = "/var/cache/tug-test/server"
	// rebootExitCode is how systemd-nspawn ends when its system asks for a reboot.
	rebootExitCode = 133
	// shutdownTimeout is below the 90 seconds after which systemd kills what does not stop.
	shutdownTimeout = time.Minute
)

// serverInit boots a Server. Its arguments are the host's name, its cgroup, the file system to boot, and the folder
// that keeps its changes.
//
// systemd wants cgroup v2 on /sys/fs/cgroup, where the machine may have v1. That is mounted only from inside a cgroup
// namespace, since a mount from outside would reset the options of the machine's own. An empty /run hides the
// machine's systemd. Docker's folders are binds, because its overlays cannot lie on another.
const serverInit = `
set -e
name=$1 cgroup=$(findmnt --noheadings --first-only --types cgroup2 --output TARGET)$2 root=$3
cd "$4"
mount -t proc proc /proc
[ ! -d "$cgroup" ] || find "$cgroup" -depth -type d -delete
mkdir "$cgroup"
echo $$ >"$cgroup/cgroup.procs"

mkdir -p changes work root docker containerd
mount -t overlay -o "lowerdir=$root,upperdir=changes,workdir=work" overlay root
echo "$name" >root/etc/hostname
echo "127.0.0.1 localhost $name" >root/etc/hosts
[ -e changes/etc/machine-id ] || tr -d - </proc/sys/kernel/random/uuid >root/etc/machine-id
# This has dpkg leave out documentation, which a real server's installs.
rm -f root/etc/dpkg/dpkg.cfg.d/*mmdebstrap
mount -t tmpfs tmpfs /run
mount --bind "$root/usr" /usr

export SYSTEMD_NSPAWN_API_VFS_WRITABLE=network
exec unshare --cgroup sh -ec 'umount --recursive /sys/fs/cgroup; mount -t cgroup2 cgroup2 /sys/fs/cgroup; exec "$@"' - \
	systemd-nspawn --boot --directory root --machine "$name" --keep-unit --register=no --settings=no \
	--link-journal=no --resolv-conf=off --timezone=off --network-namespace-path=/proc/1/ns/net \
	--capability=CAP_NET_ADMIN,CAP_BPF --system-call-filter='bpf @keyring' \
	--bind "$PWD/docker:/var/lib/docker" --bind "$PWD/containerd:/var/lib/containerd" --bind "$PWD/home:/root"
`

func (h *Host) serverFolder() string { return filepath.Join(h.Dir, "docker-server") }

// Home is where the test finds a Server's /root.
func (h *Host) Home() string { return filepath.Join(h.serverFolder(), "home") }

// bootServer returns when the Docker that systemd has started answers.
func (h *Host) bootServer() error {
	if err := os.MkdirAll(h.Home(), 0o700); err != nil {
		return err
	}
	cmd := h.Command(context.Background(), "sh", "-c", serverInit, "server-init", h.Name, cgroup(h.Dir), serverRoot, h.serverFolder())
	if err := h.startInit(cmd); err != nil {
		return err
	}
	var pid string
	err := poll(dockerTimeout, func() (err error) {
		pid, err = h.systemdPid()
		return err
	})
	if err != nil {
		return err
	}
	socket := strings.TrimPrefix(h.DockerHost, "unix://")
	if err := errors.Join(os.RemoveAll(socket), os.Symlink("/proc/"+pid+"/root/run/docker.sock", socket)); err != nil {
		return err
	}
	return h.awaitDocker()
}

// systemdPid finds a Server's systemd, which is the only child of systemd-nspawn once it runs.
func (h *Host) systemdPid() (string, error) {
	out, err := exec.Command("pgrep", "--parent", fmt.Sprint(h.dockerd.Pid()), "--exact", "systemd").Output()
	if err != nil {
		return "", fmt.Errorf("find systemd: pgrep: %w", err)
	}
	return strings.TrimSpace(string(out)), nil
}

// Shell runs a script as root on a Server, until its first failure. It starts in /root, and gets none of the test's
// variables, files or sockets.
func (h *Host) Shell(ctx context.Context, t testing.TB, script string) *exec.Cmd {
	t.Helper()
	pid, err := h.systemdPid()
	if err != nil {
		t.Fatalf("%s is no running Server: %v", h.Name, err)
	}
	cmd := h.Command(ctx, "nsenter", "--target", pid, "--all", "--", "/usr/bin/env", "--ignore-environment", "--chdir=/root",
		"HOME=/root", "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin", "/bin/bash", "-e", "-o", "pipefail", "-c", script)
	// The end of ctx kills only nsenter. The script keeps its output open until it or the host ends.
	cmd.WaitDelay = time.Second
	return cmd
}

// RebootCleanly has a Server's systemd stop every unit and reboot. It comes up as after PowerOn.
func (h *Host) RebootCleanly(t testing.TB) {
	t.Helper()
	// The shutdown may end the command before it has exited.
	out, _ := h.Shell(t.Context(), t, "systemctl reboot").CombinedOutput()
	select {
	case <-h.dockerd.Done():
	case <-time.After(shutdownTimeout):
		t.Fatalf("%s has not shut down after %v: %s", h.Name, shutdownTimeout, out)
	}
	if h.dockerd.ExitCode() != rebootExitCode {
		t.Fatalf("%s did not reboot: systemd-nspawn ended with %s", h.Name, h.dockerd.Ending())
	}
	h.Reboot(t)
}
