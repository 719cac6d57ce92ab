package ingress

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"syscall"

	"github.com/prometheus/procfs"
)

// settings are what cannot change without a new process.
type settings struct {
	HTTP  netip.AddrPort `json:"http"`
	HTTPS netip.AddrPort `json:"https"`

	TrustedProxies []netip.Prefix `json:"trusted_proxies,omitempty"`
	ProxyProtocol  bool           `json:"proxy_protocol,omitempty"`
}

func (s settings) equal(other settings) bool {
	return s.HTTP == other.HTTP && s.HTTPS == other.HTTPS &&
		slices.Equal(s.TrustedProxies, other.TrustedProxies) && s.ProxyProtocol == other.ProxyProtocol
}

func (c Config) settings() settings {
	return settings{HTTP: c.HTTP, HTTPS: c.HTTPS, TrustedProxies: c.TrustedProxies, ProxyProtocol: c.ProxyProtocol}
}

// addresses are in the order in which their sockets are passed.
func (s settings) addresses() []netip.AddrPort { return []netip.AddrPort{s.HTTP, s.HTTPS} }

func (s settings) check() error {
	if collide(s.HTTP, s.HTTPS) {
		return fmt.Errorf("the ingress cannot serve both HTTP and HTTPS on port %d; "+
			"change --http-listen or --https-listen", s.HTTP.Port())
	}
	return nil
}

func listen(address netip.AddrPort, flag string) (*net.TCPListener, error) {
	listener, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(address))
	if err != nil {
		return nil, fmt.Errorf("the ingress cannot listen on %s: %s", address, explain(err, address, flag))
	}
	return listener, nil
}

// explain gives the cause of a failure to listen, and the fix.
func explain(err error, address netip.AddrPort, flag string) string {
	switch {
	case errors.Is(err, syscall.EADDRINUSE):
		return fmt.Sprintf("port %d is held by %s; stop that, or choose another port with %s",
			address.Port(), holder(address), flag)
	case errors.Is(err, os.ErrPermission):
		return fmt.Sprintf("port %d needs root or CAP_NET_BIND_SERVICE; "+
			"grant that, or choose ports above 1023 with --http-listen and --https-listen", address.Port())
	case errors.Is(err, syscall.EADDRNOTAVAIL):
		return fmt.Sprintf("this machine does not have the address %s; choose another with %s", address.Addr(), flag)
	}
	return err.Error()
}

// holder names what listens on an address, as far as /proc shows it to this user.
func holder(address netip.AddrPort) string {
	const unknown, stateListen = "another process", 10
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return unknown
	}
	v4, _ := proc.NetTCP()  //nolint:staticcheck // Netlink is faster, but needs a kernel module.
	v6, _ := proc.NetTCP6() //nolint:staticcheck // Likewise.
	for _, socket := range slices.Concat(v4, v6) {
		ip, _ := netip.AddrFromSlice(socket.LocalAddr)
		if socket.St != stateListen || socket.LocalPort != uint64(address.Port()) || !overlap(ip, address.Addr()) {
			continue
		}
		processes, _ := proc.AllProcs()
		for _, p := range processes {
			if files, _ := p.FileDescriptorTargets(); slices.Contains(files, fmt.Sprintf("socket:[%d]", socket.Inode)) {
				name, _ := p.Comm()
				return describe(name, p.PID, address.Port())
			}
		}
		return fmt.Sprintf("a process of the user with ID %d", socket.UID)
	}
	return unknown
}

func describe(name string, pid int, port uint16) string {
	if name == "docker-proxy" || name == "dockerd" {
		return fmt.Sprintf("%s (pid %d) for the container that `docker ps --filter publish=%d` shows", name, pid, port)
	}
	return fmt.Sprintf("%q (pid %d)", name, pid)
}

func overlap(a, b netip.Addr) bool {
	return a.Unmap() == b.Unmap() || a.IsUnspecified() || b.IsUnspecified()
}

// collide reports whether two sockets cannot listen at once.
func collide(a, b netip.AddrPort) bool { return a.Port() == b.Port() && overlap(a.Addr(), b.Addr()) }
