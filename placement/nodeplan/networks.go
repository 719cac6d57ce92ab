package nodeplan

import (
	"cmp"
	"net/netip"
	"slices"

	"google.golang.org/protobuf/proto"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/internal/targets"
	"github.com/tugctl/tug/placement/endpoints"
	"github.com/tugctl/tug/placement/internal/inventory"
	"github.com/tugctl/tug/placement/internal/ipaddr"
	"github.com/tugctl/tug/placement/internal/ipam"
	"github.com/tugctl/tug/placement/internal/netmode"
	"github.com/tugctl/tug/placement/internal/replica"
	"github.com/tugctl/tug/placement/internal/sorted"
)

// networkPlanner works out which node is on which network, and with which peers.
type networkPlanner struct {
	Input
	subnets *ipam.Subnets
	dialer  *endpoints.Dialer
	book    *endpoints.Book
}

// plan returns a container's network as a node needs it, without peers and names.
func (np *networkPlanner) plan(c *tugv1.Container, network, node string) *tugv1.NetworkPlan {
	p := np.Releases.Project(c)
	plan := &tugv1.NetworkPlan{Network: model.Network(p, network)}
	subnet := np.subnets.Find(c, network, node)
	if subnet == nil {
		return plan
	}
	plan.Subnet, plan.IpRange = subnet.GetPrefix(), subnet.GetBlocks()[node]
	plan.Gateway = ipam.Gateway(plan.Network, subnet, node).String()
	if np.dialer.UsesOverlay() || netmode.OnOverlay(p) {
		plan.Vni, plan.Mtu = np.subnets.Overlay(network)
	}
	if subnet.GetGuest() {
		plan = np.forGuest(plan, subnet, node)
	}
	if np.Nodes.Get(node).HasServiceAddresses() {
		plan.Resolver = np.State.StableOn(network, plan.Subnet).GetResolvers()[node]
	}
	return plan
}

// addNames gives a node's plan of a network its DNS records and virtual addresses, which it shares with other nodes' plans.
func (np *networkPlanner) addNames(plan *tugv1.NetworkPlan, n *inventory.Node) {
	network := plan.GetNetwork().GetName()
	if !n.HasServiceAddresses() || np.State.StableOn(network, plan.GetSubnet()) == nil {
		return
	}
	if plan.GetVni() == 0 && !isGuest(plan) {
		if plan.GetResolver() != "" {
			plan.Names = np.book.PublishedRecords(network, n.GetName())
		}
		return
	}
	if !isGuest(plan) {
		zone := np.book.Zone(network, plan.GetSubnet())
		plan.VirtualAddresses, plan.Draining = zone.VirtualAddresses, zone.Draining
	}
	if plan.GetResolver() != "" {
		plan.Names = np.book.Records(network, plan.GetSubnet())
	}
}

// membership is a node's part in a network.
type membership struct {
	// The container whose release defines the network there, and its rank among the candidates.
	// It is nil on a node that has the network only for guests.
	*tugv1.Container
	rank int

	plan  *tugv1.NetworkPlan
	peer  *tugv1.Peer
	stays bool // the goal has the node on the network
	// encrypted is a copy of peer, for the nodes that encrypt their link to this one.
	encrypted *tugv1.Peer
}

// asPeer returns what another node's plan says of the node. peer must be complete.
func (m *membership) asPeer(encrypt bool) *tugv1.Peer {
	if !encrypt {
		return m.peer
	}
	if m.encrypted == nil {
		m.encrypted = proto.CloneOf(m.peer)
		m.encrypted.Encrypt = true
	}
	return m.encrypted
}

// memberships returns every node's membership, by network and node. A node makes a network
// as its newest container needs it, or else as the newest that its ingress dials.
func (np *networkPlanner) memberships() map[string]map[string]*membership {
	const stopping, arriving, dialedLeaving, dialed, draining, running = 0, 1, 2, 3, 4, 5
	all := map[string]map[string]*membership{}
	take := func(network, node string, c *tugv1.Container, rank int) *membership {
		if all[network] == nil {
			all[network] = map[string]*membership{}
		}
		m := cmp.Or(all[network][node], &membership{Container: c, rank: rank})
		if rank > m.rank || rank == m.rank && c.GetRelease() > m.GetRelease() {
			m.Container, m.rank = c, rank
		}
		all[network][node] = m
		return m
	}
	for _, c := range np.State.Containers {
		r, own, remote := c.GetReplica(), running, dialed
		if targets.Leaving(c) {
			own, remote = draining, dialedLeaving
		}
		if c.GetPhase() == tugv1.Phase_PHASE_STOPPING {
			// On the overlay it keeps its network, so that it can finish its work.
			if own = stopping; !np.dialer.UsesOverlay() || np.State.Removed {
				continue
			}
		}
		def := np.Releases.Service(c)
		for _, attachment := range def.GetContainer().GetNetworks() {
			if network := attachment.GetNetwork(); own != stopping || np.subnets.Find(c, network, r.GetNode()) != nil {
				take(network, r.GetNode(), c, own)
			}
		}
		before := model.Service(np.Releases[np.State.Before.Releases[r.GetService()]], r.GetService())
		for _, route := range slices.Concat(def.GetRoutes(), before.GetRoutes()) {
			for _, ingress := range np.Nodes.Serving(route) {
				if _, network := np.dialer.Dial(ingress, c, route.GetPort()); network != "" {
					take(network, ingress.GetName(), np.dialer.NamespaceOwner(c), remote).stays = true
				}
			}
		}
	}
	for _, a := range np.arrivals() {
		take(a.network, a.node, a.old, arriving)
	}
	for _, r := range np.State.Goal.Replicas {
		for _, a := range r.GetAddresses() {
			if m := all[a.GetNetwork()][r.GetNode()]; m != nil {
				m.stays = true
			}
		}
	}
	return all
}

