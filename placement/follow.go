package placement

import (
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// Follow adapts a project's goal to a changed cluster, with no deploy. Replicas
// leave lost, draining and removed nodes if they can, and the layout says why the
// rest cannot. Global services reach new nodes, new ingress nodes join the overlay,
// and ports are bound again. A replica or an ingress node that cannot be added is
// left out, and a replica whose ports cannot be bound anew keeps its bindings.
// A port that is open stays open, and a closed one closed.
//
// The goal is state.Wanted if a release is under way, and then only moves are made.
// Otherwise it is state.Settled. p has every service of the goal. Follow leaves
// the same fields empty as Place.
func Follow(c *Cluster, p *tugv1.Project, state *tugv1.ProjectState) *tugv1.Layout {
	releasing, held := state.GetWanted() != nil, usageOf(state)
	if releasing {
		// The planner builds on the settled layout, and keeps clear of what the other one holds.
		state = &tugv1.ProjectState{
			Name: state.GetName(), Settled: state.GetWanted(), Wanted: state.GetSettled(),
			Containers: state.GetContainers(), Adoption: state.GetAdoption(),
		}
	}
	goal, barred := state.GetSettled(), map[site]string{}
	for {
		pl := newPlanner(c, p, state, goal.GetReplicas(), barred)
		pl.following, pl.openPorts = true, KeepOpenPorts
		pl.openRoom(held)
		vacating := map[string]bool{}
		for _, s := range pl.services {
			s.requireImage()
			pl.lift(s)
			for _, r := range s.previous {
				if n := c.node(r.GetNode()); n.vacating() {
					vacating[n.GetName()] = true
				} else {
					pl.choose(s, n)
				}
			}
		}
		e := newEvacuation(pl, goal.GetHome(), releasing)
		for _, n := range c.nodesNamed(sortedKeys(vacating)) {
			e.vacate(n)
		}
		// A service that lives in another can reach a node only after that one.
		for more := !state.GetRemoved() && !releasing; more; {
			more = pl.extendGlobals()
		}
		if layout, again := pl.layout(e.home); !again && !pl.barUnreachable(layout) {
			layout.Stranded = e.inOrder()
			return layout
		}
	}
}

// extendGlobals adds the global services to the nodes that lack them, and reports whether it added any.
func (pl *planner) extendGlobals() (added bool) {
	for _, s := range pl.services {
		if !s.GetPlacement().GetGlobal() {
			continue
		}
		for _, n := range s.matching(pl.cluster) {
			if s.on[n.GetName()] == 0 && !n.vacating() && pl.refuse(s, n, 1) == "" && pl.missingTarget(s, n.GetName()) == "" {
				pl.choose(s, n)
				added = true
			}
		}
	}
	return added
}

// barUnreachable bars the nodes to which a replica has moved and on which no
// ingress could dial it, or a closed port would cut it off. It reports whether there were any.
func (pl *planner) barUnreachable(layout *tugv1.Layout) (found bool) {
	replicas := replicasByService(layout)
	for _, r := range layout.GetReplicas() {
		s, old := pl.byName[r.GetService()], pl.previous[slotOf(r)]
		if old == nil || old.GetNode() == r.GetNode() {
			continue
		}
		at := site{s.GetName(), r.GetNode()}
		if why := pl.partedByClosedPort(r, old, replicas); why != "" && pl.barred[at] == "" {
			pl.barred[at], found = why, true
		}
		if dialedDirectly(pl.project, s.Service) || carrierOf(pl.project, s.Service) != s.Service {
			continue
		}
		if ingress, _ := outOfReach(pl.cluster, s.GetRoutes(), s.Service, []*tugv1.Container{{Replica: r}}); ingress != nil && pl.barred[at] == "" {
			pl.barred[at], found = "is out of reach of the ingress on "+ingress.GetName(), true
		}
	}
	return found
}
