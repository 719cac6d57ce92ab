package controller

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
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
