package placement

import (
	"cmp"
	"container/heap"
	"slices"
)

// loadHeap is the cluster's nodes as a heap, with the least loaded on top and ties
// by name. It lets a deploy find its nodes without a look at all the others.
type loadHeap []*node

func (h loadHeap) Len() int { return len(h) }

func (h loadHeap) Less(i, j int) bool {
	if h[i].load != h[j].load {
		return h[i].load < h[j].load
	}
	return compareNodes(h[i], h[j]) < 0
}

func (h loadHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].inHeap, h[j].inHeap = i, j
}

func (h *loadHeap) Push(x any) {
	n := x.(*node)
	n.inHeap, *h = len(*h), append(*h, n)
}

func (h *loadHeap) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}

// addLoad counts more or fewer replicas on a node, which need not be in the cluster.
func (c *Cluster) addLoad(name string, replicas int) {
	if n := c.nodes[name]; n != nil {
		n.load += replicas
		heap.Fix(&c.byLoad, n.inHeap)
	} else if c.strayLoad[name] += replicas; c.strayLoad[name] == 0 {
		delete(c.strayLoad, name)
	}
}

// loadOf counts a node's replicas, with this project's as they stand in the round.
func (pl *planner) loadOf(n *node) int {
	return n.load + pl.load[n.GetName()]
}

// leastLoaded yields the cluster's nodes in order of loadOf, and then of name.
// The round's loads must not change meanwhile.
//
// A node of the cluster's heap gets in line once its parent has had its turn.
// One whose load the round has changed is in line from the start as well, with that load.
func (pl *planner) leastLoaded(yield func(*node) bool) {
	var line nodeQueue
	for name, change := range pl.load {
		if n := pl.cluster.nodes[name]; n != nil && change != 0 {
			line = append(line, queued{node: n, load: n.load + change})
		}
	}
	heap.Init(&line)
	admit := func(i int) {
		if all := pl.cluster.byLoad; i < len(all) {
			heap.Push(&line, queued{node: all[i], load: all[i].load})
		}
	}
	for admit(0); len(line) > 0; {
		n, load := line[0].node, line[0].load
		heap.Pop(&line)
		if load == n.load {
			admit(2*n.inHeap + 1)
			admit(2*n.inHeap + 2)
		}
		if load == pl.loadOf(n) && !yield(n) {
			return
		}
	}
}

// best returns the least loaded node of the lowest tier among those that fit,
// or nil. The first wins a tie.
func (pl *planner) best(nodes []*node, tierOf func(*node) int, fits func(*node) bool) (best *node) {
	var bestTier, bestLoad int
	for _, n := range nodes {
		tier, load := tierOf(n), pl.loadOf(n)
		if (best == nil || tier < bestTier || tier == bestTier && load < bestLoad) && fits(n) {
			best, bestTier, bestLoad = n, tier, load
		}
	}
	return best
}

// bestOfAll is best for the whole cluster, where only the favoured nodes can be in a tier below plain.
func (pl *planner) bestOfAll(favoured []string, plain int, tierOf func(*node) int, fits func(*node) bool) *node {
	for n := range pl.leastLoaded {
		if tierOf(n) <= plain && fits(n) {
			rivals := pl.cluster.nodesNamed(append(slices.Clip(favoured), n.GetName()))
			return pl.best(slices.DeleteFunc(rivals, func(n *node) bool { return n.removed }), tierOf, fits)
		}
	}
	return pl.best(pl.cluster.ordered, tierOf, fits)
}

// queued is a node in line for a replica.
type queued struct {
	node           *node
	lastResort     bool
	misses         int // of the preferred labels
	replicas, load int
}

// nodeQueue is a heap with the node that is next in line on top.
type nodeQueue []queued

func (q nodeQueue) Len() int      { return len(q) }
func (q nodeQueue) Swap(i, j int) { q[i], q[j] = q[j], q[i] }
func (q *nodeQueue) Push(x any)   { *q = append(*q, x.(queued)) }

func (q nodeQueue) Less(i, j int) bool {
	a, b := &q[i], &q[j]
	if a.lastResort != b.lastResort {
		return b.lastResort
	}
	if order := cmp.Or(a.misses-b.misses, a.replicas-b.replicas, a.load-b.load); order != 0 {
		return order < 0
	}
	return compareNodes(a.node, b.node) < 0
}

func (q *nodeQueue) Pop() any {
	last := (*q)[len(*q)-1]
	*q = (*q)[:len(*q)-1]
	return last
}
