package placement

import (
	"slices"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/placement/internal/constraints"
	"github.com/tugctl/tug/placement/internal/sorted"
)

// A pre_start hook takes no part in the choice of nodes. Its service is placed for both, and the hook then follows.

// lendHookData has each service placed as if it mounted its hooks' data too.
func (set *serviceSet) lendHookData(in *input) {
	for _, hook := range set.hooks {
		// The data of a slot is its service's.
		hook.mounts.Anonymous, hook.mounts.HostPaths = nil, false
		s := set.byName[model.SlotOwner(hook.Service)]
		if s == nil {
			continue
		}
		s.mounts.Volumes = sorted.Unique(slices.Concat(s.mounts.Volumes, hook.mounts.Volumes), (*tugv1.Volume).GetName)
		s.mounts.Directories = sorted.Set(slices.Concat(s.mounts.Directories, hook.mounts.Directories))
		s.allowed = constraints.New(in.cluster.nodes, in.project, s.Service, s.previous, s.mounts.Volumes)
	}
}

// hookReplicas puts a hook beside each of its service's replicas, or beside only one: that of its present slot, or else the first.
func hookReplicas(hook *service, placed []*tugv1.Replica) (replicas []*tugv1.Replica) {
	for _, r := range placed {
		if r.GetService() == model.SlotOwner(hook.Service) {
			replicas = append(replicas, &tugv1.Replica{Service: hook.GetName(), Slot: r.GetSlot(), Node: r.GetNode()})
		}
	}
	if len(replicas) > 0 && !model.IsReplicaHook(hook.Service) {
		hadSlot := func(r *tugv1.Replica) bool {
			return len(hook.previous) > 0 && hook.previous[0].GetSlot() == r.GetSlot()
		}
		i := max(slices.IndexFunc(replicas, hadSlot), 0)
		replicas = replicas[i : i+1]
	}
	for _, r := range replicas {
		hook.chosen = append(hook.chosen, r.GetNode())
		hook.on[r.GetNode()]++
	}
	return replicas
}
