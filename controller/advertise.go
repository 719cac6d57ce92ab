package controller

import (
	"cmp"
	"fmt"
	"math"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/tugctl/tug/internal/validate"
)

// advertised returns the addresses for tokens and credentials. The last is one
// that works on this machine, even if the others lie behind a NAT.
func advertised(given []string, listen netip.AddrPort) ([]string, error) {
	for _, address := range given {
		if host, port, err := net.SplitHostPort(address); err != nil || host == "" || port == "" {
			return nil, fmt.Errorf("--advertise %q is not HOST:PORT", address)
		}
	}
	addresses := slices.Clone(given)
	local := listen.Addr().Unmap()
	if local.IsUnspecified() {
		local = netip.MustParseAddr("127.0.0.1")
		if len(given) == 0 {
			own, err := ownAddresses()
			if err != nil {
				return nil, fmt.Errorf("list this machine's addresses, for want of --advertise: %w", err)
			}
			for _, ip := range own {
				addresses = append(addresses, netip.AddrPortFrom(ip, listen.Port()).String())
			}
		}
	}
	if last := netip.AddrPortFrom(local, listen.Port()).String(); !slices.Contains(addresses, last) {
		addresses = append(addresses, last)
	}
	return addresses, nil
}

// direct returns where other controllers reach this one's API. They prefer the
// address that it listens on, since an advertised name may stand for them all.
func direct(cfg Config, listen netip.AddrPort, firstAdvertised string) string {
	if ip := listen.Addr().Unmap(); ip.IsGlobalUnicast() && cfg.PeerAdvertise == "" {
		return netip.AddrPortFrom(ip, listen.Port()).String()
	}
	return firstAdvertised
}

// peerPort is where the embedded etcd meets the other controllers. It is empty if there can be none.
type peerPort struct {
	listen, address string
	held            net.Listener
}

// reservePeerPort holds the port until etcd starts, so that a clash shows before a token is spent.
func reservePeerPort(cfg Config, listen netip.AddrPort, firstAdvertised string) (*peerPort, error) {
	if cfg.Alone || len(cfg.EtcdEndpoints) > 0 {
		return &peerPort{}, nil
	}
	port := cfg.PeerPort
	if _, asked, _ := net.SplitHostPort(cfg.Listen); port == 0 && asked != "0" {
		if listen.Port() == math.MaxUint16 {
			return nil, fmt.Errorf("no port follows --listen %s; set --peer-port", cfg.Listen)
		}
		port = listen.Port() + 1
	}
	held, err := net.Listen("tcp", netip.AddrPortFrom(listen.Addr().Unmap(), port).String())
	if err != nil {
		return nil, fmt.Errorf("%w; that is the port for other controllers, which --peer-port sets", err)
	}
	host, _, _ := net.SplitHostPort(direct(cfg, listen, firstAdvertised))
	address := net.JoinHostPort(host, strconv.Itoa(held.Addr().(*net.TCPAddr).Port))
	return &peerPort{listen: held.Addr().String(), address: cmp.Or(cfg.PeerAdvertise, address), held: held}, nil
}

func (p *peerPort) release() {
	if p.held != nil {
		_ = p.held.Close()
	}
}

// hostName returns the name that this controller asks for.
func hostName() string {
	host, _ := os.Hostname()
	if name := strings.ToLower(host); validate.NodeName(name) == nil {
		return name
	}
	return "controller"
}

// ownAddresses leaves out Docker's bridges, whose addresses every node has too.
func ownAddresses() ([]netip.Addr, error) {
	links, err := net.Interfaces()
	if err != nil {
		return nil, err
	}
	var own []netip.Addr
	for _, link := range links {
		if link.Flags&net.FlagUp == 0 || strings.HasPrefix(link.Name, "docker") || strings.HasPrefix(link.Name, "br-") {
			continue
		}
		addresses, err := link.Addrs()
		if err != nil {
			return nil, err
		}
		for _, address := range addresses {
			if prefix, err := netip.ParsePrefix(address.String()); err == nil && prefix.Addr().IsGlobalUnicast() {
				own = append(own, prefix.Addr())
			}
		}
	}
	return own, nil
}
