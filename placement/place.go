package placement

import (
	"cmp"
	"errors"
	"slices"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

var errNoNodes = errors.New("the cluster has no nodes: get a token with `tugctl node token`, then run `tugd agent --join TOKEN` on a server")

// Place lays out a validated project. state is the project's present state, or
// nil at its first deploy, and has no release under way. What the project
// itself holds in c never blocks it, but the reservations in its state do.
//
// The layout's releases, and each replica's image ID, config hash and rerun, are
// left empty. The notices are a sentence each. The error has a line for each
// problem.
func Place(c *Cluster, p *tugv1.Project, state *tugv1.ProjectState) (layout *tugv1.Layout, notices []string, err error) {
	return PlaceWith(c, p, state, RefuseOpenPorts)
}

// PlaceWith is [Place] for a project that may come from an earlier release, and not from a file.
func PlaceWith(c *Cluster, p *tugv1.Project, state *tugv1.ProjectState, open OpenPorts) (layout *tugv1.Layout, notices []string, err error) {
	if len(c.ordered) == 0 {
		return nil, nil, errNoNodes
	}
	refused := checkNames(c, p)
	if unplaceable := slices.Concat(checkNodes(c, p), checkRolling(p)); len(unplaceable) > 0 {
		return nil, nil, errors.Join(append(refused, unplaceable...)...)
	}

	barred, held := map[site]string{}, usageOf(state)
	for {
		pl := newPlanner(c, p, state, runningReplicas(state), barred)
		pl.openPorts = open
		pl.openRoom(held)
		home := pl.chooseNodes()
		if len(pl.problems) == 0 {
			var again bool
			if layout, again = pl.layout(home); again {
				continue
			}
		}
		if len(pl.problems) == 0 {
			refused = append(refused, pl.checkReach(layout)...)
			if open == RefuseOpenPorts {
				refused = append(refused, pl.checkOpenPorts(layout)...)
			}
		}
		if err := errors.Join(append(refused, pl.problems...)...); err != nil {
			return nil, nil, err
		}
		return layout, pl.notices(layout), nil
	}
}

// chooseNodes gives every replica a node, and returns the project's home.
//
// Services go from the fewest nodes to the most, and each must reach every node
// where an earlier one has put something that they share.
func (pl *planner) chooseNodes() (home string) {
	pl.findData()
	var single, spread []*service
	for _, s := range pl.services {
		switch {
		case !s.everywhere() && s.count() == 0:
			pl.lift(s)
			continue
		case s.onOneNode():
			single = append(single, s)
		default:
			spread = append(spread, s)
		}
		for _, n := range slices.Concat(s.named, pl.cluster.nodesNamed(sortedKeys(s.ran))) {
			if s.mismatch(n) == "" {
				pl.expected.add(pl.claims(s, n)...)
			}
		}
	}

	widths := map[*service]int{}
	for _, s := range spread {
		widths[s] = s.count()
		if s.everywhere() {
			widths[s] = len(s.matching(pl.cluster))
		}
	}
	slices.SortStableFunc(spread, func(a, b *service) int { return cmp.Compare(widths[a], widths[b]) })
	for _, s := range spread {
		for _, t := range s.ties {
			pl.waiting[t] = append(pl.waiting[t], s)
		}
	}

	pl.bookRequired()
	groups := groupByTies(single)
	hardestFirst(groups)
	homeNode, recorded := pl.chooseHome(groups)
	// Those that can only be at home go before those that have a choice.
	for _, hasRule := range []bool{false, true} {
		for _, g := range groups {
			if g.hasRule() == hasRule {
				pl.placeGroup(g, homeNode, recorded)
			}
		}
	}
	for _, s := range spread {
		for _, t := range s.ties {
			pl.waiting[t] = pl.waiting[t][1:]
		}
		pl.spread(s)
	}
	if len(pl.problems) == 0 {
		pl.checkTargets()
	}
	return homeNode.GetName()
}
