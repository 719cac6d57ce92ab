package placement

import (
	"cmp"
	"slices"
)

// chooseHome returns the project's home, and whether that was settled before.
// A new home is one that can take every service without a rule, if any can.
func (pl *planner) chooseHome(groups []group) (home *node, recorded bool) {
	last := pl.state.GetSettled().GetHome()
	if n := pl.cluster.nodes[last]; n != nil && !n.vacating() && len(pl.previous) > 0 {
		return n, true
	}

	const holdsHomeData, wasHome, holdsData, isIngress, isOnline, isOffline = 0, 1, 2, 3, 4, 5
	tiers := map[string]int{}
	raise := func(tier int, names ...string) {
		for _, name := range names {
			if old, ok := tiers[name]; !ok || tier < old {
				tiers[name] = tier
			}
		}
	}
	// Data that is stranded on a node does not keep the other services there.
	groups = slices.DeleteFunc(slices.Clone(groups), func(g group) bool {
		_, d := g.pinned()
		return g.hasRule() || d != nil && slices.ContainsFunc(pl.cluster.nodesNamed(d.nodes), (*node).vacating)
	})
	for _, s := range slices.Concat(groups...) {
		raise(wasHome, sortedKeys(s.ran)...)
		for _, d := range s.data {
			raise(holdsHomeData, d.nodes...)
		}
	}
	raise(wasHome, last)
	for _, pin := range pl.state.GetSettled().GetPins() {
		raise(holdsData, pin.GetNode())
	}
	tierOf := func(n *node) int {
		tier, known := tiers[n.GetName()]
		switch {
		case n.vacating():
			return isOffline
		case known && tier == holdsHomeData && n.GetName() == last:
			return holdsHomeData - 1
		case known && (n.GetOnline() || tier == holdsHomeData):
			return tier
		case !n.GetOnline():
			return isOffline
		case n.GetIngress():
			return isIngress
		}
		return isOnline
	}
	tierOf = slices.Concat(groups...).preferring(tierOf, isIngress, isOnline)
	favoured := slices.Concat(sortedKeys(tiers), sortedKeys(pl.cluster.ingress))
	best := func(fits func(*node) bool) *node { return pl.bestOfAll(favoured, isOnline, tierOf, fits) }
	if home = pl.roomiest(groups, best); home == nil {
		home = best(func(*node) bool { return true })
	}
	return home, false
}

// roomiest returns the best node that has room for all the groups together, or failing that for each alone, or nil.
func (pl *planner) roomiest(groups []group, best func(fits func(*node) bool) *node) *node {
	demands := slices.Concat(groups...).demands()
	takesEach := func(n *node) bool {
		return !slices.ContainsFunc(groups, func(g group) bool { return pl.refuseGroup(g, n) != "" })
	}
	home := best(func(n *node) bool { return pl.lacksRoom(n, demands...) == "" && takesEach(n) })
	if home != nil || len(demands) == 0 {
		return home
	}
	// Some will spill. Those that reserve nothing will not, and should have company.
	takesSome := func(n *node) bool {
		return slices.ContainsFunc(groups, func(g group) bool { return g.reserves() && pl.refuseGroup(g, n) == "" }) &&
			!slices.ContainsFunc(groups, func(g group) bool { return !g.reserves() && pl.refuseGroup(g, n) != "" })
	}
	return cmp.Or(
		best(func(n *node) bool { return n.joinable() && takesSome(n) }),
		best(takesSome),
	)
}

// spills reports whether a group with no rule runs away from home: because it does not fit there, or once did not.
// Only the overlay keeps its names working there.
func (pl *planner) spills(g group, home *node) bool {
	if !g.reserves() || !onOverlay(pl.project) {
		return false
	}
	former := pl.formerNode(g)
	return former != nil && former.GetName() != home.GetName() || pl.lacksRoom(home, g.demands()...) != ""
}
