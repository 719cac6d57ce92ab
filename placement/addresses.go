package placement

import (
	"fmt"
	"net/netip"
	"slices"

	"google.golang.org/protobuf/proto"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

const (
	blockBits     = 29
	blockSize     = 1 << (32 - blockBits)
	pairsPerBlock = blockSize / 2
)

// network is one network's subnet, and who needs a part of it.
type network struct {
	prefix     netip.Prefix      // invalid until it has a subnet
	oldBlocks  map[string]string // by node
	held       []*tugv1.SlotAddress
	containers map[string]bool // the nodes where a container is on it
	members    []*tugv1.Replica
}

// needs counts the addresses that the members and their nodes take up.
func (n *network) needs() int {
	nodes := map[string]bool{}
	for _, r := range n.members {
		nodes[r.GetNode()] = true
	}
	return 2 + 2*len(n.members) + blockSize*max(1, len(nodes))
}

// address fills in the replicas' addresses and returns the subnets. What does
// not fit is a problem or, when following, bars the new replica.
func (pl *planner) address(replicas []*tugv1.Replica, following bool) []*tugv1.Subnet {
	networks := pl.networks(replicas)
	var own []netip.Prefix
	for _, n := range networks {
		if n.prefix.IsValid() {
			own = append(own, n.prefix)
		}
	}

	var finder *subnetFinder
	var subnets []*tugv1.Subnet
	for _, name := range sortedKeys(networks) {
		n, def := networks[name], model.Network(pl.project, name)
		if def == nil && len(n.containers) == 0 {
			continue
		}
		var err error
		if !n.prefix.IsValid() || len(n.held) == 0 {
			if finder == nil {
				finder = newSubnetFinder(pl.cluster, pl.project.GetName(), own)
			}
			if !n.prefix.IsValid() || !finder.stillFree(n.prefix) || n.prefix.Bits() > bitsFor(n.needs()) {
				n.oldBlocks = nil
				n.prefix, err = finder.find(n.needs())
			}
		}
		unserved := n.members
		if err == nil {
			var subnet *tugv1.Subnet
			subnet, unserved = pl.divide(name, n)
			subnets = append(subnets, subnet)
			if len(unserved) > 0 {
				err = fmt.Errorf("its subnet %s has no room for %s, and cannot grow while it is in use; "+
					"run `tugctl rm`, which keeps volumes, and deploy again to get a larger one", n.prefix, plural(len(n.members), "replica"))
			}
		}
		if err != nil && def != nil {
			pl.problems = append(pl.problems, fmt.Errorf("network %s: %w", def.GetKey(), err))
		}
		for _, r := range unserved {
			if following && pl.previous[slotOf(r)] == nil {
				pl.barred[site{r.GetService(), r.GetNode()}] = "has no address for it"
			}
		}
	}
	return subnets
}

// networks returns those of the project and those that it had, by name.
func (pl *planner) networks(replicas []*tugv1.Replica) map[string]*network {
	networks := map[string]*network{}
	get := func(name string) *network {
		if networks[name] == nil {
			networks[name] = &network{containers: map[string]bool{}}
		}
		return networks[name]
	}
	for _, def := range pl.project.GetNetworks() {
		get(def.GetName())
	}
	for _, subnet := range pl.state.GetSettled().GetSubnets() {
		n := get(subnet.GetNetwork())
		n.prefix, _ = netip.ParsePrefix(subnet.GetPrefix())
		n.oldBlocks = subnet.GetBlocks()
	}
	for _, r := range everyReplica(pl.state) {
		for _, a := range r.GetAddresses() {
			if n := networks[a.GetNetwork()]; n != nil {
				n.held = append(n.held, a)
			}
		}
	}
	for _, container := range pl.state.GetContainers() {
		for _, a := range container.GetReplica().GetAddresses() {
			if n := networks[a.GetNetwork()]; n != nil {
				n.containers[container.GetReplica().GetNode()] = true
			}
		}
	}
	for _, r := range replicas {
		for _, attachment := range pl.byName[r.GetService()].GetContainer().GetNetworks() {
			n := get(attachment.GetNetwork())
			n.members = append(n.members, r)
		}
	}
	return networks
}

// divide gives each member a pair of addresses and each node a block, and
// returns the members for which there was no room.
func (pl *planner) divide(name string, n *network) (subnet *tugv1.Subnet, unserved []*tugv1.Replica) {
	subnet = &tugv1.Subnet{Network: name, Prefix: n.prefix.String(), Blocks: map[string]string{}}
	pairs := newPairs(n.prefix)
	for _, a := range n.held {
		pairs.hold(parseAddress(a.GetPrimary()), 1)
	}
	for node, block := range n.oldBlocks {
		if prefix, err := netip.ParsePrefix(block); err == nil {
			pairs.hold(prefix.Addr(), pairsPerBlock)
		}
		if n.containers[node] {
			subnet.Blocks[node] = block
		}
	}

	for _, r := range n.members {
		block := subnet.Blocks[r.GetNode()]
		if block == "" {
			block = n.oldBlocks[r.GetNode()]
		}
		if block == "" {
			block = pairs.takeBlock()
		}
		var address *tugv1.SlotAddress
		old := pl.previous[slotOf(r)].GetAddresses()
		if i := slices.IndexFunc(old, func(a *tugv1.SlotAddress) bool { return a.GetNetwork() == name }); i >= 0 &&
			n.prefix.Contains(parseAddress(old[i].GetPrimary())) {
			address = proto.CloneOf(old[i])
		} else if first, ok := pairs.takePair(); ok {
			address = &tugv1.SlotAddress{Network: name, Primary: first.String(), Alternate: first.Next().String()}
		}
		if block == "" || address == nil {
			unserved = append(unserved, r)
			continue
		}
		subnet.Blocks[r.GetNode()] = block
		r.Addresses = append(r.Addresses, address)
	}
	return subnet, unserved
}

// pairs hands out a subnet two addresses at a time: to slots from the bottom,
// and to nodes' blocks from the top.
type pairs struct {
	prefix    netip.Prefix
	count     int
	taken     map[int]bool
	low, high int // no pair below low is free, and no block above high
}

func newPairs(prefix netip.Prefix) *pairs {
	count := 1 << (31 - prefix.Bits())
	// The first pair has the network's own address.
	return &pairs{prefix: prefix, count: count, taken: map[int]bool{0: true}, high: count - pairsPerBlock}
}

func (p *pairs) address(pair int) netip.Addr {
	return addressAt(spanOf(p.prefix).first + 2*uint64(pair))
}

func (p *pairs) hold(first netip.Addr, count int) {
	if !p.prefix.Contains(first) {
		return
	}
	for i := range count {
		p.taken[int(numberOf(first)-spanOf(p.prefix).first)/2+i] = true
	}
}

func (p *pairs) takePair() (netip.Addr, bool) {
	// The top block has the broadcast address, so it is never a slot's.
	for ; p.low < p.count-pairsPerBlock; p.low++ {
		if !p.taken[p.low] {
			p.taken[p.low] = true
			return p.address(p.low), true
		}
	}
	return netip.Addr{}, false
}

// takeBlock returns "" if none is free.
func (p *pairs) takeBlock() string {
	for ; p.high > 0; p.high -= pairsPerBlock {
		free := true
		for i := range pairsPerBlock {
			free = free && !p.taken[p.high+i]
		}
		if free {
			p.hold(p.address(p.high), pairsPerBlock)
			return netip.PrefixFrom(p.address(p.high), blockBits).String()
		}
	}
	return ""
}

// gatewayOf returns a node's own address in its block.
func gatewayOf(block string) string {
	prefix, _ := netip.ParsePrefix(block)
	return prefix.Addr().Next().String()
}
