package placement

import (
	"net/netip"
	"slices"
	"sync"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// requireAddresses keeps a service to the nodes that have the addresses which its ports name.
func (s *service) requireAddresses(c *Cluster, p *tugv1.Project) {
	var named []string
	for _, port := range s.GetPorts() {
		named = append(named, port.GetHostIp())
	}
	for _, text := range sortedSet(named) {
		address := parseAddress(text)
		if !address.IsGlobalUnicast() || inOwnSubnet(p, address) {
			continue
		}
		held := sync.OnceValue(func() bool {
			return slices.ContainsFunc(c.ordered, func(n *node) bool { return n.has(address) })
		})
		s.rules = append(s.rules, rule{func(n *node) bool {
			switch {
			case n.has(address), len(n.GetAddresses()) == 0:
				return true
			case !held():
				return n.mayBind(address) || s.boundTo(address, n)
			}
			// The file may want it on a standby for a floating address too.
			return s.hasRule() && n.mayBind(address)
		}, "lacks the address " + address.String()})
	}
}

func (n *node) has(address netip.Addr) bool {
	return n.address == address || slices.Contains(n.GetAddresses(), address.String())
}

// mayBind reports whether an address that the node does not list could work there all
// the same: it says so, or that is the first of a prefix, as a Docker bridge's is.
func (n *node) mayBind(address netip.Addr) bool {
	if !address.Is4() {
		return n.has(netip.IPv6Unspecified())
	}
	return n.has(netip.IPv4Unspecified()) || slices.ContainsFunc(n.routes, func(route netip.Prefix) bool {
		return route.Contains(address) && route.Addr().Next() == address
	})
}

// boundTo reports whether a replica on n has the address already, which may be down for a moment.
func (s *service) boundTo(address netip.Addr, n *node) bool {
	return slices.ContainsFunc(s.previous, func(r *tugv1.Replica) bool {
		return r.GetNode() == n.GetName() && slices.ContainsFunc(r.GetBindings(), func(b *tugv1.Binding) bool {
			return parseAddress(b.GetPort().GetHostIp()) == address
		})
	})
}

// inOwnSubnet reports whether the address is on one of the file's networks, which no node may have yet.
func inOwnSubnet(p *tugv1.Project, address netip.Addr) bool {
	for _, n := range p.GetNetworks() {
		for _, pool := range n.GetPools() {
			if subnet, err := netip.ParsePrefix(pool.GetSubnet()); err == nil && subnet.Contains(address) {
				return true
			}
		}
	}
	return false
}
