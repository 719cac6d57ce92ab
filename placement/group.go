package placement

import (
	"cmp"
	"fmt"
	"slices"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// group is the services that are tied to one and the same node, in name order.
type group []*service

func (g group) hasRule() bool {
	return slices.ContainsFunc(g, (*service).hasRule)
}

func (g group) reserves() bool {
	return slices.ContainsFunc(g, (*service).reserves)
}

// demands is all the replicas of those of the group's services that reserve something.
func (g group) demands() (demands []demand) {
	for _, s := range g {
		if s.reserves() {
			demands = append(demands, demand{s, s.count()})
		}
	}
	return demands
}

// hardestFirst orders groups so that those with data, then GPUs, then the most memory and CPU choose first.
// Those that reserve nothing cannot leave home for want of room, and go before them all.
func hardestFirst(groups []group) {
	size := func(g group) []uint64 {
		const reserves, pinned, ofKind, gpus, memory, millicores = 0, 1, 2, 3, 4, 5
		size := make([]uint64, millicores+1)
		if !g.reserves() {
			size[reserves] = 1
		}
		for _, d := range g.demands() {
			need := d.need().times(d.replicas)
			size[pinned] = max(size[pinned], uint64(min(len(d.data), 1)))
			size[gpus] += uint64(d.reservation().GetGpus())
			if slices.ContainsFunc(d.reservation().GetGpuKinds(), func(k *tugv1.GpuKind) bool { return k.GetModel() != "" || k.GetMemory() > 0 }) {
				size[ofKind] = 1
			}
			size[memory], size[millicores] = size[memory]+need.memory, size[millicores]+need.millicores
		}
		return size
	}
	if slices.ContainsFunc(groups, group.reserves) {
		slices.SortStableFunc(groups, func(a, b group) int { return slices.Compare(size(b), size(a)) })
	}
}

// pinned returns the first data that ties the group to certain nodes, and its service.
func (g group) pinned() (*service, *data) {
	for _, s := range g {
		if len(s.data) > 0 {
			return s, &s.data[0]
		}
	}
	return nil, nil
}

// candidates returns the nodes worth asking, in name order.
func (g group) candidates(c *Cluster) []*node {
	if _, d := g.pinned(); d != nil {
		return c.nodesNamed(d.nodes)
	}
	var named []string
	for _, s := range g {
		named = append(named, s.GetPlacement().GetNodes()...)
	}
	if len(named) > 0 {
		return c.nodesNamed(named)
	}
	return c.ordered
}

// refuseGroup returns why n cannot take the whole group, or "".
func (pl *planner) refuseGroup(g group, n *node) string {
	var claims []claim
	for _, s := range g {
		if why := cmp.Or(pl.refuse(s, n, s.count()), s.lacksData(n)); why != "" {
			if len(g) > 1 {
				why += " (" + s.GetName() + ")"
			}
			return why
		}
		if len(g) > 1 {
			claims = append(claims, pl.claims(s, n)...)
		}
	}
	return cmp.Or(pl.portClash(claims, nil), pl.lacksRoom(n, g.demands()...))
}

// placeGroup puts all replicas of the group on one node.
func (pl *planner) placeGroup(g group, home *node, recorded bool) {
	for _, s := range g {
		pl.lift(s)
	}
	refuse := func(n *node) string { return pl.refuseGroup(g, n) }
	owner, pinned := g.pinned()
	atHome := !g.hasRule() && pinned == nil && !pl.spills(g, home) && !pl.prefersAway(g, home) &&
		!slices.ContainsFunc(g, func(s *service) bool { return pl.ruleOut(s, home) != "" })

	var n *node
	switch {
	case !atHome:
		n = pl.nodeAway(g, home)
	case refuse(home) == "":
		n = home
	default:
		n = pl.formerNode(g) // As when it was evicted, and the new home had no room.
	}

	switch {
	case n != nil:
		for _, s := range g {
			for range s.count() {
				pl.choose(s, n)
			}
			pl.checkMove(s)
		}
	case pinned != nil:
		nodes := g.candidates(pl.cluster)
		pl.cannotLeave(owner, pinned, nodes, reasons(nodes, refuse))
	case atHome && recorded:
		pl.cannotPlace(g, fmt.Sprintf("%s, the project's home node, %s; change that, or name another node in x-tug.placement.nodes",
			home.GetName(), refuse(home)))
	default:
		pl.cannotPlace(g, reasons(g.candidates(pl.cluster), refuse))
	}
}

// formerNode returns a node where some of the group runs and all of it fits, or nil.
func (pl *planner) formerNode(g group) *node {
	for _, s := range g {
		for _, r := range s.previous {
			if n := pl.cluster.node(r.GetNode()); pl.refuseGroup(g, n) == "" {
				return n
			}
		}
	}
	return nil
}

// nodeAway chooses for a group that a rule or its data may keep from home. It
// returns nil if no node will do.
func (pl *planner) nodeAway(g group, home *node) *node {
	fits := func(n *node) bool { return pl.refuseGroup(g, n) == "" }
	if n := pl.formerNode(g); n != nil {
		return n
	}

	// Of several copies of the data, the live one is where a renamed service ran.
	renamedOn := map[string]bool{}
	if _, pinned := g.pinned(); pinned != nil && len(pinned.nodes) > 1 {
		for _, r := range pl.previous {
			renamedOn[r.GetNode()] = renamedOn[r.GetNode()] || pl.byName[r.GetService()] == nil
		}
	}
	const hasLiveData, isHome, isFree, isExpected, isApart = 0, 1, 2, 3, 4
	hasRule, away := g.hasRule(), pl.prefersAway(g, home)
	needsOverlay := away || g.reserves() && onOverlay(pl.project)
	tierOf := g.preferring(func(n *node) int {
		switch {
		case renamedOn[n.GetName()]:
			return hasLiveData
		case !hasRule && !away && n.GetName() == home.GetName():
			return isHome
		case !hasRule && needsOverlay && !n.joinable():
			return isApart
		case slices.ContainsFunc(g, func(s *service) bool { return pl.displaces(s, n) }):
			return isExpected
		}
		return isFree
	}, isFree, isFree)
	switch _, pinned := g.pinned(); {
	case pinned != nil:
		return pl.best(g.candidates(pl.cluster), tierOf, fits)
	case hasRule:
		return pl.best(g[slices.IndexFunc(g, (*service).hasRule)].matching(pl.cluster), tierOf, fits)
	}
	return pl.bestOfAll([]string{home.GetName()}, isFree, tierOf, fits)
}
