// Package inventory indexes the cluster's nodes, ranks them by load, and says which of them the overlay can link.
package inventory

import (
	"container/heap"
	"slices"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/placement/internal/sorted"
)

// Nodes is the cluster's nodes, indexed by name, label and load. Make one with [New].
type Nodes struct {
	byName     map[string]*Node
	ordered    []*Node            // by name
	labelled   map[string][]*Node // by label, and then name
	ingress    map[string]bool
	byLoad     loadHeap
	absentLoad map[string]int // the replicas on nodes that are not in the cluster
}

// New returns a cluster with no nodes.
func New() *Nodes {
	return &Nodes{
		byName:     map[string]*Node{},
		labelled:   map[string][]*Node{},
		ingress:    map[string]bool{},
		absentLoad: map[string]int{},
	}
}

// Add adds a node whose name is not in the cluster, and returns it parsed.
func (all *Nodes) Add(record *tugv1.Node) *Node {
	n := parse(record)
	n.load = all.absentLoad[n.name]
	delete(all.absentLoad, n.name)

	all.byName[n.name], all.ordered = n, withNode(all.ordered, n)
	for _, label := range sorted.Set(n.GetLabels()) {
		all.labelled[label] = withNode(all.labelled[label], n)
	}
	heap.Push(&all.byLoad, n)
	if n.GetIngress() {
		all.ingress[n.name] = true
	}
	return n
}

// Remove takes a node out of the cluster and returns it, or returns nil if there is no such node.
func (all *Nodes) Remove(name string) *Node {
	n := all.byName[name]
	if n == nil {
		return nil
	}
	delete(all.byName, name)
	all.AddLoad(name, n.load)

	all.ordered = withoutNode(all.ordered, n)
	for _, label := range sorted.Set(n.GetLabels()) {
		all.labelled[label] = withoutNode(all.labelled[label], n)
		if len(all.labelled[label]) == 0 {
			delete(all.labelled, label)
		}
	}
	heap.Remove(&all.byLoad, n.heapIndex)
	delete(all.ingress, name)
	return n
}

func withNode(ordered []*Node, n *Node) []*Node {
	i, _ := slices.BinarySearchFunc(ordered, n, Compare)
	return slices.Insert(ordered, i, n)
}

func withoutNode(ordered []*Node, n *Node) []*Node {
	i, _ := slices.BinarySearchFunc(ordered, n, Compare)
	return slices.Delete(ordered, i, i+1)
}

// AddLoad counts more or fewer replicas on a node, which need not be in the cluster.
func (all *Nodes) AddLoad(name string, replicas int) {
	if n := all.byName[name]; n != nil {
		n.load += replicas
		heap.Fix(&all.byLoad, n.heapIndex)
	} else if all.absentLoad[name] += replicas; all.absentLoad[name] == 0 {
		delete(all.absentLoad, name)
	}
}

// Get returns the node of that name. A node that is not in the cluster is Removed, is offline and has no address.
func (all *Nodes) Get(name string) *Node {
	if n := all.byName[name]; n != nil {
		return n
	}
	return &Node{Node: &tugv1.Node{Name: name}, name: name, Removed: true, load: all.absentLoad[name]}
}

// Has reports whether a node is in the cluster.
func (all *Nodes) Has(name string) bool { return all.byName[name] != nil }

// All returns the nodes in name order. The caller must not change the slice.
func (all *Nodes) All() []*Node { return all.ordered }

// Names returns the nodes' names in order.
func (all *Nodes) Names() []string { return sorted.Keys(all.byName) }

// Labelled returns the nodes that have a label, in name order. The caller must not change the slice.
func (all *Nodes) Labelled(label string) []*Node { return all.labelled[label] }

// Named returns the nodes of those names, each once, in name order.
func (all *Nodes) Named(names []string) []*Node {
	nodes := make([]*Node, 0, len(names))
	for _, name := range sorted.Set(names) {
		nodes = append(nodes, all.Get(name))
	}
	return nodes
}

// IngressNames returns the names of the ingress nodes in order.
func (all *Nodes) IngressNames() []string { return sorted.Keys(all.ingress) }

// IsIngress reports whether the named node is in the cluster, and runs an ingress.
func (all *Nodes) IsIngress(name string) bool { return all.ingress[name] }

// IsOnlyIngress reports whether n runs an ingress, and no other node does.
func (all *Nodes) IsOnlyIngress(n *Node) bool {
	return n.GetIngress() && len(all.ingress) == 1
}

// Serving returns the ingress nodes that serve a route, in name order.
func (all *Nodes) Serving(route *tugv1.Route) []*Node {
	return slices.DeleteFunc(all.Named(sorted.Keys(all.ingress)), func(n *Node) bool {
		return !model.ServedOn(route, n.GetName())
	})
}
