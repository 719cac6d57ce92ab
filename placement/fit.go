package placement

import (
	"cmp"
	"slices"
	"strings"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// requireArchitecture keeps a service off the nodes that cannot run it.
func (s *service) requireArchitecture() {
	if wanted := s.GetPlacement().GetArchitectures(); len(wanted) > 0 {
		has := func(n *node) bool { return slices.Contains(wanted, n.GetArchitecture()) }
		s.rules = append(s.rules, rule{has, "is not " + strings.Join(sortedSet(wanted), " or ")})
	}
}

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

// prefersAway reports whether a group with no rule fits on a node that has more of its preferred labels than home.
func (pl *planner) prefersAway(g group, home *node) bool {
	misses := g.misses(home)
	return misses > 0 && onOverlay(pl.project) && home.joinable() && slices.ContainsFunc(pl.cluster.ordered, func(n *node) bool {
		return g.misses(n) < misses && n.joinable() && pl.cluster.addressesSuit(home, n) && pl.refuseGroup(g, n) == ""
	})
}

// joinable reports whether nothing about the node alone keeps it off an overlay.
func (n *node) joinable() bool {
	return n.address.IsValid() && n.GetOverlayProblem() == ""
}
