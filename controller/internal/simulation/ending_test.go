package simulation

import (
	"fmt"
	"slices"
	"time"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

// end stops the faults, and sees that the cluster comes to rest, takes a deploy, and can be emptied.
func (w *world) end() {
	w.note("the faults end")
	w.healed, w.electAt = true, time.Now()
	for _, c := range w.controllers {
		c.diesIn, c.stallFor = 0, 0
	}
	w.run(3 * lease) // A leader that has stalled or was deposed is gone by then.
	for _, m := range w.machines {
		for _, until := range []*time.Time{&m.cutUntil, &m.downUntil, &m.frozenUntil, &m.slowUntil, &m.noRegistryUntil} {
			if until.After(time.Now()) {
				*until = time.Now()
			}
		}
	}
	w.await(func() string {
		for _, m := range w.machines {
			if m.outcast {
				w.reinstall(m, true)
			}
			if time.Since(m.unsteadyAt) < time.Second {
				return m.name + " is not back"
			}
		}
		return ""
	})
	w.confirm(w.leader)
	w.await(w.unrest)

	for _, m := range w.machines {
		w.setDraining(w.leader, m, false)
	}
	w.await(w.unrest)
	for _, name := range projectNames {
		w.deployLast(name)
	}
	for _, name := range projectNames {
		w.remove(w.leader, name, true)
	}
	w.await(func() string {
		for _, name := range projectNames {
			if w.project(name).state != nil {
				return name + " is still in etcd"
			}
		}
		return w.unrest()
	})
}

// deployLast deploys a file that asks for no room that others may have taken.
func (w *world) deployLast(name string) {
	var volumes []*tugv1.VolumeStatus
	w.call(func() { volumes, _ = w.leader.Volumes(name) }) // It lists none after an error.
	for _, v := range volumes {
		if w.machine(v.Pin.Node).volumes[v.Name] == nil {
			w.removeVolume(w.leader, v, true)
		}
	}
	file := w.edited(w.files[name])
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
	w.await(w.unrest)
	if w.project(name).state.LastGood != response.Release.Number {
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

// unrest says how what runs differs from what is stored, or "".
func (w *world) unrest() string {
	wanted := map[place]bool{}
	for _, name := range projectNames {
		state := w.project(name).state
		if state.GetWanted() != nil || state.GetRemoveVolumes() {
			return name + " has a release or a removal under way"
		}
		for _, r := range state.GetSettled().GetReplicas() {
			at := placeOf(name, r.Node, r)
			wanted[at] = true
			if lost := r.Service == "db" && w.machine(r.Node).volumes[volumeOf(name)] == nil && w.pinned(volumeAt{volumeOf(name), r.Node}); lost {
				continue
			}
			if old := w.queuedBehindFailure(state, r); old != nil {
				wanted[placeOf(name, old.Replica.Node, old.Replica)] = true
				continue
			}
			// A restored state's run that its node no longer has is passed over, since a newer one has had its turn.
			if c := w.actual(at); c == nil || (c.state != natureOf(c.plan.Spec.Image) && !(c.plan.Done && !w.restoredAt.IsZero())) {
				return fmt.Sprintf("%s does not run", at)
			}
		}
		for _, c := range state.GetContainers() {
			at := placeOf(name, c.Replica.Node, c.Replica)
			// A container serves for as long as its replacement is not ready.
			if next := successor(state, c); next != nil && serving(c.Phase) {
				if actual := w.actual(placeOf(name, next.Node, next)); actual != nil && natureOf(actual.plan.Spec.Image) != ready {
					wanted[at] = true
				}
			}
			if !wanted[at] {
				return fmt.Sprintf("%s is left over in etcd", at)
			}
		}
	}
	for _, m := range w.machines {
		for _, name := range sorted(m.shares) {
			for _, c := range m.shares[name].containers {
				if at := placeOf(name, m.name, c.plan.Key); !wanted[at] {
					return fmt.Sprintf("%s is left over", at)
				}
			}
		}
	}
	return ""
}

// queuedBehindFailure returns the container that serves in a replica's stead, because the roll
// has stopped at an earlier replica that never gets ready. Otherwise it returns nil.
func (w *world) queuedBehindFailure(state *tugv1.ProjectState, r *tugv1.Replica) *tugv1.Container {
	stopped := slices.ContainsFunc(state.Settled.Replicas, func(other *tugv1.Replica) bool {
		c := w.actual(placeOf(state.Name, other.Node, other))
		return other.Service == r.Service && c.running() && natureOf(c.plan.Spec.Image) != ready
	})
	i := slices.IndexFunc(state.Containers, func(c *tugv1.Container) bool {
		return successor(state, c) == r && c.Phase == tugv1.Phase_PHASE_RUNNING
	})
	if !stopped || i < 0 || w.actual(placeOf(state.Name, r.Node, r)) != nil {
		return nil
	}
	return state.Containers[i]
}
