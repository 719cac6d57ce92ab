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
		pl.fill(s, count, func(*node) bool { return true })
	}

	if len(s.chosen) < count {
		why := reasons(s.candidates(pl.cluster), func(n *node) string { return pl.refuse(s, n, 1) })
		if len(s.chosen) > 0 {
			why = fmt.Sprintf("there is room for %d of its %d replicas: %s", len(s.chosen), count, why)
		}
		pl.cannotPlace(group{s}, why)
		return
	}
	refused := len(pl.problems)
	if pl.checkMove(s); len(pl.problems) == refused {
		pl.checkSplit(s)
	}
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

// fill adds replicas, on the nodes that are allowed, until there are count of them or no node takes another.
func (pl *planner) fill(s *service, count int, allowed func(*node) bool) {
	// Where a rule leaves few nodes, they are sooner found among all than in order of load.
	if !s.hasRule() {
		for _, n := range pl.firstInLine(s, count-len(s.chosen), allowed) {
			pl.choose(s, n)
		}
		if len(s.chosen) == count {
			return
		}
	}

	var queue nodeQueue
	for _, n := range s.matching(pl.cluster) {
		if allowed(n) {
			queue = append(queue, queued{node: n, misses: group{s}.misses(n), replicas: s.on[n.GetName()], load: pl.loadOf(n)})
		}
	}
	heap.Init(&queue)
	for len(s.chosen) < count && len(queue) > 0 {
		switch next := &queue[0]; {
		case pl.refuse(s, next.node, 1) != "":
			queue.take()
			continue
		case !next.lastResort && next.replicas == 0 && pl.displaces(s, next.node):
			next.lastResort = true
		default:
			pl.choose(s, next.node)
			next.replicas++
			next.load++
		}
		heap.Fix(&queue, 0)
	}
}

// firstInLine returns at most so many of the nodes that nothing but their load sets apart, and
// that fill's queue would therefore choose first. In a large cluster they are all that it needs.
func (pl *planner) firstInLine(s *service, most int, allowed func(*node) bool) (nodes []*node) {
	for n := range pl.leastLoaded {
		if len(nodes) >= most {
			break
		}
		if allowed(n) && s.on[n.GetName()] == 0 && (group{s}).misses(n) == 0 && pl.refuse(s, n, 1) == "" && !pl.displaces(s, n) {
			nodes = append(nodes, n)
		}
	}
	return nodes
}
