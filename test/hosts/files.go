package hosts

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"
)

func (h *Host) layers() string { return filepath.Join(h.Dir, "docker-layers") }

// OwnFiles gives the host's Docker and its Shell a /usr, /etc and /var whose changes are the
// host's alone and survive a reboot, and a /run with Docker's usual socket. It restarts Docker.
func (h *Host) OwnFiles(t testing.TB) {
	t.Helper()
	if err := os.Mkdir(h.layers(), 0o755); err != nil {
		t.Fatal(err)
	}
	h.RestartDocker(t)
}

// Shell runs a script among the files of OwnFiles, in a folder, until its first failure. What
// it leaves running ends when Docker does.
func (h *Host) Shell(ctx context.Context, t testing.TB, dir, script string) *exec.Cmd {
	t.Helper()
	if _, err := os.Stat(h.layers()); err != nil {
		t.Fatalf("%s has no files of its own: %v", h.Name, err)
	}
	return h.Command(ctx, "nsenter", "--target", strconv.Itoa(h.dockerd.Pid()), "--mount", "--pid", "--",
		"env", "--chdir", dir, "--unset", "DOCKER_HOST", "bash", "-e", "-o", "pipefail", "-c", script)
}
