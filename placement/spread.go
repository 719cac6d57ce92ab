package placement

import (
	"cmp"
	"container/heap"
	"fmt"
	"slices"
)

// spread places a service whose replicas may be on several nodes.
func (pl *planner) spread(s *service) {
	pl.lift(s)
	count, ok := pl.coverRequired(s)
	if !ok {
		return
	}
	// offer gives a node its nth replica, if one is still wanted and fits.
	offer := func(name string, nth int) {
		if n := pl.cluster.node(name); len(s.chosen) < count && s.on[name] < nth && pl.refuse(s, n, 1) == "" {
			pl.choose(s, n)
		}
	}

	// First comes data that the service has yet to reach, then what runs, then
	// data that it left behind when it was scaled down.
	for _, d := range s.data {
		if !d.inUse {
			for _, name := range d.nodes {
				offer(name, 1)
			}
		}
	}
	for _, r := range byTurn(s) {
		offer(r.node, r.nth)
	}
	for _, d := range s.data {
		for _, name := range d.copies {
			offer(name, 1)
		}
	}
	if len(s.chosen) < count {
		pl.fill(s, count, s.matching(pl.cluster))
	}

	if len(s.chosen) < count {
		why := reasons(s.candidates(pl.cluster), func(n *node) string { return pl.refuse(s, n, 1) })
		if len(s.chosen) > 0 {
			why = fmt.Sprintf("there is room for %d of its %d replicas: %s", len(s.chosen), count, why)
		}
		pl.cannotPlace(group{s}, why)
		return
	}
	pl.checkMove(s)
}

// coverRequired gives a replica to each node that must have one, and returns
// how many replicas the service has in all.
func (pl *planner) coverRequired(s *service) (count int, ok bool) {
	required, count := s.named, s.count()
	if s.everywhere() {
		required = slices.DeleteFunc(s.matching(pl.cluster), func(n *node) bool {
			return n.lost() || (!n.GetOnline() || n.GetDraining()) && s.ran[n.GetName()] == 0
		})
		count = len(required)
	} else {
		// The other named nodes stand in for one that is out of service.
		required = slices.DeleteFunc(slices.Clone(required), func(n *node) bool {
			return s.dataOn(n) == nil && (n.lost() || n.GetDraining() && s.ran[n.GetName()] == 0)
		})
	}
	refuse := func(n *node) string { return pl.refuse(s, n, 1) }
	if count == 0 {
		pl.cannotPlace(group{s}, reasons(s.candidates(pl.cluster), refuse))
		return 0, false
	}
	if why := reasons(required, refuse); why != "" {
		pl.cannotPlace(group{s}, why)
		return 0, false
	}
	for _, n := range required {
		pl.choose(s, n)
	}

	for _, t := range s.ties {
		for _, n := range pl.cluster.nodesNamed(sortedKeys(pl.tiedTo[t])) {
			if s.on[n.GetName()] > 0 {
				continue
			}
			why := refuse(n)
			if why == "" && len(s.chosen) == count {
				why = "would need one replica more"
			}
			if why != "" {
				pl.cannotPlace(group{s}, fmt.Sprintf("it shares %s with a service on %s, but %[2]s %s", t.what, n.GetName(), why))
				return 0, false
			}
			pl.choose(s, n)
		}
	}
	return count, true
}

// turn is the nth previous replica on a node.
type turn struct {
	node string
	nth  int
}

// byTurn orders the previous replicas so that any number of the first are well
// spread: every node's first by slot, then every node's second.
func byTurn(s *service) []turn {
	turns := make([]turn, len(s.previous))
	seen := map[string]int{}
	for i, r := range s.previous {
		seen[r.GetNode()]++
		turns[i] = turn{r.GetNode(), seen[r.GetNode()]}
	}
	slices.SortStableFunc(turns, func(a, b turn) int { return cmp.Compare(a.nth, b.nth) })
	return turns
}

// fill adds replicas until there are count of them or none of the nodes takes another.
func (pl *planner) fill(s *service, count int, nodes []*node) {
	queue := make(nodeQueue, len(nodes))
	for i, n := range nodes {
		queue[i] = queued{position: i, misses: group{s}.misses(n), replicas: s.on[n.GetName()], load: pl.loadOf(n)}
	}
	heap.Init(&queue)
	for len(s.chosen) < count && len(queue) > 0 {
		next := &queue[0]
		switch n := nodes[next.position]; {
		case pl.refuse(s, n, 1) != "":
			heap.Pop(&queue)
			continue
		case !next.lastResort && next.replicas == 0 && pl.displaces(s, n):
			next.lastResort = true
		default:
			pl.choose(s, n)
			next.replicas++
			next.load++
		}
		heap.Fix(&queue, 0)
	}
}

// queued is a node in line for a service's next replica.
type queued struct {
	lastResort     bool
	misses         int // of the preferred labels
	replicas, load int
	position       int // in name order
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
	return cmp.Or(a.misses-b.misses, a.replicas-b.replicas, a.load-b.load, a.position-b.position) < 0
}

func (q *nodeQueue) Pop() any {
	last := (*q)[len(*q)-1]
	*q = (*q)[:len(*q)-1]
	return last
}
