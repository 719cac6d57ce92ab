package placement

import (
	"crypto/sha256"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"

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

// address fills in the replicas' addresses and returns the subnets. What does
// not fit is a problem or, when following, bars the new replica.
func (pl *planner) address(replicas []*tugv1.Replica, home string, following bool) (subnets []*tugv1.Subnet) {
	networks := pl.networks(replicas)
	finder := sync.OnceValue(func() *subnetFinder {
		var had, written []netip.Prefix
		for _, n := range networks {
			if n.old != nil {
				had = append(had, parsePrefix(n.old.GetPrefix()))
			}
			if n.own != nil {
				written = append(written, n.own.prefix)
			}
		}
		return newSubnetFinder(pl.cluster, pl.project.GetName(), had, written)
	})
	vnis := sync.OnceValue(pl.newVNIFinder)
	// A release may fail, and leave older containers to live on in its layout.
	mixed := !following || hasSeveralReleases(pl.state)

	for _, n := range networks {
		if n.def == nil {
			for _, m := range n.members {
				m.Addresses = append(m.Addresses, &tugv1.SlotAddress{Network: n.name, NetworkRevision: n.revision})
			}
			if n.old != nil && len(n.containers) > 0 {
				subnets = append(subnets, pl.remainder(n, mixed))
			}
			continue
		}
		var problems []error
		if n.own != nil {
			n.prefix = n.own.prefix
			problems = pl.checkOwnSubnet(n, networks)
		} else if err := n.takeSubnet(finder); err != nil {
			problems = append(problems, err)
		}
		if following {
			pl.admit(n)
		} else {
			problems = slices.Concat(problems, pl.checkStatics(n))
			if err := pl.checkSpan(n); err != nil {
				problems = append(problems, err)
			}
		}

		unserved := n.members
		if n.prefix.IsValid() && (following || len(problems) == 0) {
			subnet := pl.remainder(n, mixed)
			if onOverlay(pl.project) {
				if subnet.Vni = n.old.GetVni(); subnet.Vni == 0 {
					subnet.Vni = vnis().take()
				}
			}
			var err error
			if unserved, err = pl.divide(n, subnet, home); err != nil {
				problems = append(problems, err)
			}
			subnets = append(subnets, subnet)
		}
		for _, err := range problems {
			pl.problems = append(pl.problems, fmt.Errorf("network %s: %w", n.def.GetKey(), err))
		}
		for _, m := range unserved {
			if following {
				pl.barNew(m.Replica)
			}
		}
	}
	return subnets
}

// barNew keeps a replica that Follow has added, and a network cannot take, out of the next round.
func (pl *planner) barNew(r *tugv1.Replica) {
	if pl.previous[slotOf(r)] == nil {
		pl.barred[site{r.GetService(), r.GetNode()}] = "has no address for it"
	}
}

// takeSubnet keeps the network's subnet while it is in use or still right, and else takes one from a pool.
func (n *network) takeSubnet(finder func() *subnetFinder) (err error) {
	if !n.prefix.IsValid() || n.fresh() && (!finder().stillFree(n.prefix) || n.prefix.Bits() > bitsFor(n.needs())) {
		n.prefix, err = finder().find(n.needs())
	}
	return err
}

// remainder returns what the containers that exist still need of a network's
// old subnet. If they are mixed, some may be on the overlay whatever the file says.
func (pl *planner) remainder(n *network, mixed bool) *tugv1.Subnet {
	subnet := &tugv1.Subnet{Network: n.name, Prefix: n.prefix.String(), Blocks: map[string]string{}}
	if mixed && len(n.containers) > 0 {
		subnet.Vni = n.old.GetVni()
	}
	if subnet.Prefix != n.old.GetPrefix() {
		return subnet
	}
	used := map[string]bool{}
	for _, container := range n.containers {
		used[container.GetReplica().GetNode()] = true
	}
	for node, block := range n.old.GetBlocks() {
		if used[node] || subnet.Vni != 0 && pl.cluster.ingress[node] {
			subnet.Blocks[node] = block
		}
	}
	if node := n.old.GetGatewayNode(); subnet.Blocks[node] != "" {
		subnet.GatewayNode = node
	}
	return subnet
}

func hasSeveralReleases(state *tugv1.ProjectState) bool {
	numbers := map[uint64]bool{}
	for _, number := range state.GetSettled().GetReleases() {
		numbers[number] = true
	}
	for _, container := range state.GetContainers() {
		numbers[container.GetRelease()] = true
	}
	return len(numbers) > 1
}
