package placement

import (
	"cmp"
	"slices"
	"strings"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// slot identifies a replica within its project.
type slot struct {
	service string
	number  uint32
}

// placedSlot is a slot on a node.
type placedSlot struct {
	slot
	node string
}

func slotOf(r *tugv1.Replica) slot {
	return slot{r.GetService(), r.GetSlot()}
}

func placedSlotOf(r *tugv1.Replica) placedSlot { return placedSlot{slotOf(r), r.GetNode()} }

func compareReplicas(a, b *tugv1.Replica) int {
	return cmp.Or(strings.Compare(a.GetService(), b.GetService()), cmp.Compare(a.GetSlot(), b.GetSlot()))
}

// everyReplica returns the replicas of both layouts and of the containers.
func everyReplica(s *tugv1.ProjectState) []*tugv1.Replica {
	all := slices.Concat(s.GetSettled().GetReplicas(), s.GetWanted().GetReplicas())
	for _, container := range s.GetContainers() {
		all = append(all, container.GetReplica())
	}
	return all
}

// runningReplicas returns the settled replicas, and those of any other
// containers that are not on their way out.
func runningReplicas(state *tugv1.ProjectState) []*tugv1.Replica {
	running := slices.Clone(state.GetSettled().GetReplicas())
	seen := map[slot]bool{}
	for _, r := range running {
		seen[slotOf(r)] = true
	}
	for _, container := range state.GetContainers() {
		if r := container.GetReplica(); !seen[slotOf(r)] && !leaving(container) {
			seen[slotOf(r)] = true
			running = append(running, r)
		}
	}
	return running
}

// leaving reports whether a container is on its way out.
func leaving(c *tugv1.Container) bool {
	return c.GetPhase() == tugv1.Phase_PHASE_DRAINING || c.GetPhase() == tugv1.Phase_PHASE_STOPPING
}
