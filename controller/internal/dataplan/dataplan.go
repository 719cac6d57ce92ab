// Package dataplan adds to the nodes' plans what they are to do with a project's data. It decides nothing.
package dataplan

import tugv1 "github.com/tugctl/tug/gen/tug/v1"

// Of returns the data part of a node's plan, and starts the plan or that part if the node has none.
func Of(plans map[string]*tugv1.NodePlan, project, node string) *tugv1.DataPlan {
	if plans[node] == nil {
		plans[node] = &tugv1.NodePlan{Project: project}
	}
	if plans[node].Data == nil {
		plans[node].Data = &tugv1.DataPlan{}
	}
	return plans[node].Data
}
