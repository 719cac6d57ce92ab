// Package procfs finds a container's main process in the agent's /proc, and reaches its network and files there.
package procfs

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// Find returns the folder in /proc of a container's main process, or "" if the process has ended or the agent
// cannot see it. pid is its number in Docker's PID namespace, which may lie inside the agent's.
func Find(id string, pid int) string {
	if folder := "/proc/" + strconv.Itoa(pid); IsMain(folder, id, pid) {
		return folder
	}
	all, _ := filepath.Glob("/proc/[0-9]*")
	if i := slices.IndexFunc(all, func(folder string) bool { return IsMain(folder, id, pid) }); i >= 0 {
		return all[i]
	}
	return ""
}

// IsMain reports whether a process is alive, is in the container's cgroup, and has the number in some PID namespace.
func IsMain(folder, id string, pid int) bool {
	if cgroups, _ := os.ReadFile(folder + "/cgroup"); !bytes.Contains(cgroups, []byte(id)) {
		return false
	}
	status, _ := os.ReadFile(folder + "/status")
	field := func(name string) []string {
		_, rest, _ := strings.Cut(string(status), "\n"+name+":")
		line, _, _ := strings.Cut(rest, "\n")
		return strings.Fields(line)
	}
	return slices.Contains(field("NSpid"), strconv.Itoa(pid)) && !slices.Contains(field("State"), "Z")
}
