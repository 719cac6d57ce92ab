package nodeplan

import (
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/placement/internal/storage"
)

// Scratch returns the plan of a container that is like a replica's, but has no name, port or address, so that
// a node can start it on a spare copy of its data. Its key has no config hash.
func Scratch(in Input, like *tugv1.Container) *tugv1.NodePlan {
	plan := &tugv1.NodePlan{Project: in.State.Name}
	addContainer(in, plan, like, storage.RecordedIn(in.State), nil)
	removeRepeats(plan)
	cp := plan.Containers[0]
	cp.Key.ConfigHash, cp.Name, cp.Attempt, cp.Done = "", "", 0, false
	cp.Ports, cp.LocalPorts, cp.Endpoints, cp.DependsOn = nil, nil, nil, nil
	return plan
}
