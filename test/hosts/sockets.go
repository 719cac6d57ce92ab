package hosts

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"runtime"
	"time"

	"golang.org/x/sys/unix"
)

const threadNamespace = "/proc/thread-self/ns/net"

// dialer makes every socket on the calling thread, since only that thread is
// inside the host: it races no address families and asks no DNS server.
var dialer = &net.Dialer{
	FallbackDelay: -1,
	Resolver: &net.Resolver{
		PreferGo: true,
		Dial: func(context.Context, string, string) (net.Conn, error) {
			return nil, errors.New("test hosts have no DNS")
		},
	},
}

// DialContext connects from inside the host to an IP address or localhost.
func (h *Host) DialContext(ctx context.Context, network, addr string) (conn net.Conn, err error) {
	err = inNamespace(h.namespace, func() error {
		conn, err = dialer.DialContext(ctx, network, addr)
		return err
	})
	return conn, err
}

// Listen listens inside the host. The caller closes the listener.
func (h *Host) Listen(network, addr string) (listener net.Listener, err error) {
	err = inNamespace(h.namespace, func() error {
		listener, err = net.Listen(network, addr)
		return err
	})
	return listener, err
}

// HTTPClient returns a client that dials from inside the host and gives up
// after ten seconds. It keeps no connections, so each request tests the path as
// it is now. The client and its *http.Transport are the caller's to change.
func (h *Host) HTTPClient() *http.Client {
	return &http.Client{
		Timeout:   10 * time.Second,
		Transport: &http.Transport{DialContext: h.DialContext, DisableKeepAlives: true},
	}
}

// inNamespace runs do in a network namespace. Sockets that it makes stay there;
// goroutines that it starts are outside.
func inNamespace(namespace *os.File, do func() error) error {
	return borrowThread(func() error {
		if err := enter(namespace); err != nil {
			return fmt.Errorf("enter network namespace: %w", err)
		}
		return do()
	})
}

// borrowThread lets do change its thread's network namespace, and changes it back.
func borrowThread(do func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	home, err := os.Open(threadNamespace)
	if err != nil {
		return err
	}
	defer func() {
		if err := enter(home); err != nil {
			panic(fmt.Sprintf("a thread is stuck in a test host's network: %v", err))
		}
		home.Close()
	}()
	return do()
}

// enter fails on a closed namespace, even if its descriptor's number has been
// reused, so a dial that outlasts its test cannot land in another's host.
func enter(namespace *os.File) error {
	raw, err := namespace.SyscallConn()
	if err != nil {
		return err
	}
	var errSetns error
	err = raw.Control(func(fd uintptr) { errSetns = unix.Setns(int(fd), unix.CLONE_NEWNET) })
	return errors.Join(err, errSetns)
}
