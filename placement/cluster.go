package placement

import (
	"container/heap"
	"net/netip"
	"slices"
	"strings"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

// Cluster is the nodes and what each project holds of them, indexed so that the
// work for a project need not grow with the cluster. Make one with [NewCluster].
//
// The package's functions only read it, as do [Cluster.Reserved] and [Cluster.Exposed],
// and may run together. Its other methods must run alone.
type Cluster struct {
	pools       []netip.Prefix
	allowPublic bool

	nodes    map[string]*node
	ordered  []*node            // by name
	labelled map[string][]*node // by label, and then name
	byLoad   loadHeap
	ingress  map[string]bool

	projects  map[string]*holdings
	strayLoad map[string]int // the replicas on nodes that are not in the cluster
	ports     portTable
	addresses *ledger // the projects' subnets, and the nodes' routes into the pools
	vnis      *ledger
	reserved  reservations
	names     map[sharedName]map[holder]bool
}

// node is a node with its addresses parsed.
type node struct {
	*tugv1.Node
	name    string     // at hand, since ordering nodes would else wait on memory
	address netip.Addr // invalid if it has none
	routes  []netip.Prefix
	removed bool
	load    int // the replicas of all projects
	inHeap  int // its index in the cluster's byLoad
}

func (n *node) lost() bool     { return n.removed || model.Lost(n.Node) }
func (n *node) vacating() bool { return n.removed || model.Vacating(n.Node) }

// NewCluster returns an empty cluster that takes subnets from the given pools, in
// order of preference. They must be IPv4 prefixes.
func NewCluster(pools []netip.Prefix) *Cluster {
	return &Cluster{
		pools:     slices.Clone(pools),
		nodes:     map[string]*node{},
		ingress:   map[string]bool{},
		projects:  map[string]*holdings{},
		labelled:  map[string][]*node{},
		strayLoad: map[string]int{},
		ports:     portTable{},
		reserved:  reservations{map[string]amount{}, map[string]map[model.GPUKey]map[string]*tugv1.Gpu{}},
		names:     map[sharedName]map[holder]bool{},
	}
}

// AllowPublicOverlay lets the overlay, which is not encrypted, span nodes whose addresses are public.
func (c *Cluster) AllowPublicOverlay() {
	c.allowPublic = true
}

// SetNode adds a node, or replaces the one of its name.
func (c *Cluster) SetNode(n *tugv1.Node) {
	parsed := &node{Node: n, name: n.GetName(), address: parseAddress(n.GetAddress())}
	for _, route := range n.GetRoutedPrefixes() {
		// A default route, or the two halves that a VPN puts in its place, claims nothing.
		if prefix, err := netip.ParsePrefix(route); err == nil && prefix.Addr().Is4() && prefix.Bits() > 1 {
			parsed.routes = append(parsed.routes, prefix.Masked())
		}
	}
	if parsed.address.Is4() {
		parsed.routes = append(parsed.routes, netip.PrefixFrom(parsed.address, 32))
	}

	name := n.GetName()
	c.RemoveNode(name)
	parsed.load = c.strayLoad[name]
	delete(c.strayLoad, name)

	c.nodes[name], c.ordered = parsed, withNode(c.ordered, parsed)
	for _, label := range sortedSet(n.GetLabels()) {
		c.labelled[label] = withNode(c.labelled[label], parsed)
	}
	heap.Push(&c.byLoad, parsed)
	if n.GetIngress() {
		c.ingress[name] = true
	}
	c.ports.add(ingressClaims(n)...)
	c.addresses = c.addresses.with(spansOf(c.poolRoutes(parsed))...)
}

// RemoveNode takes a node out of the cluster, if it is in it. Projects may still refer to it.
func (c *Cluster) RemoveNode(name string) {
	n := c.nodes[name]
	if n == nil {
		return
	}
	delete(c.nodes, name)
	c.addLoad(name, n.load)

	c.ordered = withoutNode(c.ordered, n)
	for _, label := range sortedSet(n.GetLabels()) {
		if c.labelled[label] = withoutNode(c.labelled[label], n); len(c.labelled[label]) == 0 {
			delete(c.labelled, label)
		}
	}
	heap.Remove(&c.byLoad, n.inHeap)
	delete(c.ingress, name)
	c.ports.remove(ingressClaims(n.Node)...)
	c.addresses = c.addresses.without(spansOf(c.poolRoutes(n))...)
}

func withNode(ordered []*node, n *node) []*node {
	i, _ := slices.BinarySearchFunc(ordered, n, compareNodes)
	return slices.Insert(ordered, i, n)
}

func withoutNode(ordered []*node, n *node) []*node {
	i, _ := slices.BinarySearchFunc(ordered, n, compareNodes)
	return slices.Delete(ordered, i, i+1)
}

// node returns the node of that name. One that has left the cluster is offline
// and has no address.
func (c *Cluster) node(name string) *node {
	if n := c.nodes[name]; n != nil {
		return n
	}
	return &node{Node: &tugv1.Node{Name: name}, name: name, removed: true, load: c.strayLoad[name]}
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
	return strings.Compare(a.name, b.name)
}

// parseAddress returns the invalid address for an empty string.
func parseAddress(s string) netip.Addr {
	address, _ := netip.ParseAddr(s)
	return address.Unmap()
}

func sortedSet(names []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(names)))
}
