// Package child runs a process that outlives the agent, and lets the next agent find it again.
//
// The two meet in a folder. The process holds a lock there for as long as it lives, and listens on a control socket.
package child

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/google/renameio/v2"
)

const (
	// lockFile is locked by the process for as long as it lives. The kernel
	// names the holder, which unlike pidFile cannot be out of date.
	lockFile   = "lock"
	pidFile    = "pid"
	socketFile = "control"
	// stderrFile gets what the process prints as it fails. The one before is kept as stderr.old.
	stderrFile = "stderr"

	// pollEvery paces the waits for a process to start or end.
	pollEvery = 10 * time.Millisecond
)

// A Folder is where one process and its supervisors find each other.
type Folder struct {
	// Name is what messages call the process, such as "ingress".
	Name string
	Dir  string
	// Grace is how long the process may go on after SIGTERM.
	Grace time.Duration
}

// Path returns that of a file in the folder.
func (f Folder) Path(name string) string { return filepath.Join(f.Dir, name) }

// Make creates the folder for its owner alone, since whoever reaches the control socket commands the process.
func (f Folder) Make() error {
	if err := os.MkdirAll(f.Dir, 0o700); err != nil {
		return err
	}
	return os.Chmod(f.Dir, 0o700)
}

// Claim makes the calling process the folder's only one. That process must not call PID, which would free the lock.
func (f Folder) Claim() (release func(), err error) {
	lock, err := os.OpenFile(f.Path(lockFile), os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, err
	}
	if err := syscall.FcntlFlock(lock.Fd(), syscall.F_SETLK, &syscall.Flock_t{Type: syscall.F_WRLCK}); err != nil {
		_ = lock.Close()
		return nil, fmt.Errorf("another %s is using %s: %w", f.Name, f.Dir, err)
	}
	release = func() {
		_ = os.Remove(f.Path(pidFile))
		_ = lock.Close()
	}
	// The file is only for people, and a full disk must not keep the process down.
	if renameio.WriteFile(f.Path(pidFile), fmt.Appendln(nil, os.Getpid()), 0o600, renameio.WithTempDir(f.Dir)) != nil {
		_ = os.Remove(f.Path(pidFile))
	}
	return release, nil
}

// PID returns that of the folder's process, or zero if there is none.
func (f Folder) PID() (int, error) {
	lock, err := os.Open(f.Path(lockFile))
	if errors.Is(err, fs.ErrNotExist) {
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	defer lock.Close()
	holder := syscall.Flock_t{Type: syscall.F_WRLCK}
	if err := syscall.FcntlFlock(lock.Fd(), syscall.F_GETLK, &holder); err != nil || holder.Type == syscall.F_UNLCK {
		return 0, err
	}
	if holder.Pid <= 0 {
		return 0, fmt.Errorf("the %s in %s runs in another PID namespace; stop it there", f.Name, f.Dir)
	}
	return int(holder.Pid), nil
}

// Stop ends the process, if there is one, and waits for that. A supervisor that is still running would start another.
func (f Folder) Stop() error { return f.endAfter(syscall.SIGTERM) }

// AwaitEnd is Stop for a process that is ending already, which a second SIGTERM would rob of its grace.
func (f Folder) AwaitEnd() error { return f.endAfter(0) }

func (f Folder) endAfter(signal syscall.Signal) error {
	if f.signal(signal) == nil {
		return nil
	}
	return f.Kill()
}

// Kill is Stop with no grace.
func (f Folder) Kill() error { return f.signal(syscall.SIGKILL) }

// signal returns nil once the process is gone.
func (f Folder) signal(signal syscall.Signal) error {
	pid, err := f.PID()
	if err != nil {
		return err
	}
	if pid != 0 {
		if err := syscall.Kill(pid, signal); err != nil && !errors.Is(err, syscall.ESRCH) {
			return fmt.Errorf("stop the %s (pid %d): %w", f.Name, pid, err)
		}
	}
	for range (f.Grace + 2*time.Second) / pollEvery {
		switch now, err := f.PID(); {
		case err != nil:
			return err
		case now == 0:
			_ = os.Remove(f.Path(pidFile))
			return nil
		case now != pid:
			return nil
		}
		time.Sleep(pollEvery)
	}
	return fmt.Errorf("the %s (pid %d) does not end", f.Name, pid)
}

// Listen opens the control socket. The caller has claimed the folder.
func (f Folder) Listen() (listener *net.UnixListener, err error) {
	_ = os.Remove(f.Path(socketFile))
	err = f.withSocket(func(address *net.UnixAddr) error {
		if listener, err = net.ListenUnix("unix", address); err == nil {
			listener.SetUnlinkOnClose(false)
		}
		return err
	})
	return listener, err
}

// Dial connects to the control socket of the process that runs, if one does.
func (f Folder) Dial() (conn *net.UnixConn, err error) {
	err = f.withSocket(func(address *net.UnixAddr) error {
		conn, err = net.DialUnix("unix", nil, address)
		return err
	})
	return conn, err
}

// withSocket lends an address for the control socket that fits in the 108
// bytes allowed, however long the folder's path is.
func (f Folder) withSocket(use func(*net.UnixAddr) error) error {
	dir, err := os.Open(f.Dir)
	if err != nil {
		return err
	}
	defer dir.Close()
	return use(&net.UnixAddr{Net: "unix", Name: fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), socketFile)})
}
