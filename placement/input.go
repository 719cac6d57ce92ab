package placement

import (
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/placement/internal/capacity"
	"github.com/tugctl/tug/placement/internal/hostports"
	"github.com/tugctl/tug/placement/internal/replica"
	"github.com/tugctl/tug/placement/internal/sharing"
	"github.com/tugctl/tug/placement/internal/snapshot"
)

// input is what a layout is computed from. It is the same in every round.
type input struct {
	cluster *Cluster
	project *tugv1.Project
	// state has all that the project holds, of which the new layout keeps clear. usage is its reservations.
	state *snapshot.Project
	usage capacity.Usage
	// base is the layout whose home, subnets and pins the new one keeps, and running has a replica for each slot.
	base    *snapshot.Layout
	running []*tugv1.Replica
	// following means that the layout is for Follow, which has no deploy to refuse.
	following bool
	openPorts hostports.OpenPorts
	// leaving is as in Options.
	leaving map[string][]string
	// others has the other projects on each network.
	others sharing.Lookup
}

// exclusions has the nodes that earlier rounds have ruled out for a service, with the reasons.
//
// How a port is bound can depend on the whole layout, so some conflicts only show once
// every replica has a node. That node is then excluded, and another round plans without it.
type exclusions map[replica.ServiceOnNode]string

// addNew excludes the nodes of rejected replicas, and reports whether any was not excluded before.
func (x exclusions) addNew(rejected []replica.Rejection) (added bool) {
	for _, r := range rejected {
		if at := replica.ServiceOnNodeOf(r.Replica); x[at] == "" {
			x[at], added = r.Reason, true
		}
	}
	return added
}

// excludeLeaving keeps services off the nodes that their data is leaving.
func excludeLeaving(byNode map[string][]string) exclusions {
	excluded := exclusions{}
	for node, services := range byNode {
		for _, name := range services {
			excluded[replica.ServiceOnNode{Service: name, Node: node}] = "is the node that its data is to leave"
		}
	}
	return excluded
}
