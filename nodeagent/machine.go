package nodeagent

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
)

// checkAddress accepts no address, or one that ports can be bound to.
func checkAddress(address netip.Addr) error {
	if !address.IsValid() || address.IsLoopback() {
		return nil
	}
	links, err := linksByAddress()
	if err != nil {
		return fmt.Errorf("list this machine's addresses: %w", err)
	}
	if _, found := links[address]; found {
		return nil
	}
	var usable []string
	for own := range links {
		if own.IsGlobalUnicast() {
			usable = append(usable, own.String())
		}
	}
	slices.Sort(usable)
	return fmt.Errorf("%s is not an address of this machine; give --address one of %s", address, strings.Join(append(usable, "127.0.0.1"), ", "))
}

// linksByAddress returns the index of the link that has each of the machine's addresses.
func linksByAddress() (map[netip.Addr]int, error) {
	addresses, err := dump(func() ([]netlink.Addr, error) { return netlink.AddrList(nil, netlink.FAMILY_ALL) })
	links := map[netip.Addr]int{}
	for _, a := range addresses {
		ip, _ := netip.AddrFromSlice(a.IP)
		links[ip.Unmap()] = a.LinkIndex
	}
	return links, err
}

// linkMTU returns the smallest MTU among the links of the node's address and
// its default routes, or 0 if it has none of them.
func linkMTU(address netip.Addr) (mtu int) {
	var indexes []int
	if links, _ := linksByAddress(); links[address] != 0 {
		indexes = append(indexes, links[address])
	}
	routes, _ := ipv4Routes()
	for _, r := range routes {
		if isDefault(r) {
			indexes = append(indexes, r.LinkIndex)
		}
	}
	for _, index := range indexes {
		if link, err := net.InterfaceByIndex(index); err == nil && (mtu == 0 || link.MTU < mtu) {
			mtu = link.MTU
		}
	}
	return mtu
}

// routedPrefixes returns, in order, the IPv4 prefixes that the machine has a route of their own for.
func routedPrefixes() ([]string, error) {
	routes, err := ipv4Routes()
	var prefixes []string
	for _, r := range routes {
		if !isDefault(r) {
			prefixes = append(prefixes, r.Dst.String())
		}
	}
	slices.Sort(prefixes)
	return slices.Compact(prefixes), err
}

func ipv4Routes() ([]netlink.Route, error) {
	return dump(func() ([]netlink.Route, error) { return netlink.RouteList(nil, netlink.FAMILY_V4) })
}

// isDefault also takes in the two halves with which VPNs override the default route.
func isDefault(r netlink.Route) bool {
	if r.Dst == nil {
		return true
	}
	bits, _ := r.Dst.Mask.Size()
	return bits <= 1
}

// dump repeats a netlink listing that a change has interrupted, as Docker's often do.
func dump[T netlink.Addr | netlink.Route](list func() ([]T, error)) (items []T, err error) {
	for range 10 {
		if items, err = list(); !errors.Is(err, netlink.ErrDumpInterrupted) {
			break
		}
	}
	return items, err
}
