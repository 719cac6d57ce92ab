package placement

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// In a subnet smaller than this, only a rolling service's slots have two addresses.
const roomyBits = 24

// largestBlock is the prefix length of a node's block where there is room. The
// containers of other projects that join a shared network live in it.
func (n *network) largestBlock() int {
	if n.shared {
		return 26
	}
	return 29
}

// blockBits keeps a block to a 32nd of the addresses, or an eighth in a shared network.
func (n *network) blockBits(within netip.Prefix) int {
	share := 5
	if n.shared {
		share = 3
	}
	return min(32, max(n.largestBlock(), within.Bits()+share))
}

// division is one subnet being shared out.
type division struct {
	*planner
	*network
	subnet   *tugv1.Subnet
	within   netip.Prefix
	free     *space
	reserved map[netip.Addr]bool // by the file
	kept     map[string]string   // the old blocks that still suit, by node
}

// divide gives each member its addresses and each node a block, and returns the
// members for which there was no room. subnet starts as the old one's remainder.
func (pl *planner) divide(n *network, subnet *tugv1.Subnet, home string) (unserved []member, err error) {
	d := &division{planner: pl, network: n, subnet: subnet, within: n.prefix, reserved: map[netip.Addr]bool{}, kept: map[string]string{}}
	d.reserve()
	d.keepBlocks()
	d.chooseGatewayNode(home)

	onAlternate := map[slot]bool{}
	for _, c := range n.containers {
		if !leaving(c) {
			onAlternate[slotOf(c.GetReplica())] = c.GetAlternate()
		}
	}
	statics := map[netip.Addr]bool{}
	for _, m := range n.members {
		// Only Follow gets here with a second replica for a static address.
		taken := m.static.IsValid() && statics[m.static]
		statics[m.static] = true
		if taken || !d.giveBlock(m.GetNode()) || !d.giveAddresses(m, onAlternate[slotOf(m.Replica)]) {
			unserved = append(unserved, m)
		}
	}
	full := len(unserved) > 0
	for _, node := range sortedSet(n.ingress) {
		full = !d.giveBlock(node) || full
	}
	switch replicas := plural(len(n.members), "replica"); {
	case !full:
		return nil, nil
	case n.own != nil:
		return unserved, fmt.Errorf("%s has no room for %s on %s; give it a larger subnet or ip_range, or leave that to Tug",
			d.within, replicas, plural(len(n.nodes()), "node"))
	default:
		return unserved, fmt.Errorf("its subnet %s has no room for %s, and cannot grow while it is in use; %s to get a larger one",
			n.prefix, replicas, startOver)
	}
}

// reserve holds back what the file names, and what any slot still has.
func (d *division) reserve() {
	if d.own == nil {
		d.reserved[d.prefix.Addr().Next()] = true
	} else {
		d.within, d.reserved[d.own.gateway] = d.own.within, true
		for a := range d.own.aux {
			d.reserved[a] = true
		}
	}
	for _, m := range d.members {
		if m.static.IsValid() {
			d.reserved[m.static] = true
		}
	}
	d.free = newSpace(d.prefix, d.within, d.blockBits(d.within))
	for a := range d.reserved {
		d.free.hold(a)
	}
	for _, a := range d.held {
		d.free.hold(parseAddress(a.GetPrimary()))
		d.free.hold(parseAddress(a.GetAlternate()))
	}
}

// keepBlocks holds the old blocks, but for those that a change to the file's own subnet rules out.
func (d *division) keepBlocks() {
	if d.subnet.GetPrefix() != d.old.GetPrefix() {
		return
	}
	for node, text := range d.old.GetBlocks() {
		block := parsePrefix(text)
		inRange := d.within.Overlaps(block) && block.Bits() >= d.within.Bits()
		hasOwnGateway := d.own != nil && node == d.old.GetGatewayNode()
		if d.own != nil && d.fresh() && (!inRange || !hasOwnGateway && d.reserved[gatewayOf(block)] || block.IsSingleIP()) {
			delete(d.subnet.Blocks, node)
			continue
		}
		d.kept[node] = text
		d.free.holdBlock(block)
	}
}

// chooseGatewayNode gives the file's gateway to a node that has yet to make the
// network, home first, unless one has it already.
func (d *division) chooseGatewayNode(home string) {
	d.subnet.GatewayNode = ""
	if d.own == nil {
		return
	}
	nodes, fresh := d.nodes(), d.fresh()
	if old := d.old.GetGatewayNode(); d.kept[old] != "" && (d.subnet.Blocks[old] != "" || slices.Contains(nodes, old)) {
		d.subnet.GatewayNode = old
		return
	}
	for _, node := range nodes {
		if (fresh || d.kept[node] == "") && (d.subnet.GatewayNode == "" || node == home) {
			d.subnet.GatewayNode = node
		}
	}
}

// giveBlock reports whether the node has a block, or could be given one.
func (d *division) giveBlock(node string) bool {
	block := cmp.Or(d.subnet.Blocks[node], d.kept[node])
	if block == "" && node == d.subnet.GetGatewayNode() && d.free.blockBits == 32 {
		block = netip.PrefixFrom(d.own.gateway, 32).String()
	}
	if block == "" {
		taken, ok := d.free.takeBlock()
		if !ok {
			return false
		}
		block = taken.String()
	}
	d.subnet.Blocks[node] = block
	return true
}

// giveAddresses keeps as many of the slot's addresses as it can, and reports
// whether there was room for the rest. alternate is the side that is in use.
func (d *division) giveAddresses(m member, alternate bool) bool {
	sides := [2]netip.Addr{m.static, m.static}
	if !m.static.IsValid() {
		for _, old := range d.previous[slotOf(m.Replica)].GetAddresses() {
			if old.GetNetwork() == d.name {
				sides = [2]netip.Addr{parseAddress(old.GetPrimary()), parseAddress(old.GetAlternate())}
			}
		}
		single := d.within.Bits() > roomyBits && !d.byName[m.GetService()].GetRollout().GetRolling()
		inUse, idle := 0, 1
		if alternate {
			inUse, idle = 1, 0
		}
		if sides[0] == sides[1] {
			sides[idle] = netip.Addr{}
		}
		for i := range sides {
			if !d.within.Contains(sides[i]) || d.reserved[sides[i]] || d.free.isEdge(sides[i]) {
				sides[i] = netip.Addr{}
			}
		}
		for i := range sides {
			if !sides[i].IsValid() && !(single && i == idle) {
				sides[i] = d.free.take()
			}
		}
		if single {
			sides[idle] = cmp.Or(sides[idle], sides[inUse])
		}
	}
	if !sides[0].IsValid() || !sides[1].IsValid() {
		return false
	}
	m.Addresses = append(m.Addresses, &tugv1.SlotAddress{
		Network: d.name, Primary: sides[0].String(), Alternate: sides[1].String(), NetworkRevision: d.revision,
	})
	return true
}
