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
	return n.load + pl.load[n.name]
}

// shiftLoad counts more or fewer of the project's replicas on a node.
func (pl *planner) shiftLoad(name string, replicas int) {
	pl.load[name] += replicas
	if pl.line != nil {
		pl.enterLine(name)
	}
}

func (pl *planner) enterLine(name string) {
	if n := pl.cluster.nodes[name]; n != nil {
		pl.line.add(queued{node: n, load: pl.loadOf(n)})
	}
}

// leastLoaded yields the cluster's nodes in order of loadOf, and then of name.
// The round's loads must not change meanwhile.
//
// A node gets in line from the cluster's heap once its parent there has had its turn, and
// again whenever the round changes its load. An entry that is out of date is dropped in its turn.
func (pl *planner) leastLoaded(yield func(*node) bool) {
	admit := func(i int) {
		if all := pl.cluster.byLoad; i < len(all) {
			pl.line.add(queued{node: all[i], load: all[i].load, fromHeap: true})
		}
	}
	if pl.line == nil {
		pl.line = &nodeQueue{}
		admit(0)
		for name := range pl.load {
			pl.enterLine(name)
		}
	}
	var yielded []queued
	for more := true; more && len(*pl.line) > 0; {
		next := pl.line.take()
		n := next.node
		if next.fromHeap {
			admit(2*n.inHeap + 1)
			admit(2*n.inHeap + 2)
		}
		if repeated := len(yielded) > 0 && yielded[len(yielded)-1].node == n; !repeated && next.load == pl.loadOf(n) {
			yielded = append(yielded, queued{node: n, load: next.load})
			more = yield(n)
		}
	}
	for _, again := range yielded {
		pl.line.add(again)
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
	fromHeap       bool // its children in the cluster's heap have yet to get in line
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

// add and take are heap.Push and heap.Pop, which would allocate for each entry.
func (q *nodeQueue) add(entry queued) {
	*q = append(*q, entry)
	heap.Fix(q, len(*q)-1)
}

func (q *nodeQueue) take() queued {
	first, last := (*q)[0], len(*q)-1
	(*q)[0] = (*q)[last]
	if *q = (*q)[:last]; last > 0 {
		heap.Fix(q, 0)
	}
	return first
}
