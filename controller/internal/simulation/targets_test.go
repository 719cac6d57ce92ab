package simulation

import (
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/targets"
)

// Only this file knows how a project's record says where its replicas belong. Every function takes a nil state.
//
// The goal is what the project is moving towards now. The base is what held before the release that is under
// way. With no release under way, the base is the goal.

func releaseUnderWay(state *tugv1.ProjectState) bool { return state.GetActive() != nil }

func transferOf(state *tugv1.ProjectState) *tugv1.Transfer { return state.GetActive().GetTransfer() }

func goalLayout(state *tugv1.ProjectState) *tugv1.Layout {
	return targets.Goal(state)
}

// baseReplicas and goalReplicas are in order of service and slot.
func baseReplicas(state *tugv1.ProjectState) []*tugv1.Replica {
	return targets.Baseline(state).GetReplicas()
}
func goalReplicas(state *tugv1.ProjectState) []*tugv1.Replica { return goalLayout(state).GetReplicas() }

// baseRelease and goalRelease return the release that defines a service, or zero if there is no such service.
func baseRelease(state *tugv1.ProjectState, service string) uint64 {
	return targets.Baseline(state).GetReleases()[service]
}

func goalRelease(state *tugv1.ProjectState, service string) uint64 {
	return goalLayout(state).GetReleases()[service]
}

// baseHome and goalHome return the node of the services that have no placement rule.
func baseHome(state *tugv1.ProjectState) string { return targets.Baseline(state).GetHome() }
func goalHome(state *tugv1.ProjectState) string { return goalLayout(state).GetHome() }

func pins(state *tugv1.ProjectState) []*tugv1.Pin { return goalLayout(state).GetPins() }

// targetOf returns the replica that a slot is to run now, or nil.
func targetOf(state *tugv1.ProjectState, slot *tugv1.Replica) *tugv1.Replica {
	for _, t := range state.GetTargets() {
		if sameSlot(t.Replica, slot) {
			return t.Replica
		}
	}
	return nil
}
