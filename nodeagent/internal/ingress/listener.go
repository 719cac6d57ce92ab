package ingress

import (
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
)

// A listener can stop accepting behind its server's back, and knows when the connections that it accepted have ended.
// An http.Server that is shut down would close idle connections, on which a request may be just arriving.
type listener struct {
	socket *net.TCPListener
	// open counts the connections, and the socket until Accept has found it closed.
	open       sync.WaitGroup
	lastAccept sync.Once
	closed     chan struct{}
	closing    sync.Once
}

// inherit returns the listener that the supervisor has passed as a descriptor.
func inherit(fd uintptr) (*listener, error) {
	file := os.NewFile(fd, "listener")
	defer file.Close()
	socket, err := net.FileListener(file)
	tcp, ok := socket.(*net.TCPListener)
	if !ok {
		return nil, errors.Join(fmt.Errorf("descriptor %d is no TCP listener; only an agent can start the ingress", fd), err)
	}
	l := &listener{socket: tcp, closed: make(chan struct{})}
	l.open.Add(1)
	return l, nil
}

func (l *listener) Addr() net.Addr { return l.socket.Addr() }

// Accept must be called by one goroutine.
func (l *listener) Accept() (net.Conn, error) {
	conn, err := l.socket.AcceptTCP()
	if errors.Is(err, net.ErrClosed) {
		l.lastAccept.Do(l.open.Done)
		<-l.closed
	}
	if err != nil {
		return nil, err
	}
	l.open.Add(1)
	return &clientConn{TCPConn: conn, listener: l}, nil
}

// stopAccepting leaves the socket, and the clients in its queue, to the other processes that have it.
func (l *listener) stopAccepting() { _ = l.socket.Close() }

func (l *listener) Close() error {
	l.stopAccepting()
	l.closing.Do(func() { close(l.closed) })
	return nil
}

type clientConn struct {
	*net.TCPConn
	listener *listener
	closing  sync.Once
}

func (c *clientConn) Close() error {
	defer c.closing.Do(c.listener.open.Done)
	return c.TCPConn.Close()
}
