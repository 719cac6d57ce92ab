package procfs

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"runtime"

	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

// ErrNoProcess is also what a container that has just exited gives.
var ErrNoProcess = errors.New("the agent cannot see the container's process; " +
	"run it as root on Docker's machine, in the machine's PID namespace")

// OpenNetwork opens the network namespace of a container's main process.
func OpenNetwork(id string, pid int) (*os.File, error) { return open(id, pid, "/ns/net", os.Open) }

// OpenRoot opens the files of a container as its main process sees them, with all its mounts.
func OpenRoot(id string, pid int) (*os.Root, error) { return open(id, pid, "/root", os.OpenRoot) }

func open[T io.Closer](id string, pid int, name string, how func(string) (T, error)) (none T, _ error) {
	folder := Find(id, pid)
	if folder == "" {
		return none, ErrNoProcess
	}
	opened, err := how(folder + name)
	switch {
	case errors.Is(err, os.ErrNotExist) || errors.Is(err, unix.ESRCH):
		return none, ErrNoProcess
	case err == nil && !IsMain(folder, id, pid):
		// The number has gone to another process meanwhile.
		_ = opened.Close()
		return none, ErrNoProcess
	}
	return opened, err
}

// Dial dials an IP address and port from a container's network namespace.
func Dial(ctx context.Context, id string, pid int, network, address string) (conn net.Conn, err error) {
	namespace, err := OpenNetwork(id, pid)
	if err != nil {
		return nil, err
	}
	defer namespace.Close()
	dialled := make(chan struct{})
	go func() {
		defer close(dialled)
		runtime.LockOSThread()
		var home netns.NsHandle
		if home, err = netns.Get(); err != nil {
			return
		}
		defer home.Close()
		if err = netns.Set(netns.NsHandle(namespace.Fd())); err == nil {
			conn, err = new(net.Dialer).DialContext(ctx, network, address)
		}
		// A thread that cannot return ends with this goroutine.
		if netns.Set(home) == nil {
			runtime.UnlockOSThread()
		}
	}()
	<-dialled
	return conn, err
}
