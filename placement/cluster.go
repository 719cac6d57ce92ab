// Package placement makes every decision about where and how things run: which
// node takes a replica, how its ports are bound, which addresses it owns and
// which names it can resolve.
//
// It is pure and deterministic. It does no I/O, reads no clock, and never
// changes a message that it is given. It does keep and return pointers into
// those messages, so callers must not change them either.
package placement

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

// Cluster is an indexed view of the nodes and of what each project holds.
// Place, Follow and Plans only read it; its methods must not run beside them.
type Cluster struct {
	pools       []netip.Prefix
	allowPublic bool
	nodes       map[string]*node
	ordered     []*node // by name
	ingress     map[string]bool
	projects    map[string]*holdings
	load        map[string]int // replicas, by node
	ports       portTable
	reserved    reservations
	names       map[sharedName]map[holder]bool
}

// node is a node with its addresses parsed.
type node struct {
	*tugv1.Node
	address netip.Addr // invalid if it has none
	routes  []netip.Prefix
	removed bool
}

func (n *node) lost() bool     { return n.removed || model.Lost(n.Node) }
func (n *node) vacating() bool { return n.removed || model.Vacating(n.Node) }

// holdings is one project's share of the cluster's indexes.
type holdings struct {
	load    map[string]int
	ports   map[claim]bool
	subnets map[netip.Prefix]bool
	vnis    []uint32
	usage   usage
	names   map[sharedName][]holder
}

// NewCluster returns an empty cluster that takes subnets from the given IPv4
// pools, in order of preference.
func NewCluster(pools []netip.Prefix) *Cluster {
	return &Cluster{
		pools:    slices.Clone(pools),
		nodes:    map[string]*node{},
		ingress:  map[string]bool{},
		projects: map[string]*holdings{},
		load:     map[string]int{},
		ports:    portTable{},
		reserved: reservations{map[string]amount{}, map[string]map[model.GPUKey]map[string]*tugv1.Gpu{}},
		names:    map[sharedName]map[holder]bool{},
	}
}

// AllowPublicOverlay lets the overlay, which is not encrypted, span nodes whose addresses are public.
func (c *Cluster) AllowPublicOverlay() {
	c.allowPublic = true
}

// SetNode adds a node, or replaces the one of its name.
func (c *Cluster) SetNode(n *tugv1.Node) {
	parsed := &node{Node: n, address: parseAddress(n.GetAddress())}
	for _, route := range n.GetRoutes() {
		// A default route, or the two halves that a VPN puts in its place, claims nothing.
		if prefix, err := netip.ParsePrefix(route); err == nil && prefix.Addr().Is4() && prefix.Bits() > 1 {
			parsed.routes = append(parsed.routes, prefix.Masked())
		}
	}
	if parsed.address.Is4() {
		parsed.routes = append(parsed.routes, netip.PrefixFrom(parsed.address, 32))
	}

	for _, port := range ingressClaims(c.node(n.GetName()).Node) {
		c.ports.remove(port)
	}
	c.ports.add(ingressClaims(n)...)
	c.nodes[n.GetName()] = parsed
	if i, known := slices.BinarySearchFunc(c.ordered, parsed, compareNodes); known {
		c.ordered[i] = parsed
	} else {
		c.ordered = slices.Insert(c.ordered, i, parsed)
	}
	if n.GetIngress() {
		c.ingress[n.GetName()] = true
	} else {
		delete(c.ingress, n.GetName())
	}
}

// RemoveNode takes a node out of the cluster. Projects may still refer to it.
func (c *Cluster) RemoveNode(name string) {
	for _, port := range ingressClaims(c.node(name).Node) {
		c.ports.remove(port)
	}
	c.ordered = slices.DeleteFunc(c.ordered, func(n *node) bool { return n.GetName() == name })
	delete(c.nodes, name)
	delete(c.ingress, name)
}

// SetProject replaces what a project holds: host ports, subnets, VXLAN IDs, load,
// reservations, ingress hosts, and the names of its networks and volumes that are not
// external. Both layouts and the containers count, so nothing is given away
// that a release under way, or its failure, could need.
func (c *Cluster) SetProject(s *tugv1.ProjectState) {
	c.RemoveProject(s.GetName())
	h := holdingsOf(s)
	c.projects[s.GetName()] = h
	c.reserved.add(s.GetName(), h.usage)
	for name, replicas := range h.load {
		c.load[name] += replicas
	}
	for port := range h.ports {
		c.ports.add(port)
	}
	for name, holders := range h.names {
		if c.names[name] == nil {
			c.names[name] = map[holder]bool{}
		}
		for _, by := range holders {
			c.names[name][by] = true
		}
	}
}

