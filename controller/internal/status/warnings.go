package status

import (
	"fmt"
	"maps"
	"slices"

	"github.com/tugctl/tug/controller/internal/calls"
	"github.com/tugctl/tug/controller/internal/jobs"
	"github.com/tugctl/tug/controller/internal/reach"
	"github.com/tugctl/tug/controller/internal/release"
	"github.com/tugctl/tug/controller/internal/state"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

// maxWarnings keeps the list of a large project readable.
const maxWarnings = 10

// warnings says, a sentence each, where callers may not see what the project's replicas say, and which jobs fail.
func warnings(d *state.Draft, blocked []*tugv1.BlockedPath) []string {
	lines := slices.Concat(lostAddresses(d), reach.Describe(blocked), frozenNodes(d), jobs.Warnings(&d.Project))
	if len(lines) > maxWarnings {
		lines = append(lines[:maxWarnings], fmt.Sprintf("and %d more", len(lines)-maxWarnings))
	}
	return lines
}

// blockedPaths leaves out the paths of a node that has lost its address, since no port is to blame for those.
func blockedPaths(d *state.Draft) []*tugv1.BlockedPath {
	pairs := slices.DeleteFunc(calls.Of(d).Blocked(), func(p reach.Pair) bool {
		return model.LostAddress(d.World.Node(p.From)) || model.LostAddress(d.World.Node(p.To))
	})
	return reach.Paths(pairs, d.World.Node)
}

func lostAddresses(d *state.Draft) (lines []string) {
	for _, name := range slices.Sorted(maps.Keys(d.Reports)) {
		if n := d.World.Node(name); model.LostAddress(n) {
			lines = append(lines, name+" cannot be reached: "+n.OverlayProblem)
		}
	}
	return lines
}

// frozenNodes describes the nodes that send calls by rules which their agents cannot change.
func frozenNodes(d *state.Draft) (lines []string) {
	keeping := release.KeptFor(d)
	offline := func(node string) bool { return !d.World.Online(node) }
	if len(keeping) == 0 && !slices.ContainsFunc(slices.Collect(maps.Keys(d.Reports)), offline) {
		return nil
	}
	plans := d.World.Plans(&d.Project)
	for _, node := range state.Union(d.World.Behind(plans), keeping) {
		var what string
		switch plan := plans[node]; {
		case len(plan.GetRoutes()) > 0:
			what = "its ingress"
		case len(plan.GetContainers()) > 0 && d.World.Silent(node), slices.Contains(keeping, node):
			what = "what runs there"
		default:
			continue
		}
		if slices.ContainsFunc(plans[node].GetRoutes(), func(r *tugv1.RoutePlan) bool { return model.Guarded(r.Route) }) {
			lines = append(lines, "the ingress on "+node+" has not confirmed its routes, so it may lack their latest guards")
		}
		switch {
		case slices.Contains(keeping, node):
			lines = append(lines, fmt.Sprintf("the agent of %[1]s is silent, so %[2]s still calls old containers, which are "+
				"kept for it; start the agent, or give the node up with `tugctl node drain %[1]s`", node, what))
		case d.World.Silent(node):
			lines = append(lines, fmt.Sprintf("the agent of %s is silent, so %s may call containers that are gone; "+
				"start the agent", node, what))
		default:
			lines = append(lines, fmt.Sprintf("%s is offline; if it is still running, %s may call containers that are gone",
				node, what))
		}
	}
	return lines
}
