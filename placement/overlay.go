package placement

import (
	"fmt"
	"slices"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// What VXLAN adds to a packet, in bytes.
const (
	overheadIPv4 = 50
	overheadIPv6 = 70
)

func onOverlay(p *tugv1.Project) bool {
	return p.GetNetworkMode() == tugv1.NetworkMode_NETWORK_MODE_OVERLAY
}

// overlayMTU returns the largest packet that fits every member's link, or zero if no link is known.
func overlayMTU(members []*node) (mtu uint32) {
	for _, n := range members {
		overhead := uint32(overheadIPv4)
		if n.address.Is6() {
			overhead = overheadIPv6
		}
		if link := n.GetMtu(); link > overhead && (mtu == 0 || link-overhead < mtu) {
			mtu = link - overhead
		}
	}
	return mtu
}

// joinable reports whether nothing about the node alone keeps it off an overlay.
func (n *node) joinable() bool {
	return n.address.IsValid() && n.GetOverlayProblem() == ""
}

// addressesSuit reports whether VXLAN packets can and may go between two nodes' addresses.
func (c *Cluster) addressesSuit(a, b *node) bool {
	return a.address.IsValid() && a.address.BitLen() == b.address.BitLen() && !c.exposed(a) && !c.exposed(b)
}

// Exposed reports whether the overlay may not use the named node's address, because it is
// public and [Cluster.AllowPublicOverlay] has not been called. It is false for an unknown node.
func (c *Cluster) Exposed(name string) bool { return c.exposed(c.node(name)) }

func (c *Cluster) exposed(n *node) bool {
	return !c.allowPublic && isPublic(n.address)
}

// obstacle returns why one network cannot span the nodes, and the mend, or "".
func (c *Cluster) obstacle(nodes []*node) string {
	const orPublish = "or set `x-tug.network: published`"
	if len(nodes) < 2 {
		return ""
	}
	where := func(holds func(*node) bool, say func(*node) string) string {
		return reasons(nodes, func(n *node) string {
			if holds(n) {
				return say(n)
			}
			return ""
		})
	}
	if why := where(func(n *node) bool { return !n.address.IsValid() }, func(*node) string { return "has no address" }); why != "" {
		return why + "; start each such agent with --address, or keep the network on one node"
	}
	if why := where(func(n *node) bool { return n.GetOverlayProblem() != "" }, func(n *node) string {
		return "cannot join an overlay: " + n.GetOverlayProblem()
	}); why != "" {
		return why + "; mend that, " + orPublish
	}
	first := nodes[0]
	if i := slices.IndexFunc(nodes, func(n *node) bool { return n.address.Is4() != first.address.Is4() }); i >= 0 {
		return fmt.Sprintf("%s is at %s and %s at %s; give every agent an --address of the same family, IPv4 or IPv6, %s",
			first.GetName(), first.address, nodes[i].GetName(), nodes[i].address, orPublish)
	}
	if why := where(c.exposed, func(n *node) string { return "has the public address " + n.address.String() }); why != "" {
		return why + ", and the overlay is not encrypted; give each agent an --address on a private network or VPN, " +
			orPublish + ", or accept the risk by starting the controller with --overlay-public"
	}
	return ""
}

// checkSpan refuses a network on the overlay whose nodes cannot be joined.
func (pl *planner) checkSpan(n *network) error {
	nodes := pl.cluster.nodesNamed(n.nodes())
	why := pl.cluster.obstacle(nodes)
	if why == "" || !onOverlay(pl.project) {
		return nil
	}
	hasReplica := map[string]bool{}
	for _, m := range n.members {
		hasReplica[m.GetNode()] = true
	}
	var names []string
	var hint string
	for _, on := range nodes {
		name := on.GetName()
		if !hasReplica[name] {
			name += " (for its ingress)"
			hint = "; x-tug.ingress.nodes says which ingress nodes join"
		}
		names = append(names, name)
	}
	return fmt.Errorf("it would span %s, but %s%s", list(names), why, hint)
}

// admit is Follow's answer to nodes that cannot join a network: it bars their
// new replicas and leaves out their ingress. Those that are on it stay.
func (pl *planner) admit(n *network) {
	var first *node
	var newcomers []*node
	for _, on := range pl.cluster.nodesNamed(n.nodes()) {
		switch {
		case on.removed: // A replica may wait for it, but no packet goes there.
		case n.old.GetBlocks()[on.GetName()] == "":
			newcomers = append(newcomers, on)
		case first == nil:
			first = on
		}
	}
	refused := map[string]bool{}
	for _, on := range newcomers {
		apart := first != nil && onOverlay(pl.project) && pl.cluster.obstacle([]*node{first, on}) != ""
		if apart || pl.routeClash(n, on) != "" {
			refused[on.GetName()] = true
		} else if first == nil {
			first = on
		}
	}
	n.ingress = slices.DeleteFunc(n.ingress, func(name string) bool { return refused[name] })
	for _, m := range n.members {
		if refused[m.GetNode()] {
			pl.barNew(m.Replica)
		}
	}
}

// vniFinder hands out the lowest VXLAN IDs that no network has.
type vniFinder struct {
	taken *ledger
}

func (pl *planner) newVNIFinder() *vniFinder {
	const none = 0
	taken := pl.cluster.vnis.without(pl.cluster.holdingsOf(pl.project.GetName()).vnis...).with(spanOfVNI(none))
	for _, subnet := range pl.state.GetSettled().GetSubnets() {
		taken = taken.with(spanOfVNI(subnet.GetVni()))
	}
	return &vniFinder{taken}
}

// take cannot fail, since every network also needs a subnet.
func (f *vniFinder) take() uint32 {
	free, _ := f.taken.firstFree(everyNumber, 1)
	f.taken = f.taken.with(free)
	return uint32(free.first)
}

func spanOfVNI(vni uint32) span {
	return span{uint64(vni), uint64(vni) + 1}
}
