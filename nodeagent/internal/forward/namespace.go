package forward

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// ErrNoProcess is also what a container that has just exited gives.
var ErrNoProcess = errors.New("the agent cannot see the container's process; run it as root on Docker's machine, in the machine's PID namespace")

// openNamespace opens the network namespace of a container's main process. Docker gives that
// process's number in its own PID namespace, which may lie inside the agent's.
func openNamespace(id string, pid int) (*os.File, error) {
	number := strconv.Itoa(pid)
	folder := "/proc/" + number
	if !isMain(folder, id, number) {
		all, _ := filepath.Glob("/proc/[0-9]*")
		i := slices.IndexFunc(all, func(other string) bool { return isMain(other, id, number) })
		if i < 0 {
			return nil, ErrNoProcess
		}
		folder = all[i]
	}
	namespace, err := os.Open(folder + "/ns/net")
	if errors.Is(err, os.ErrNotExist) || errors.Is(err, unix.ESRCH) {
		return nil, ErrNoProcess
	}
	// The number may have gone to another process meanwhile.
	if !isMain(folder, id, number) {
		_ = namespace.Close()
		return nil, ErrNoProcess
	}
	return namespace, err
}

// isMain reports whether a process is in the container's cgroup, and has the number in some PID namespace.
func isMain(folder, id, number string) bool {
	if cgroups, _ := os.ReadFile(folder + "/cgroup"); !bytes.Contains(cgroups, []byte(id)) {
		return false
	}
	status, _ := os.ReadFile(folder + "/status")
	_, rest, _ := strings.Cut(string(status), "\nNSpid:")
	numbers, _, _ := strings.Cut(rest, "\n")
	return slices.Contains(strings.Fields(numbers), number)
}
