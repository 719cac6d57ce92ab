// Package nodeplan turns a project's state into a NodePlan for each node: its containers, networks and routes, and
// what it must fetch or delete. It chooses no node, port or address. Callers reach it through package placement.
package nodeplan

import (
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/placement/endpoints"
	"github.com/tugctl/tug/placement/internal/ipam"
	"github.com/tugctl/tug/placement/internal/snapshot"
	"github.com/tugctl/tug/placement/internal/storage"
)

// Build returns a project's plans, by node name.
func Build(in Input) map[string]*tugv1.NodePlan {
	var (
		state    = in.State
		plans    = newPlanSet(state.Name)
		rotation = endpoints.RotationFrom(in.Nodes, state, in.Reports)
		subnets  = ipam.SubnetsOf(in.Nodes, state, in.Releases)
		dialer   = endpoints.NewDialer(in.Nodes, state, in.Releases, subnets)
		book     = endpoints.NewBook(in.Nodes, state, in.Releases, subnets, rotation, in.Others)
		data     = storage.RecordedIn(state)
	)
	addRoutes(in, plans, endpoints.NewRouting(state, in.Releases, rotation), dialer)
	for _, c := range state.Containers {
		if c.GetPhase() != tugv1.Phase_PHASE_STOPPING {
			addContainer(in, plans.of(c.GetReplica().GetNode()), c, data, book.Hosts(c))
		}
	}
	networks := &networkPlanner{Input: in, subnets: subnets, dialer: dialer, book: book}
	networks.addTo(plans)
	addFences(in, plans)

	preparer := &preparer{Input: in, storage: data, networks: networks}
	for _, c := range state.ToPrepare() {
		preparer.prepare(plans.of(c.GetReplica().GetNode()), c)
	}
	addDeletions(state, plans)
	addAdoption(state, plans)

	for name, plan := range plans.byNode {
		if !in.Nodes.Has(name) {
			delete(plans.byNode, name)
		}
		plan.ProjectId, plan.PreviewId = state.ID, state.PreviewID
		removeRepeats(plan)
	}
	describePaths(in, plans)
	return plans.byNode
}

// addAdoption leaves Docker Compose's containers running until the first of
// Tug's is launched, on whichever node, so that a failed fetch changes nothing.
func addAdoption(state *snapshot.Project, plans planSet) {
	adoption := state.Adoption
	if adoption == nil || adoption.GetComplete() || state.Removed {
		return
	}
	if prep := plans.byNode[adoption.GetNode()].GetPreparation(); prep != nil {
		prep.Adopting = true
	}
	if len(state.Containers) > 0 {
		plans.of(adoption.GetNode()).StopCompose = true
	}
}
