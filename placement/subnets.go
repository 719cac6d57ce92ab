package placement

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"math/bits"
	"net/netip"
	"slices"
	"strings"
)

const (
	defaultSubnetBits = 22
	// A pool with no room for the default still yields subnets down to this size.
	smallestSubnetBits = 24
	// A subnet cannot grow, so it starts at this many times what it needs.
	roomToGrow = 4
)

// span is the IPv4 addresses from first up to, but not including, end.
type span struct {
	first, end uint64
}

func spanOf(p netip.Prefix) span {
	first := numberOf(p.Masked().Addr())
	return span{first, first + 1<<(32-p.Bits())}
}

func numberOf(a netip.Addr) uint64 {
	return uint64(binary.BigEndian.Uint32(a.AsSlice()))
}

func addressAt(number uint64) netip.Addr {
	var octets [4]byte
	binary.BigEndian.PutUint32(octets[:], uint32(number))
	return netip.AddrFrom4(octets)
}

func compareSpans(a, b span) int {
	return cmp.Compare(a.first, b.first)
}

// subnetFinder finds subnets for one project's new networks.
type subnetFinder struct {
	cluster *Cluster
	foreign []span // routes, other projects' subnets and the file's own, in order
	all     []span // with the project's own, in order
}

func newSubnetFinder(c *Cluster, project string, own, written []netip.Prefix) *subnetFinder {
	f := &subnetFinder{cluster: c, foreign: routedSpans(c)}
	for name, h := range c.projects {
		if name != project {
			for prefix := range h.subnets {
				f.foreign = append(f.foreign, spanOf(prefix))
			}
		}
	}
	for _, prefix := range written {
		f.foreign = append(f.foreign, spanOf(prefix))
	}
	slices.SortFunc(f.foreign, compareSpans)
	f.all = slices.Clone(f.foreign)
	for _, prefix := range own {
		f.hold(prefix)
	}
	return f
}

func routedSpans(c *Cluster) []span {
	var spans []span
	for _, n := range c.ordered {
		for _, route := range n.routes {
			if slices.ContainsFunc(c.pools, route.Overlaps) {
				spans = append(spans, spanOf(route))
			}
		}
	}
	slices.SortFunc(spans, compareSpans)
	return spans
}

func (f *subnetFinder) hold(prefix netip.Prefix) {
	i, _ := slices.BinarySearchFunc(f.all, spanOf(prefix), compareSpans)
	f.all = slices.Insert(f.all, i, spanOf(prefix))
}

// stillFree reports whether the project could be given an old subnet of its own again.
func (f *subnetFinder) stillFree(prefix netip.Prefix) bool {
	_, free := firstGap([]netip.Prefix{prefix}, f.foreign, prefix.Bits())
	return free && slices.ContainsFunc(f.cluster.pools, prefix.Overlaps)
}

// find takes a subnet with at least that many addresses.
func (f *subnetFinder) find(addresses int) (netip.Prefix, error) {
	smallest := min(smallestSubnetBits, bitsFor(addresses))
	for size := min(defaultSubnetBits, bitsFor(addresses*roomToGrow)); size <= smallest; size++ {
		if prefix, ok := firstGap(f.cluster.pools, f.all, size); ok {
			f.hold(prefix)
			return prefix, nil
		}
	}
	return netip.Prefix{}, f.explain(smallest)
}

func bitsFor(addresses int) int {
	return 32 - bits.Len(uint(addresses-1))
}

// firstGap returns the first prefix of a size that is clear of the ordered spans.
func firstGap(pools []netip.Prefix, taken []span, size int) (netip.Prefix, bool) {
	length := uint64(1) << (32 - size)
	for _, pool := range pools {
		within := spanOf(pool)
		first := within.first
		for _, t := range taken {
			if t.first >= first+length {
				break
			}
			if t.end > first {
				first = (t.end + length - 1) / length * length
			}
		}
		if first+length <= within.end {
			return netip.PrefixFrom(addressAt(first), size), true
		}
	}
	return netip.Prefix{}, false
}

// explain says why no subnet of that size is free.
func (f *subnetFinder) explain(size int) error {
	const mend = "start the controller with another --subnet-pool"
	c := f.cluster
	if len(c.pools) == 0 {
		return errors.New("there is no pool to take a subnet from; start the controller with --subnet-pool")
	}
	var names []string
	for _, pool := range c.pools {
		names = append(names, pool.String())
	}
	pools := strings.Join(names, ", ")
	if _, fits := firstGap(c.pools, nil, size); !fits {
		return fmt.Errorf("it needs a /%d, which is larger than %s; %s", size, pools, mend)
	}
	if _, unrouted := firstGap(c.pools, routedSpans(c), size); unrouted {
		return fmt.Errorf("other networks have left no /%d free in %s; remove a project, or %s", size, pools, mend)
	}
	routes := reasons(c.ordered, func(n *node) string {
		var overlapping []string
		for _, route := range n.routes {
			if slices.ContainsFunc(c.pools, route.Overlaps) {
				overlapping = append(overlapping, route.String())
			}
		}
		if len(overlapping) == 0 {
			return ""
		}
		return "routes " + list(overlapping)
	})
	return fmt.Errorf("the nodes' own routes leave no /%d free in %s: %s; %s", size, pools, routes, mend)
}
