package ingress

import (
	"net"
	"net/netip"
	"os"
	"slices"
	"sync"

	"golang.org/x/sys/unix"
)

// sockets are the supervisor's copies of the listening sockets. It hands them to each new process, and while it holds
// them, a client that comes between two processes waits instead of being refused.
//
// They are bare descriptors, since Go would poll a file, and every client would then wake the agent.
type sockets struct {
	mu   sync.Mutex
	held map[netip.AddrPort]int
}

// hold takes over a descriptor.
func (s *sockets) hold(address netip.AddrPort, fd int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if old, ok := s.held[address]; ok {
		_ = unix.Close(old)
	}
	s.held[address] = fd
}

func (s *sockets) holds(address netip.AddrPort) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, ok := s.held[address]
	return ok
}

// keepOnly closes all the others.
func (s *sockets) keepOnly(addresses ...netip.AddrPort) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for address, fd := range s.held {
		if !slices.Contains(addresses, address) {
			_ = unix.Close(fd)
			delete(s.held, address)
		}
	}
}

// open returns a copy of the socket at an address, and listens there if none is held. The flag is for messages.
func (s *sockets) open(address netip.AddrPort, flag string) (*os.File, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, ok := s.held[address]; !ok {
		listener, err := listen(address, flag)
		if err != nil {
			return nil, err
		}
		defer listener.Close()
		fd, err := descriptorOf(listener)
		if err != nil {
			return nil, err
		}
		s.held[address] = fd
	}
	fd, err := duplicate(s.held[address])
	if err != nil {
		return nil, err
	}
	// The listener's own File would turn blocking when a child gets it, and so would every process's copy.
	return os.NewFile(uintptr(fd), address.String()), nil
}

// takeFrom copies the sockets out of the first release's process, which cannot pass them. That takes Linux 5.6, and
// the right to trace the process. Without its sockets, the process must end before the next can listen.
func (s *sockets) takeFrom(pid int, addresses []netip.AddrPort) error {
	process, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return err
	}
	defer unix.Close(process)
	// It opens them before it has any client.
	const firstDescriptors = 32
	for theirs := range firstDescriptors {
		fd, err := unix.PidfdGetfd(process, theirs, 0)
		if err == unix.EBADF { //nolint:errorlint // It is a bare Errno.
			continue
		} else if err != nil {
			return err
		}
		if i := slices.IndexFunc(addresses, func(a netip.AddrPort) bool { return listensAt(fd, a) }); i >= 0 {
			s.hold(addresses[i], fd)
		} else {
			_ = unix.Close(fd)
		}
	}
	return nil
}

func listensAt(fd int, address netip.AddrPort) bool {
	if listens, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_ACCEPTCONN); listens != 1 {
		return false
	}
	switch name, _ := unix.Getsockname(fd); name := name.(type) {
	case *unix.SockaddrInet4:
		return collide(address, netip.AddrPortFrom(netip.AddrFrom4(name.Addr), uint16(name.Port)))
	case *unix.SockaddrInet6:
		return collide(address, netip.AddrPortFrom(netip.AddrFrom16(name.Addr), uint16(name.Port)))
	}
	return false
}

// descriptorOf returns a copy of a listener's descriptor.
func descriptorOf(listener *net.TCPListener) (fd int, err error) {
	raw, err := listener.SyscallConn()
	if err != nil {
		return 0, err
	}
	if closed := raw.Control(func(own uintptr) { fd, err = duplicate(int(own)) }); closed != nil {
		return 0, closed
	}
	return fd, err
}

func duplicate(fd int) (int, error) { return unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0) }

func closeAll(fds []int) {
	for _, fd := range fds {
		_ = unix.Close(fd)
	}
}
