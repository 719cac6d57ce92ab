package placement

import (
	"cmp"
	"net/netip"
	"slices"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

// laidOut is one network in a state's two layouts.
type laidOut struct {
	settled, wanted *tugv1.Subnet
	mtu             uint32 // on the overlay
}

func indexSubnets(c *Cluster, state *tugv1.ProjectState) map[string]*laidOut {
	index := map[string]*laidOut{}
	for _, subnet := range state.GetSettled().GetSubnets() {
		index[subnet.GetNetwork()] = &laidOut{settled: subnet}
	}
	for _, subnet := range state.GetWanted().GetSubnets() {
		index[subnet.GetNetwork()] = cmp.Or(index[subnet.GetNetwork()], &laidOut{})
		index[subnet.GetNetwork()].wanted = subnet
	}
	for _, n := range index {
		n.mtu = overlayMTU(c.nodesNamed(slices.Concat(sortedKeys(n.settled.GetBlocks()), sortedKeys(n.wanted.GetBlocks()))))
	}
	return index
}

// subnetFor returns the subnet that a container is in, if a node has a block of
// it. The layouts differ when a release remakes the network, and then the
// container's own comes first.
func (pr *projection) subnetFor(c *tugv1.Container, network, node string) *tugv1.Subnet {
	n := pr.networks[network]
	if n == nil || !model.Managed(model.Network(pr.releases[c.GetRelease()], network)) {
		return nil
	}
	subnets := []*tugv1.Subnet{n.settled, n.wanted}
	if pr.state.GetWanted().GetReleases()[c.GetReplica().GetService()] == c.GetRelease() {
		slices.Reverse(subnets)
	}
	subnets = slices.DeleteFunc(subnets, func(s *tugv1.Subnet) bool { return s.GetBlocks()[node] == "" })
	if len(subnets) == 0 {
		return nil
	}
	return subnets[max(0, slices.IndexFunc(subnets, func(s *tugv1.Subnet) bool {
		return parsePrefix(s.GetPrefix()).Contains(parseAddress(addressOn(c, network)))
	}))]
}

// networkPlan returns a container's network as a node needs it, without peers.
func (pr *projection) networkPlan(c *tugv1.Container, network, node string) *tugv1.NetworkPlan {
	p := pr.releases[c.GetRelease()]
	plan := &tugv1.NetworkPlan{Network: model.Network(p, network)}
	subnet := pr.subnetFor(c, network, node)
	if subnet == nil {
		return plan
	}
	plan.Subnet, plan.IpRange = subnet.GetPrefix(), subnet.GetBlocks()[node]
	plan.Gateway = gatewayOf(parsePrefix(plan.IpRange)).String()
	if subnet.GetGatewayNode() == node {
		if own := ownSubnetOf(plan.Network); own != nil {
			plan.Gateway = own.gateway.String()
		}
	}
	if n := pr.networks[network]; pr.overlay || onOverlay(p) {
		plan.Vni, plan.Mtu = cmp.Or(n.wanted.GetVni(), n.settled.GetVni()), n.mtu
	}
	return plan
}

// seat is a node's place on a network.
type seat struct {
	// The container whose release defines the network there, and how good its claim to that is.
	*tugv1.Container
	rank int

	plan  *tugv1.NetworkPlan
	peer  *tugv1.Peer
	stays bool // the goal has the node on the network
}

// seats returns every node's place, by network and node. A node makes a network
// as its newest container needs it, or else as the newest that its ingress dials.
func (pr *projection) seats() map[string]map[string]*seat {
	const stopping, dialedLeaving, dialed, draining, running = 0, 1, 2, 3, 4
	seats := map[string]map[string]*seat{}
	take := func(network, node string, c *tugv1.Container, rank int) *seat {
		if seats[network] == nil {
			seats[network] = map[string]*seat{}
		}
		s := cmp.Or(seats[network][node], &seat{Container: c, rank: rank})
		if rank > s.rank || rank == s.rank && c.GetRelease() > s.GetRelease() {
			s.Container, s.rank = c, rank
		}
		seats[network][node] = s
		return s
	}
	for _, c := range pr.state.GetContainers() {
		r, own, remote := c.GetReplica(), running, dialed
		if leaving(c) {
			own, remote = draining, dialedLeaving
		}
		if c.GetPhase() == tugv1.Phase_PHASE_STOPPING {
			// On the overlay it keeps its network, so that it can finish its work.
			if own = stopping; !pr.overlay || pr.state.GetRemoved() {
				continue
			}
		}
		def := pr.definition(c)
		for _, attachment := range def.GetContainer().GetNetworks() {
			if network := attachment.GetNetwork(); own != stopping || pr.subnetFor(c, network, r.GetNode()) != nil {
				take(network, r.GetNode(), c, own)
			}
		}
		settled := model.Service(pr.releases[pr.state.GetSettled().GetReleases()[r.GetService()]], r.GetService())
		for _, route := range slices.Concat(def.GetRoutes(), settled.GetRoutes()) {
			for _, ingress := range pr.cluster.serving(route) {
				if _, network := pr.dial(ingress, c, route.GetPort()); network != "" {
					take(network, ingress.GetName(), pr.carrier(c), remote).stays = true
				}
			}
		}
	}
	for _, r := range pr.goal().GetReplicas() {
		for _, a := range r.GetAddresses() {
			if s := seats[a.GetNetwork()][r.GetNode()]; s != nil {
				s.stays = true
			}
		}
	}
	return seats
}

// addNetworks gives each node its networks, and its peers on those that are on the overlay.
func (pr *projection) addNetworks() {
	all, holders := pr.seats(), pr.addressHolders()
	for _, network := range sortedKeys(all) {
		seats := all[network]
		var members []*node
		for _, n := range pr.cluster.nodesNamed(sortedKeys(seats)) {
			s, plan := seats[n.GetName()], pr.planOf(n.GetName())
			s.plan = pr.networkPlan(s.Container, network, n.GetName())
			plan.Networks = append(plan.Networks, s.plan)
			if s.plan.GetVni() != 0 {
				s.peer = &tugv1.Peer{Address: n.address.String(), Neighbours: []*tugv1.Neighbour{{Address: s.plan.GetGateway()}}}
				members = append(members, n)
			}
		}
		for _, h := range holders[network] {
			if s := seats[h.GetReplica().GetNode()]; s != nil && s.peer != nil {
				s.peer.Neighbours = append(s.peer.Neighbours, &tugv1.Neighbour{Address: h.address.String(), MacAddress: h.mac})
			}
		}
		for _, a := range members {
			for _, b := range members {
				// Place has not vetted a node that the project is leaving. One that stays
				// keeps its link through a later problem, since its device may well work.
				from, to := seats[a.GetName()], seats[b.GetName()]
				able := from.stays && to.stays || a.GetOverlayProblem() == "" && b.GetOverlayProblem() == ""
				if a != b && able && pr.cluster.addressesSuit(a, b) {
					from.plan.Peers = append(from.plan.Peers, to.peer)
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
// order of address. In a move that is the new one, as soon as it is launched. An evicted
// one whose node has returned keeps it until it is told to stop.
func (pr *projection) addressHolders() map[string][]addressHolder {
	const live, silent, left = 0, 1, 2
	claim := func(c *tugv1.Container) int {
		if leaving(c) {
			return left
		} else if !pr.cluster.node(c.GetReplica().GetNode()).GetOnline() {
			return silent
		}
		return live
	}
	holders := map[string][]addressHolder{}
	for _, rank := range []int{live, silent, left} {
		for _, c := range pr.state.GetContainers() {
			if claim(c) != rank || c.GetPhase() == tugv1.Phase_PHASE_DONE {
				continue
			}
			for _, attachment := range pr.definition(c).GetContainer().GetNetworks() {
				network := attachment.GetNetwork()
				if address := parseAddress(addressOn(c, network)); address.IsValid() {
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