// addTo gives each node its networks, and its peers on those that are on the overlay.
func (np *networkPlanner) addTo(plans planSet) {
	all, holders, hostings := np.memberships(), np.addressHolders(), np.hostings()
	for network, byNode := range all {
		for node, m := range byNode {
			m.plan = np.plan(m.Container, network, node)
		}
	}
	for network, h := range hostings {
		all[network] = h.withNodes(np.Nodes, all[network])
	}
	for _, network := range sorted.Keys(all) {
		byNode := all[network]
		var members []*inventory.Node
		for _, n := range np.Nodes.Named(sorted.Keys(byNode)) {
			m, plan := byNode[n.GetName()], plans.of(n.GetName())
			np.addNames(m.plan, n)
			plan.Networks = append(plan.Networks, m.plan)
			if m.plan.GetVni() != 0 {
				m.peer = &tugv1.Peer{
					Node: n.GetName(), Address: n.IP.String(), Resolver: m.plan.GetResolver(), Silent: !n.GetOnline(),
					WireguardKey: n.Key(),
					Neighbours:   []*tugv1.Neighbour{{Address: m.plan.GetGateway()}},
				}
				if resolver := m.plan.GetResolver(); resolver != "" {
					m.peer.Neighbours = append(m.peer.Neighbours, &tugv1.Neighbour{Address: resolver})
				}
				members = append(members, n)
			}
		}
		for _, h := range holders[network] {
			if m := byNode[h.GetReplica().GetNode()]; m != nil && m.peer != nil {
				m.peer.Neighbours = append(m.peer.Neighbours, &tugv1.Neighbour{Address: h.address.String(), MacAddress: h.mac})
			}
		}
		if h := hostings[network]; h != nil {
			h.addContainers(np.Nodes, byNode)
		}
		for _, a := range members {
			for _, b := range members {
				// Place has not vetted a node that the project is leaving. One that stays
				// keeps its link through a later problem, since its device may well work.
				from, to := byNode[a.GetName()], byNode[b.GetName()]
				able := from.stays && to.stays || a.GetOverlayProblem() == "" && b.GetOverlayProblem() == ""
				if a != b && able && np.Nodes.CanLink(a, b) && np.subnets.MayLink(network, a, b) {
					from.plan.Peers = append(from.plan.Peers, to.asPeer(inventory.Encrypts(a, b)))
				}
			}
		}
	}
}

// addressHolder is a container's interface on a network.
type addressHolder struct {
	*tugv1.Container
	address netip.Addr
	mac     string
}

// addressHolders returns one container for each address, by network and in
// order of address. In a move that is the new container, as soon as it is launched. An evicted
// container whose node has returned keeps the address until it is told to stop.
func (np *networkPlanner) addressHolders() map[string][]addressHolder {
	const live, silent, left, standIn, none = 0, 1, 2, 3, 4
	rankOf := func(c *tugv1.Container) int {
		switch done := c.GetPhase() == tugv1.Phase_PHASE_DONE; {
		// A job's stand-in keeps its address, so that a run changes no other node's plan.
		case done && model.IsTriggered(np.Releases.Service(c)):
			return standIn
		case done:
			return none
		case targets.Leaving(c):
			return left
		case !np.Nodes.Get(c.GetReplica().GetNode()).GetOnline():
			return silent
		}
		return live
	}
	holders := map[string][]addressHolder{}
	for _, rank := range []int{live, silent, left, standIn} {
		for _, c := range np.State.Containers {
			if rankOf(c) != rank {
				continue
			}
			for _, attachment := range np.Releases.Service(c).GetContainer().GetNetworks() {
				network := attachment.GetNetwork()
				if address := ipaddr.Parse(replica.AddressOn(c, network)); address.IsValid() {
					holders[network] = append(holders[network], addressHolder{c, address, attachment.GetMacAddress()})
				}
			}
		}
	}
	for network, all := range holders {
		slices.SortStableFunc(all, func(a, b addressHolder) int { return a.address.Compare(b.address) })
		holders[network] = slices.CompactFunc(all, func(a, b addressHolder) bool { return a.address == b.address })
	}
	return holders
}
