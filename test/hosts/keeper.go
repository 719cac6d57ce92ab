package hosts

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"time"
)

// A keeper is a second copy of the test binary that owns a scratch folder, and
// cleans up when its standard input closes. The kernel closes that pipe however
// the test binary ends, so a timeout or a SIGKILL is tidied by the very code
// that tidies after a pass.
type keeper struct {
	dir      string
	cmd      *exec.Cmd
	lifeline io.Closer
	stderr   bytes.Buffer
}

// A keeperRole is the program name under which a keeper runs. Unlike a
// variable, it is not inherited.
type keeperRole string

const (
	// A folderKeeper only removes its folder.
	folderKeeper keeperRole = "tug-test-folder-keeper"
	// A hostKeeper also holds a host's network and UTS namespaces, and ends the
	// host's processes and cgroups.
	hostKeeper keeperRole = "tug-test-host-keeper"
)

const sweepTimeout = 30 * time.Second

func init() {
	if len(os.Args) != 2 {
		return
	}
	role := keeperRole(os.Args[0])
	if role != folderKeeper && role != hostKeeper {
		return
	}
	if err := keep(role, os.Args[1]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	syscall.Exit(0) // os.Exit(0) lingers for a second under the race detector.
}

func startKeeper(role keeperRole) (*keeper, error) {
	// Not $TMPDIR, which may leave too little of a socket's 108 bytes.
	dir, err := os.MkdirTemp("/tmp", "tug-test-")
	if err != nil {
		return nil, err
	}
	k := &keeper{dir: dir}
	k.cmd = &exec.Cmd{
		Path:   "/proc/self/exe",
		Args:   []string{string(role), dir},
		Stderr: &k.stderr,
		// In a session of its own, it survives a signal to the test's group.
		SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	if role == hostKeeper {
		k.cmd.SysProcAttr.Cloneflags = syscall.CLONE_NEWNET | syscall.CLONE_NEWUTS
	}
	if k.lifeline, err = k.cmd.StdinPipe(); err == nil {
		err = k.cmd.Start()
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("start %s: %w", role, err), os.Remove(dir))
	}
	return k, nil
}

func (k *keeper) pid() int { return k.cmd.Process.Pid }

// cgroup is the parent of the host's containers. It is named after the folder,
// which is unique on the machine.
func cgroup(dir string) string { return "/" + filepath.Base(dir) }

// release returns when the keeper has cleaned up.
func (k *keeper) release() error {
	k.lifeline.Close()
	if err := k.cmd.Wait(); err != nil {
		return fmt.Errorf("clean up %s: %w: %s", k.dir, err, &k.stderr)
	}
	return nil
}

// keep is the whole life of a keeper process.
func keep(role keeperRole, dir string) error {
	// In a namespace that was not made for it, a keeper would end strangers.
	if role == hostKeeper && utsNamespace(os.Getpid()) == utsNamespace(os.Getppid()) {
		return errors.New("a host's keeper needs a UTS namespace of its own")
	}
	_, _ = io.Copy(io.Discard, os.Stdin)

	var errs []error
	if role == hostKeeper {
		errs = append(errs,
			poll(sweepTimeout, func() error { return killHost(os.Getpid(), dir) }),
			poll(sweepTimeout, func() error { return removeCgroups(cgroup(dir)) }))
		unmountDisks(dir)
	}
	errs = append(errs, poll(sweepTimeout, func() error { return os.RemoveAll(dir) }))
	return errors.Join(errs...)
}

// killHost is killHostProcesses, followed by thaw.
func killHost(keeper int, dir string) error {
	err := killHostProcesses(keeper)
	thaw(dir)
	return err
}

// thaw resumes a host's paused containers, since under cgroup v1 they cannot die.
func thaw(dir string) {
	states, _ := filepath.Glob("/sys/fs/cgroup/freezer" + cgroup(dir) + "/*/freezer.state")
	for _, state := range states {
		_ = os.WriteFile(state, []byte("THAWED"), 0)
	}
}

// killHostProcesses kills the other processes in a host keeper's UTS namespace,
// and succeeds once it finds none. Only what was started on the host is in
// there, and detaching does not get a process out. Containers, which have UTS
// namespaces of their own, die with the first process of Docker's PID namespace.
func killHostProcesses(keeper int) error {
	own := utsNamespace(keeper)
	if own == "" {
		return errors.New("cannot read the keeper's UTS namespace")
	}
	entries, err := os.ReadDir("/proc")
	if err != nil {
		return err
	}
	var found []int
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil || pid == keeper || utsNamespace(pid) != own {
			continue
		}
		found = append(found, pid)
		// Look again once the handle pins the process: its id may have been reused.
		if process, err := os.FindProcess(pid); err == nil {
			if utsNamespace(pid) == own {
				_ = process.Kill()
			}
			_ = process.Release()
		}
	}
	if len(found) > 0 {
		return fmt.Errorf("processes %v still run", found)
	}
	return nil
}

// utsNamespace is empty for a process that has ended.
func utsNamespace(pid int) string {
	namespace, _ := os.Readlink(fmt.Sprintf("/proc/%d/ns/uts", pid))
	return namespace
}

// removeCgroups removes a cgroup and its children from the one hierarchy of
// cgroup v2, or from each of v1's. It fails while a process is in them.
func removeCgroups(name string) error {
	roots, err := filepath.Glob("/sys/fs/cgroup/*" + name)
	if err != nil {
		return err
	}
	var dirs []string
	for _, root := range append(roots, "/sys/fs/cgroup"+name) {
		_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.IsDir() {
				dirs = append(dirs, path)
			}
			return nil
		})
	}
	for _, dir := range slices.Backward(dirs) {
		if err := os.Remove(dir); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}
