package placement

import (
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

// poolRoutes returns those of a node's routes that take addresses from a pool.
func (c *Cluster) poolRoutes(n *node) []netip.Prefix {
	return slices.DeleteFunc(slices.Clone(n.routes), func(route netip.Prefix) bool { return !slices.ContainsFunc(c.pools, route.Overlaps) })
}

func spansOf(prefixes []netip.Prefix) (spans []span) {
	for _, prefix := range prefixes {
		spans = append(spans, spanOf(prefix))
	}
	return spans
}

// addressesBesides returns what the nodes' routes into the pools and the other projects' subnets have taken.
func (c *Cluster) addressesBesides(project string) *ledger {
	return c.addresses.without(spansOf(c.holdingsOf(project).subnets)...)
}

// subnetFinder finds subnets for one project's new networks.
type subnetFinder struct {
	cluster *Cluster
	foreign *ledger // routes, other projects' subnets and the file's own
	all     *ledger // with those that the project had, and those found for it
}

func (pl *planner) newSubnetFinder(networks []*network) *subnetFinder {
	var had, written []span
	for _, n := range networks {
		if n.old != nil {
			had = append(had, spanOf(parsePrefix(n.old.GetPrefix())))
		}
		if n.own != nil {
			written = append(written, spanOf(n.own.prefix))
		}
	}
	foreign := pl.cluster.addressesBesides(pl.project.GetName()).with(written...)
	return &subnetFinder{pl.cluster, foreign, foreign.with(had...)}
}

// stillFree reports whether the project could be given an old subnet of its own again.
func (f *subnetFinder) stillFree(prefix netip.Prefix) bool {
	return f.foreign.free(spanOf(prefix)) && slices.ContainsFunc(f.cluster.pools, prefix.Overlaps)
}

// find takes the first free subnet with room for that many addresses.
func (f *subnetFinder) find(addresses int) (netip.Prefix, error) {
	smallest := min(smallestSubnetBits, bitsFor(addresses))
	for size := min(defaultSubnetBits, bitsFor(addresses*roomToGrow)); size <= smallest; size++ {
		if prefix, ok := firstGap(f.cluster.pools, f.all, size); ok {
			f.all = f.all.with(spanOf(prefix))
			return prefix, nil
		}
	}
	return netip.Prefix{}, f.explain(smallest)
}

func bitsFor(addresses int) int {
	return 32 - bits.Len(uint(addresses-1))
}

// firstGap returns the first prefix of a size that is free in the pools.
func firstGap(pools []netip.Prefix, taken *ledger, size int) (netip.Prefix, bool) {
	for _, pool := range pools {
		if gap, found := taken.firstFree(spanOf(pool), 1<<(32-size)); found {
			return netip.PrefixFrom(addressAt(gap.first), size), true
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
	var routed *ledger
	for _, n := range c.ordered {
		routed = routed.with(spansOf(c.poolRoutes(n))...)
	}
	if _, unrouted := firstGap(c.pools, routed, size); unrouted {
		return fmt.Errorf("other networks have left no /%d free in %s; remove a project, or %s", size, pools, mend)
	}
	routes := reasons(c.ordered, func(n *node) string {
		var overlapping []string
		for _, route := range c.poolRoutes(n) {
			overlapping = append(overlapping, route.String())
		}
		if len(overlapping) == 0 {
			return ""
		}
		return "routes " + list(overlapping)
	})
	return fmt.Errorf("the nodes' own routes leave no /%d free in %s: %s; %s", size, pools, routes, mend)
}
