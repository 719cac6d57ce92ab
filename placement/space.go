package placement

import "net/netip"

// space hands out a range of a subnet: single addresses from the bottom, and
// nodes' blocks from the top.
type space struct {
	subnet    netip.Prefix
	within    span
	blockBits int
	taken     map[netip.Addr]bool
	low, high uint64 // no address below low is free, and no block that ends above high
}

func newSpace(subnet, within netip.Prefix, blockBits int) *space {
	s := spanOf(within)
	return &space{subnet: subnet, within: s, blockBits: blockBits, taken: map[netip.Addr]bool{}, low: s.first, high: s.end}
}

// isEdge reports whether an address is the subnet's own, or its broadcast address.
func (s *space) isEdge(a netip.Addr) bool {
	return a == s.subnet.Addr() || a == lastAddress(s.subnet)
}

func (s *space) hold(a netip.Addr) {
	s.taken[a] = true
}

func (s *space) holdBlock(block netip.Prefix) {
	for a := block.Addr(); block.Contains(a); a = a.Next() {
		s.hold(a)
	}
}

// take returns the invalid address if none is free.
func (s *space) take() netip.Addr {
	for ; s.low < s.within.end; s.low++ {
		if a := addressAt(s.low); !s.taken[a] && !s.isEdge(a) {
			s.hold(a)
			return a
		}
	}
	return netip.Addr{}
}

func (s *space) takeBlock() (netip.Prefix, bool) {
	for size := uint64(1) << (32 - s.blockBits); s.high >= s.within.first+size; s.high -= size {
		block := netip.PrefixFrom(addressAt(s.high-size), s.blockBits)
		free := !s.isEdge(gatewayOf(block))
		for a := block.Addr(); free && block.Contains(a); a = a.Next() {
			free = !s.taken[a]
		}
		if free {
			s.holdBlock(block)
			return block, true
		}
	}
	return netip.Prefix{}, false
}

// gatewayOf returns a node's own address in its block.
func gatewayOf(block netip.Prefix) netip.Addr {
	if block.Bits() > 30 {
		return block.Addr()
	}
	return block.Addr().Next()
}

func lastAddress(p netip.Prefix) netip.Addr {
	return addressAt(spanOf(p).end - 1)
}

// parsePrefix returns the invalid prefix for an empty string.
func parsePrefix(s string) netip.Prefix {
	prefix, _ := netip.ParsePrefix(s)
	return prefix.Masked()
}
