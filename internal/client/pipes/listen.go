package pipes

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"syscall"
)

// freePortTries bounds the search for a port that is free on both loopback addresses.
const freePortTries = 20

// windowsAddressInUse is WSAEADDRINUSE, which is not syscall.EADDRINUSE there.
const windowsAddressInUse = syscall.Errno(10048)

var errTaken = errors.New("another program listens on it")

// Listener is one port on this machine's loopback addresses, and on no other.
type Listener struct {
	Port    uint16
	sockets []*net.TCPListener
}

// Listen takes a port, or with 0 a free one. It takes it for IPv6 too if the machine has that, since `localhost`
// may mean either address.
func Listen(port uint16) (*Listener, error) {
	l, err := listenOnBoth(port)
	for try := 1; port == 0 && errors.Is(err, errTaken) && try < freePortTries; try++ {
		l, err = listenOnBoth(port)
	}
	if errors.Is(err, os.ErrPermission) {
		err = errors.New("this user may not listen on it")
	}
	if err != nil {
		return nil, fmt.Errorf("cannot use the local port %d: %w; name another as LOCAL:PORT, or write :PORT for a free one", port, err)
	}
	return l, nil
}

func listenOnBoth(port uint16) (*Listener, error) {
	four, err := listenOn(netip.AddrFrom4([4]byte{127, 0, 0, 1}), port)
	if err != nil {
		return nil, err
	}
	l := &Listener{Port: four.Addr().(*net.TCPAddr).AddrPort().Port(), sockets: []*net.TCPListener{four}}
	if six, err := listenOn(netip.IPv6Loopback(), l.Port); err == nil {
		l.sockets = append(l.sockets, six)
	} else if errors.Is(err, errTaken) {
		l.Close()
		return nil, err
	}
	return l, nil
}

func listenOn(address netip.Addr, port uint16) (*net.TCPListener, error) {
	socket, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(netip.AddrPortFrom(address, port)))
	if errors.Is(err, syscall.EADDRINUSE) || errors.Is(err, windowsAddressInUse) {
		return nil, errTaken
	}
	return socket, err
}

// Close gives the port up.
func (l *Listener) Close() {
	for _, socket := range l.sockets {
		socket.Close()
	}
}
