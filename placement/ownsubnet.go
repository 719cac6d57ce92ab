package placement

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// ownSubnet is the IPv4 subnet that a file gives a network.
type ownSubnet struct {
	prefix  netip.Prefix
	within  netip.Prefix // the part to give out
	gateway netip.Addr
	aux     map[netip.Addr]bool
}

// ownSubnetOf returns nil if the file gives none.
func ownSubnetOf(def *tugv1.Network) *ownSubnet {
	for _, pool := range def.GetPools() {
		prefix := parsePrefix(pool.GetSubnet())
		if !prefix.Addr().Is4() {
			continue
		}
		own := &ownSubnet{prefix: prefix, within: prefix, aux: map[netip.Addr]bool{}}
		if within := parsePrefix(pool.GetIpRange()); within.Overlaps(prefix) && within.Bits() > prefix.Bits() {
			own.within = within
		}
		// Files count on the gateway that Docker would choose: the first address that it can give out.
		own.gateway = cmp.Or(parseAddress(pool.GetGateway()), own.within.Addr())
		if own.gateway == prefix.Addr() {
			own.gateway = own.gateway.Next()
		}
		for _, address := range pool.GetAuxAddresses() {
			own.aux[parseAddress(address)] = true
		}
		return own
	}
	return nil
}

// reserves reports whether no container may have the address.
func (own *ownSubnet) reserves(a netip.Addr) bool {
	return a == own.prefix.Addr() || a == lastAddress(own.prefix) || a == own.gateway || own.aux[a]
}

// checkOwnSubnet refuses a file's subnet that overlaps another network, or a member's routes.
func (pl *planner) checkOwnSubnet(n *network, siblings []*network) (problems []error) {
	refuse := func(format string, args ...any) {
		problems = append(problems, fmt.Errorf("its subnet %s "+format, append([]any{n.prefix}, args...)...))
	}
	const mend = "choose another, or leave it to Tug"
	if theirs, project := pl.cluster.subnetInTheWay(n.prefix, pl.project.GetName()); project != "" {
		refuse("overlaps %s of project %s; %s", theirs, project, mend)
	}
	for _, other := range siblings {
		switch had := parsePrefix(other.old.GetPrefix()); {
		case other == n:
		case other.own != nil && other.own.prefix.Overlaps(n.prefix):
			if other.name < n.name {
				refuse("overlaps %s of network %s; %s", other.own.prefix, other.def.GetKey(), mend)
			}
		case len(other.held) > 0 && had.Overlaps(n.prefix):
			refuse("overlaps %s of %s, which is in use; choose another, or %s", had, other.name, startOver)
		}
	}
	if why := reasons(pl.cluster.nodesNamed(n.nodes()), func(on *node) string { return pl.routeClash(n, on) }); why != "" {
		refuse("is taken: %s; %s", why, mend)
	}
	return problems
}

// subnetInTheWay returns the first other project that has a subnet which overlaps a prefix, or "", and the lowest such subnet.
func (c *Cluster) subnetInTheWay(prefix netip.Prefix, project string) (subnet netip.Prefix, holder string) {
	if c.addressesBesides(project).free(spanOf(prefix)) {
		return subnet, ""
	}
	for _, other := range sortedKeys(c.projects) {
		subnets := c.projects[other].subnets
		if i := slices.IndexFunc(subnets, prefix.Overlaps); i >= 0 && other != project {
			return subnets[i], other
		}
	}
	return subnet, ""
}

// routeClash returns why a node cannot take up the file's own subnet, or "".
func (pl *planner) routeClash(n *network, on *node) string {
	if n.own == nil || n.old.GetPrefix() == n.prefix.String() && n.old.GetBlocks()[on.GetName()] != "" {
		return ""
	}
	for _, route := range on.routes {
		// Docker Compose made its network from the same file, and that makes way.
		adopted := route == n.prefix && pl.state.GetAdoption().GetNode() == on.GetName()
		if route.Overlaps(n.prefix) && !adopted {
			return "routes " + route.String()
		}
	}
	return ""
}

// checkStatics refuses the static addresses that their replicas cannot have.
func (pl *planner) checkStatics(n *network) (problems []error) {
	const later = "choose another, or " + startOver
	users := map[netip.Addr]slot{}
	for _, c := range n.containers {
		if c.GetPhase() != tugv1.Phase_PHASE_DONE {
			users[parseAddress(addressOn(c, n.name))] = slotOf(c.GetReplica())
		}
	}
	gateways := map[netip.Addr]string{}
	if !n.fresh() {
		for node, block := range n.old.GetBlocks() {
			if node != n.old.GetGatewayNode() {
				gateways[gatewayOf(parsePrefix(block))] = node
			}
		}
	}
	owners, seen := map[netip.Addr]string{}, map[string]bool{}
	for _, m := range n.members {
		if !m.static.IsValid() || seen[m.GetService()] {
			continue
		}
		seen[m.GetService()] = true
		var why string
		switch user, used := users[m.static]; {
		case n.own == nil:
			why = "the network has no subnet of its own; give it one in ipam.config"
		case !n.prefix.Contains(m.static):
			why = fmt.Sprintf("it is outside %s; choose another", n.prefix)
		case n.own.reserves(m.static):
			why = "it is the subnet's first or last address, its gateway or an auxiliary address; choose another"
		case len(pl.byName[m.GetService()].chosen) > 1:
			why = "it has several replicas; run one, or drop ipv4_address"
		case owners[m.static] != "":
			why = owners[m.static] + " has it too; choose another"
		case used && user != slotOf(m.Replica) && !n.fresh():
			why = "a running container of " + user.service + " has it; " + later
		case gateways[m.static] != "":
			why = "it is the gateway of " + gateways[m.static] + "; " + later
		}
		owners[m.static] = m.GetService()
		if why != "" {
			problems = append(problems, fmt.Errorf("%s cannot have the address %s: %s", m.GetService(), m.static, why))
		}
	}
	return problems
}
