package placement

import (
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/placement/endpoints"
	"github.com/tugctl/tug/placement/nodeplan"
)

// Plans turns a state into a plan for each node, by node name. A node has a plan if
// it has a container to run, a network to carry, routes to serve, a preparation, data
// to delete or Docker Compose's containers to stop.
//
// releases holds every release that the state mentions, and reports each node's
// latest, by node name.
func Plans(
	c *Cluster, state *tugv1.ProjectState, releases map[uint64]*tugv1.Project, reports map[string]*tugv1.Report,
) map[string]*tugv1.NodePlan {
	return nodeplan.Build(c.planInput(Project{State: state, Releases: releases, Reports: reports}))
}

// ScratchPlan returns an entry of NodePlan.scratch for a container, whose node must be in the cluster.
func ScratchPlan(c *Cluster, state *tugv1.ProjectState, releases map[uint64]*tugv1.Project, like *tugv1.Container) *tugv1.NodePlan {
	return nodeplan.Scratch(c.planInput(Project{State: state, Releases: releases}), like)
}

// RemovedGuards returns where a project serves requests without a guard that one of some earlier files has for them.
// It leaves out the requests that reach the exempt services.
func RemovedGuards(earlier []*tugv1.Project, now *tugv1.Project, exempt ...string) []*tugv1.RemovedGuard {
	return endpoints.RemovedGuards(earlier, now, exempt...)
}
