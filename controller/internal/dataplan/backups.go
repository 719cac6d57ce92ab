package dataplan

import (
	"slices"

	"github.com/tugctl/tug/controller/internal/backups"
	"github.com/tugctl/tug/controller/internal/state"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/placement"
)

// AddBackups adds a project's backup orders to its plans. nodeOf returns nil for a node that has been removed.
func AddBackups(plans map[string]*tugv1.NodePlan, c *placement.Cluster, p *state.Project, nodeOf func(string) *tugv1.Node) {
	for _, o := range backups.Orders(p, nodeOf) {
		data := Of(plans, p.State.Name, o.Node)
		data.Backups = append(data.Backups, o.Order)

		isPlanned := func(scratch *tugv1.NodePlan) bool {
			key := scratch.Containers[0].Key
			return key.Service == o.Like.Replica.Service && key.Slot == o.Like.Replica.Slot
		}
		if plan := plans[o.Node]; o.Like != nil && !slices.ContainsFunc(plan.Scratch, isPlanned) {
			plan.Scratch = append(plan.Scratch, placement.ScratchPlan(c, p.State, p.Definitions, o.Like))
		}
	}
}