// RemoveProject frees all that a project holds.
func (c *Cluster) RemoveProject(name string) {
	h := c.projects[name]
	if h == nil {
		return
	}
	delete(c.projects, name)
	c.reserved.remove(name, h.usage)
	for name, replicas := range h.load {
		c.load[name] -= replicas
	}
	for port := range h.ports {
		c.ports.remove(port)
	}
	for name, holders := range h.names {
		for _, by := range holders {
			delete(c.names[name], by)
		}
		if len(c.names[name]) == 0 {
			delete(c.names, name)
		}
	}
}

func holdingsOf(s *tugv1.ProjectState) *holdings {
	h := &holdings{
		load:    map[string]int{},
		usage:   usageOf(s),
		ports:   map[claim]bool{},
		subnets: map[netip.Prefix]bool{},
		names:   map[sharedName][]holder{},
	}
	counted, networks := map[placedSlot]bool{}, map[string]bool{}
	for _, r := range everyReplica(s) {
		if key := (placedSlot{slotOf(r), r.GetNode()}); !counted[key] {
			counted[key] = true
			h.load[r.GetNode()]++
		}
		for _, port := range claimsOf(s.GetName(), r) {
			h.ports[port] = true
		}
		for _, a := range r.GetAddresses() {
			networks[a.GetNetwork()] = true
		}
	}

	hold := func(kind nameKind, key, name string) {
		shared := sharedName{kind, key}
		h.names[shared] = append(h.names[shared], holder{s.GetName(), name})
	}
	for _, layout := range []*tugv1.Layout{s.GetSettled(), s.GetWanted()} {
		for _, subnet := range layout.GetSubnets() {
			networks[subnet.GetNetwork()] = true
			h.vnis = append(h.vnis, subnet.GetVni())
			if prefix, err := netip.ParsePrefix(subnet.GetPrefix()); err == nil {
				h.subnets[prefix] = true
			}
		}
		for _, pin := range layout.GetPins() {
			if pin.GetVolume() != "" && !pin.GetExternal() {
				hold(volumeName, pin.GetVolume(), pin.GetVolume())
			}
		}
		for _, host := range layout.GetHosts() {
			hold(hostName, host, host)
			hold(hostUnderWildcard, wildcardOver(host), host)
		}
	}
	for name := range networks {
		hold(networkName, name, name)
	}
	return h
}

// node returns the node of that name. One that has left the cluster is offline
// and has no address.
func (c *Cluster) node(name string) *node {
	if n := c.nodes[name]; n != nil {
		return n
	}
	return &node{Node: &tugv1.Node{Name: name}, removed: true}
}

// nodesNamed returns the nodes of those names, each once, in name order.
func (c *Cluster) nodesNamed(names []string) []*node {
	nodes := make([]*node, 0, len(names))
	for _, name := range sortedSet(names) {
		nodes = append(nodes, c.node(name))
	}
	return nodes
}

func (c *Cluster) isOnlyIngress(n *node) bool {
	return n.GetIngress() && len(c.ingress) == 1
}

func compareNodes(a, b *node) int {
	return strings.Compare(a.GetName(), b.GetName())
}

// slot identifies a replica within its project.
type slot struct {
	service string
	number  uint32
}

// placedSlot is a slot on a node.
type placedSlot struct {
	slot
	node string
}

func slotOf(r *tugv1.Replica) slot {
	return slot{r.GetService(), r.GetSlot()}
}

func compareReplicas(a, b *tugv1.Replica) int {
	return cmp.Or(strings.Compare(a.GetService(), b.GetService()), cmp.Compare(a.GetSlot(), b.GetSlot()))
}

// everyReplica returns the replicas of both layouts and of the containers.
func everyReplica(s *tugv1.ProjectState) []*tugv1.Replica {
	all := slices.Concat(s.GetSettled().GetReplicas(), s.GetWanted().GetReplicas())
	for _, container := range s.GetContainers() {
		all = append(all, container.GetReplica())
	}
	return all
}

// parseAddress returns the invalid address for an empty string.
func parseAddress(s string) netip.Addr {
	address, _ := netip.ParseAddr(s)
	return address.Unmap()
}

func sortedSet(names []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(names)))
}
