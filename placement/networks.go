package placement

import (
	"crypto/sha256"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

// network is one network's subnet, and who needs a part of it.
type network struct {
	name     string
	def      *tugv1.Network // nil if the project has no such network whose addresses are Tug's
	revision string
	own      *ownSubnet // nil if the subnet is to come from a pool
	// shared means that the file names it, as files do so that other projects can join it.
	shared bool

	old        *tugv1.Subnet
	prefix     netip.Prefix // invalid until it has a subnet
	held       []*tugv1.SlotAddress
	containers []*tugv1.Container

	members []member
	ingress []string // the ingress nodes that must join it
}

// member is a replica on a network.
type member struct {
	*tugv1.Replica
	static netip.Addr // invalid if the file gives it none
}

// nodes returns the nodes that need the network, in name order.
func (n *network) nodes() []string {
	names := slices.Clone(n.ingress)
	for _, m := range n.members {
		names = append(names, m.GetNode())
	}
	return sortedSet(names)
}

// needs counts the addresses that the members and their nodes take up.
func (n *network) needs() int {
	return 2 + 2*len(n.members) + max(1, len(n.nodes()))<<(32-n.largestBlock())
}

// fresh reports whether Docker has to make the network anew, so that nothing need stay as it was.
func (n *network) fresh() bool {
	return !slices.ContainsFunc(n.held, func(a *tugv1.SlotAddress) bool { return a.GetNetworkRevision() == n.revision })
}

// revisionOf digests what Docker fixes when it makes a network. It is part of
// the config hash, so its encoding must never change, and leaves out what is unset.
func revisionOf(def *tugv1.Network) string {
	var text []byte
	add := func(key, value string) {
		if value != "" {
			text = fmt.Appendf(text, "%q=%q;", key, value)
		}
	}
	addAll := func(kind string, values map[string]string) {
		for _, key := range sortedKeys(values) {
			add(kind, key+"="+values[key])
		}
	}
	if def.GetInternal() {
		add("internal", "true")
	}
	if def.GetEnableIpv6() {
		add("ipv6", "true")
	}
	add("driver", def.GetDriver())
	addAll("option", def.GetDriverOpts())
	add("ipam", def.GetIpamDriver())
	addAll("ipam option", def.GetIpamOptions())
	for _, pool := range def.GetPools() {
		add("subnet", pool.GetSubnet())
		add("range", pool.GetIpRange())
		add("gateway", pool.GetGateway())
		addAll("aux", pool.GetAuxAddresses())
	}
	if len(text) == 0 {
		return ""
	}
	sum := sha256.Sum256(text)
	return fmt.Sprintf("%x", sum[:6])
}

// networks returns those of the project and those that it had, in name order,
// but for the external ones.
func (pl *planner) networks(replicas []*tugv1.Replica) []*network {
	byName := map[string]*network{}
	for _, def := range pl.project.GetNetworks() {
		if def.GetExternal() {
			continue
		}
		n := &network{name: def.GetName(), revision: revisionOf(def)}
		if model.Managed(def) {
			n.def, n.own, n.shared = def, ownSubnetOf(def), !strings.HasPrefix(n.name, "tug_"+pl.project.GetName())
		}
		byName[n.name] = n
	}
	for _, r := range replicas {
		for _, attachment := range pl.byName[r.GetService()].GetContainer().GetNetworks() {
			if n := byName[attachment.GetNetwork()]; n != nil {
				n.members = append(n.members, member{r, parseAddress(attachment.GetIpv4Address())})
			}
		}
	}
	for _, s := range pl.services {
		if len(s.on) == 0 || !dialedDirectly(pl.project, s.Service) {
			continue
		}
		n := byName[ingressNetwork(pl.project, s.Service)]
		for _, route := range s.GetRoutes() {
			for _, ingress := range pl.cluster.serving(route) {
				n.ingress = append(n.ingress, ingress.GetName())
			}
		}
	}

	for _, subnet := range pl.state.GetSettled().GetSubnets() {
		name := subnet.GetNetwork()
		if byName[name] == nil {
			byName[name] = &network{name: name}
		}
		byName[name].old, byName[name].prefix = subnet, parsePrefix(subnet.GetPrefix())
	}
	for _, r := range everyReplica(pl.state) {
		for _, a := range r.GetAddresses() {
			if n := byName[a.GetNetwork()]; n != nil && a.GetPrimary() != "" {
				n.held = append(n.held, a)
			}
		}
	}
	for _, container := range pl.state.GetContainers() {
		for _, a := range container.GetReplica().GetAddresses() {
			if n := byName[a.GetNetwork()]; n != nil && a.GetPrimary() != "" {
				n.containers = append(n.containers, container)
			}
		}
	}
	var networks []*network
	for _, name := range sortedKeys(byName) {
		networks = append(networks, byName[name])
	}
	return networks
}
