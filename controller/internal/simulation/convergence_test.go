package simulation

import (
	"fmt"
	"slices"
	"time"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

// endFaults ends every fault and drain, and checks that the cluster converges.
func (w *world) endFaults() {
	w.note("the faults end")
	w.faultsEnded, w.faultsEndedAt, w.control.electAt = true, time.Now(), time.Now()
	for _, c := range w.controllers {
		c.diesIn.Store(0)
		c.stallFor = 0
	}
	w.run(3 * lease) // A leader that has stalled or was deposed is gone by then.
	for _, m := range w.machines {
		m.endFaults()
	}
	w.await(func() string {
		for _, m := range w.machines {
			if m.rejected {
				w.reinstall(m, true)
			}
			if time.Since(m.unsteadyAt) < time.Second {
				return m.name + " is not back"
			}
		}
		return ""
	})
	w.confirm(w.leader)
	w.await(w.check.convergence.unconverged)
	w.await(w.stillBlocked)
	w.await(w.check.copies.unsettled)

	for _, m := range w.machines {
		w.setDraining(w.leader, m, false)
	}
	w.await(w.check.convergence.unconverged)
}

// stillBlocked names a path that some project's status calls blocked, or returns "".
func (w *world) stillBlocked() (problem string) {
	w.control.call(func() {
		for _, name := range projectNames {
			if view, err := w.leader.Projects.View(name); err == nil && len(view.Status.BlockedPaths) > 0 {
				problem = fmt.Sprintf("%s still has the blocked path %v", name, view.Status.BlockedPaths[0])
			}
		}
	})
	return problem
}

// removeAll checks that every project can be removed without a trace.
func (w *world) removeAll() {
	for _, name := range sorted(w.files) {
		w.remove(w.leader, name, true)
	}
	w.await(func() string {
		for _, name := range projectNames {
			if w.stored.project(name).state != nil {
				return name + " is still in etcd"
			}
		}
		return w.check.convergence.unconverged()
	})
}

// deployLast deploys a file that asks for no capacity or port that others may have taken.
func (w *world) deployLast(name string) {
	var volumes []*tugv1.VolumeStatus
	w.control.call(func() { volumes, _ = w.leader.Volumes.List(name) }) // It lists none after an error.
	for _, v := range volumes {
		if w.machine(v.Pin.Node).volumes[v.Name] == nil {
			w.removeVolume(w.leader, v, true)
		}
	}
	if name == shop && w.guestIsOnUnownedNetwork() {
		w.remove(w.leader, guest, false)
		w.await(w.check.convergence.unconverged)
	}
	file := w.generator.withEdit(w.files[name])
	file.Services = slices.DeleteFunc(file.Services, func(s *tugv1.Service) bool { return s.Name == "edge" || s.Name == "cache" })
	if db := model.Service(file, "db"); db != nil {
		db.Placement = nil
	}
	for _, s := range file.Services {
		if s.Placement != nil {
			s.Placement.Reservation = nil
		}
	}
	response := w.deploy(w.leader, file)
	if response == nil {
		w.fail(ruleConverge, "%s cannot be deployed", name)
	}
	w.await(w.check.convergence.unconverged)
	if w.stored.project(name).state.LastGood != response.Release.Number {
		w.fail(ruleConverge, "release %d of %s has not succeeded", response.Release.Number, name)
	}
}

// await runs until nothing is pending. An automatic rollback can take five minutes.
func (w *world) await(pending func() string) {
	for deadline := time.Now().Add(7 * time.Minute); pending() != ""; w.run(time.Second) {
		if time.Now().After(deadline) {
			w.fail(ruleConverge, "%s", pending())
		}
	}
}

// convergenceChecker compares what runs with what is stored, once the faults have ended.
type convergenceChecker struct {
	*cluster
	stored *storedState
}

// unconverged says how what runs differs from what is stored, or "".
func (ch *convergenceChecker) unconverged() string {
	wanted := map[containerID]bool{}
	for _, name := range projectNames {
		state := ch.stored.project(name).state
		if releaseUnderWay(state) || state.GetRemoveVolumes() {
			return name + " has a release or a removal under way"
		}
		if swaps := state.GetSwaps(); len(swaps) > 0 && ch.machine(swaps[0].Node).stateOf(swaps[0].Swap) != swapPending {
			return name + " waits for a swap that is done"
		}
		for _, r := range baseReplicas(state) {
			at := containerAt(name, r.Node, r)
			wanted[at] = true
			if lost := r.Service == "db" && ch.machine(r.Node).volumes[volumeOf(name)] == nil && ch.stored.pinned(volumeAt{volumeOf(name), r.Node}); lost {
				continue
			}
			if old := ch.queuedBehindFailure(ch.stored.project(name), r); old != nil {
				wanted[containerAt(name, old.Replica.Node, old.Replica)] = true
				continue
			}
			// A restored state's run that its node no longer has is passed over, since a newer one has run.
			// So is the run of a rollback, and a run that a move or a restore leaves to the next deploy. A job's stand-in never runs.
			c := ch.actual(at)
			skipped := c != nil && c.plan.Done &&
				(r.Service == nightly || !ch.stored.restoredAt.IsZero() || ch.stored.project(name).releases[c.plan.Release].GetRollbackTo() != 0 ||
					slices.Contains(state.OwedJobs, r.Service))
			if c == nil || (c.state != finalState(c.plan.Spec) && !skipped) {
				return fmt.Sprintf("%s does not run", at)
			}
		}
		for _, c := range state.GetContainers() {
			at := containerAt(name, c.Replica.Node, c.Replica)
			// Runs come and go. None lasts longer than this.
			wanted[at] = wanted[at] || c.Run != nil && !state.Removed && c.Since.AsTime().After(later(ch.faultsEndedAt, time.Now().Add(-2*longRun)))
			// A container serves for as long as its replacement is not ready.
			if next := goalFor(state, c); next != nil && serving(c.Phase) && c.Run == nil {
				if actual := ch.actual(containerAt(name, next.Node, next)); actual != nil && finalState(actual.plan.Spec) != ready {
					wanted[at] = true
				}
			}
			if !wanted[at] {
				return fmt.Sprintf("%s is left over in etcd", at)
			}
		}
	}
	for _, m := range ch.machines {
		for _, name := range sorted(m.projects) {
			for _, c := range m.projects[name].containers {
				if at := containerAt(name, m.name, c.plan.Key); !wanted[at] {
					return fmt.Sprintf("%s is left over", at)
				}
			}
		}
	}
	return ""
}

// queuedBehindFailure returns the ready container that serves in place of a replica that waits to roll, or nil.
// A replica may wait only while as many slots as may roll at once are stuck in mid-roll: the new container of
// each runs and will never be ready, and the old one still serves.
func (ch *convergenceChecker) queuedBehindFailure(p *storedProject, r *tugv1.Replica) *tugv1.Container {
	stuck := uint32(0)
	for _, other := range goalReplicas(p.state) {
		c := ch.actual(containerAt(p.state.Name, other.Node, other))
		neverReady := c.running() && finalState(c.plan.Spec) != ready
		if other.Service == r.Service && neverReady && ch.readyPredecessor(p.state, other) != nil {
			stuck++
		}
	}
	parallelism := max(p.goalService(p.state, r.Service).GetRollout().GetParallelism(), 1)
	if stuck < parallelism || ch.actual(containerAt(p.state.Name, r.Node, r)) != nil {
		return nil
	}
	return ch.readyPredecessor(p.state, r)
}

// readyPredecessor returns another container of a replica's slot that is in service and really ready, or nil.
func (ch *convergenceChecker) readyPredecessor(state *tugv1.ProjectState, r *tugv1.Replica) *tugv1.Container {
	for _, c := range state.Containers {
		at := containerAt(state.Name, c.Replica.Node, c.Replica)
		if !sameSlot(c.Replica, r) || at == containerAt(state.Name, r.Node, r) || c.Phase != tugv1.Phase_PHASE_RUNNING {
			continue
		}
		if actual := ch.actual(at); actual != nil && actual.state == ready {
			return c
		}
	}
	return nil
}
