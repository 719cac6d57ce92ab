package placement

import "slices"

// misses counts the preferred labels of the group's services that n lacks.
func (g group) misses(n *node) (count int) {
	for _, s := range g {
		for _, label := range s.GetPlacement().GetPreferredLabels() {
			if !slices.Contains(n.GetLabels(), label) {
				count++
			}
		}
	}
	return count
}

// preferring refines an order of nodes: the tiers from first to last count only after the group's preferences.
func (g group) preferring(tierOf func(*node) int, first, last int) func(*node) int {
	most := 0
	for _, s := range g {
		most += len(s.GetPlacement().GetPreferredLabels())
	}
	if most == 0 {
		return tierOf
	}
	width := last - first + 1
	return func(n *node) int {
		switch tier := tierOf(n); {
		case tier < first:
			return tier
		case tier > last:
			return tier + most*width
		default:
			return tier + g.misses(n)*width
		}
	}
}

// prefersAway reports whether a group with no rule fits on a node that has more of its preferred labels than home.
func (pl *planner) prefersAway(g group, home *node) bool {
	misses := g.misses(home)
	return misses > 0 && onOverlay(pl.project) && home.joinable() && slices.ContainsFunc(pl.cluster.ordered, func(n *node) bool {
		return g.misses(n) < misses && n.joinable() && pl.cluster.addressesSuit(home, n) && pl.refuseGroup(g, n) == ""
	})
}
