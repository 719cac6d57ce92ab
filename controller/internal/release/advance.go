package release

import (
	"maps"
	"slices"

	"github.com/tugctl/tug/controller/internal/state"
	"github.com/tugctl/tug/controller/internal/transfer"
	"github.com/tugctl/tug/controller/internal/volumes"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/internal/targets"
	"github.com/tugctl/tug/placement"
)

// Advance gives their next targets to the services whose dependencies are met, once every node has prepared for the
// release and no move would cut a caller off. When all of those are ready and can be reached, it takes the targets from
// the services that have left the file. It reports whether it changed a target.
func Advance(d *state.Draft, cluster *placement.Cluster) (advanced bool) {
	if !d.Deploying() {
		return false
	}
	markReruns(d)
	active, progress := d.State.Active, Measure(d)
	var due []string
	prepared := len(active.Pending) == 0 || state.AllPrepared(active.Next) && len(progress.calls.Moves()) == 0
	if prepared && !transfer.Copying(d) {
		due = slices.DeleteFunc(slices.Clone(active.Pending), func(name string) bool { return progress.unmetDependency(name) != nil })
	}
	// Jobs that have triggers come last, so that they run as before until the release is as good as done.
	if !d.Newest().DataOnly && !progress.servicesReady() {
		due = slices.DeleteFunc(due, func(name string) bool { return model.IsTriggered(d.GoalService(name)) })
	}
	if advanceTransfer(d, due, prepared) {
		pauseTargets(d)
		return true
	}
	due = slices.DeleteFunc(due, func(name string) bool { return transfer.Holds(d, name) })
	if advanced = len(due) > 0; advanced {
		// An eviction may have taken the capacity that a roll was to have.
		placement.LimitOverlap(cluster, d.State)
		targets.Reach(d.State, due)
	}
	// A release that may yet fail for a blocked path stops nothing more that its failure would want back.
	if active.Finishing && progress.calls.AnyBlocked() && progress.unserved().Exists() {
		active.Finishing = false
	}
	if !advanced && !active.Finishing && d.Transfer() == nil && progress.allReady() && !progress.unserved().Exists() {
		active.Finishing, advanced = true, true
		inFile := func(name string) bool { return d.GoalService(name) != nil }
		removed := slices.DeleteFunc(slices.Collect(maps.Keys(d.State.Services)), inFile)
		targets.Withdraw(d.State, removed)
	}
	pauseTargets(d)
	return advanced
}

// pauseTargets pauses those of the targets that the release has not reached for which a launch could do harm:
//   - a job's, which would be recorded as done, and then not be run by the release;
//   - one with data, which might first write it on another node than the one that the release has chosen;
//   - one whose host port or data the release has given to another slot;
//   - one that would undo what a superseded release has begun, which this release may well want as it is.
//
// The last kind goes on if it has to leave a node.
func pauseTargets(d *state.Draft) {
	withPorts, withMounts := map[string][]*tugv1.Replica{}, map[string][]*tugv1.Target{}
	for _, t := range d.State.Targets {
		r := t.Replica
		if t.Release == d.State.Release && len(r.Bindings) > 0 {
			withPorts[r.Node] = append(withPorts[r.Node], r)
		}
		if t.Release == d.State.Release && d.MayTakeData(t) {
			withMounts[r.Node] = append(withMounts[r.Node], t)
		}
	}
	bySlot := map[state.SlotID][]*tugv1.Container{}
	for _, c := range d.WithoutRuns() {
		if !targets.Leaving(c) {
			bySlot[state.SlotOf(c.Replica)] = append(bySlot[state.SlotOf(c.Replica)], c)
		}
	}
	for _, t := range d.State.Targets {
		if t.Release == d.State.Release {
			continue
		}
		r, superseded, evicted := t.Replica, false, false
		for _, c := range bySlot[state.SlotOf(r)] {
			superseded = superseded || (c.Release > t.Release && state.IDOf(c.Replica) != state.IDOf(r))
			evicted = evicted || d.Vacating(c.Replica.Node)
		}
		portTaken := slices.ContainsFunc(withPorts[r.Node], func(other *tugv1.Replica) bool { return state.PortsClash(r, other) })
		dataTaken := d.MayTakeData(t) && slices.ContainsFunc(withMounts[r.Node], func(other *tugv1.Target) bool { return d.TakesData(other, t) })
		t.Paused = Anchored(&d.Project, t) || portTaken || dataTaken || (superseded && !evicted)
	}
}

// Anchored reports whether a target is to be neither launched nor moved until the release under way reaches it or ends.
func Anchored(p *state.Project, t *tugv1.Target) bool {
	return p.Deploying() && t.Release != p.State.Release &&
		(model.OnlyInDeploys(p.DefinitionOf(t)) || volumes.HasData(p, t) || p.InTransfer(t.Replica.Service))
}
