package reconcile

import (
	"fmt"
	"slices"
	"time"

	"github.com/tugctl/tug/controller/internal/state"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/internal/targets"
)

// dependencyPatience is how long a slot waits for a dependency's new container to be launched, and then to be ready.
// No deadline ends a drain or a failover, and a dependency that is broken must not keep its dependents down.
const dependencyPatience = time.Minute

// awaitedDependency returns a dependency that is getting new containers of its own, as when both leave a node,
// and for which a service waits, or "". The time is when that wait ends by itself.
//
// The order of a release is not kept here: a release changes a target only once its dependencies are met.
func (p *pass) awaitedDependency(s *service) (name string, until time.Time) {
	evicted := func(c *tugv1.Container) bool { return p.d.Vacating(c.Replica.Node) }
	if model.OnlyInDeploys(s.definition) && !s.due() || (p.d.Deploying() && s.release == p.d.State.Release && !s.hasOld(evicted)) {
		return "", time.Time{}
	}
	// A service that is still serving loses nothing by waiting until its dependencies are ready.
	serving := s.hasOld(func(c *tugv1.Container) bool { return p.d.Ready(c) })
	for _, dependency := range s.definition.DependsOn {
		other, condition := p.byName[dependency.Service], dependency.Condition
		// Services of different releases might depend on each other in a circle.
		if other == nil || other.release > s.release || model.IsJob(other.definition) {
			continue
		}
		// The readiness of a container whose namespaces are shared may rest on those that share them.
		if serving && !slices.Contains(s.hosts, other) {
			condition = tugv1.Condition_CONDITION_HEALTHY
		}
		if until := p.expectedBy(other, condition); !until.IsZero() {
			return dependency.Service, until
		}
	}
	return "", time.Time{}
}

// hasOld reports whether any of a service's containers that are in service, and run no target, passes a test.
func (s *service) hasOld(test func(*tugv1.Container) bool) bool {
	return slices.ContainsFunc(s.slots, func(slot *slot) bool {
		return slices.ContainsFunc(slot.old, func(c *tugv1.Container) bool { return !targets.Leaving(c) && test(c) })
	})
}

// expectedBy returns until when it is worth waiting for the first of a service's targets to meet
// a condition. It is the zero time if one does already, or if none is on its way there.
func (p *pass) expectedBy(s *service, condition tugv1.Condition) (until time.Time) {
	for _, slot := range s.slots {
		var since time.Time
		switch c, node := slot.current, slot.target.Replica.Node; {
		case slot.target.Paused, slot.stopped(), !p.d.World.Online(node):
		case !slot.launched():
			if slot.active() || p.d.Preparation(node).GetProblem() == "" {
				since = slot.target.ChangedAt.AsTime()
			}
		case p.d.Meets(c, condition):
			return time.Time{}
		case c.Phase == tugv1.Phase_PHASE_STARTING && p.d.Status(c).GetState() != tugv1.ContainerState_CONTAINER_STATE_FAILED:
			since = c.Since.AsTime()
		}
		if deadline := since.Add(dependencyPatience); deadline.After(p.d.World.Now) && deadline.After(until) {
			until = deadline
		}
	}
	return until
}

// waitsForPort reports whether a slot lets the container that has its host port serve until that container has been
// replaced on another node. Of two slots that trade nodes, one has to stop first. Nor does a slot wait for
// another service that has dependencies, which may be waiting for this one.
func (p *pass) waitsForPort(s *slot) bool {
	holder := p.portHolder(s)
	if holder == nil || (holder.service != s.service && len(holder.service.definition.DependsOn) > 0) {
		return false
	}
	return p.portHolder(holder) == nil
}

// portHolder returns another slot that is moving to another node, and whose old container has a slot's host port, or nil.
func (p *pass) portHolder(s *slot) *slot {
	r := s.target.Replica
	if len(r.Bindings) == 0 {
		return nil
	}
	for _, other := range p.slots {
		if other == s || other.target == nil || other.target.Paused || other.target.Replica.Node == r.Node {
			continue
		}
		for _, c := range other.old {
			if !targets.Leaving(c) && state.PortsClash(r, c.Replica) {
				return other
			}
		}
	}
	return nil
}

// freePorts stops the old containers of other slots that have the host port of one that has just been launched.
// The agent starts the new container once they have stopped.
func (p *pass) freePorts(c *tugv1.Container) {
	if len(c.Replica.Bindings) == 0 {
		return
	}
	for _, s := range p.slots {
		for _, old := range s.old {
			if s.current != c && state.PortsClash(c.Replica, old.Replica) {
				p.d.SetPhase(old, tugv1.Phase_PHASE_STOPPING)
			}
		}
	}
}

// formerWriters returns the containers of other services whose data a target takes, and that have yet to go or end:
// old ones, the run of a job, and a job that a failed release has left running.
func (p *pass) formerWriters(t *tugv1.Target) (old, jobs []*tugv1.Container) {
	if !p.d.MayTakeData(t) {
		return nil, nil
	}
	for _, s := range p.slots {
		for _, c := range s.old {
			if c.Phase != tugv1.Phase_PHASE_DONE && p.d.TakesData(t, c) {
				old = append(old, c)
			}
		}
		if s.run != nil && p.d.TakesData(t, s.run) {
			jobs = append(jobs, s.run)
		}
		if c := s.current; c != nil && c.Phase == tugv1.Phase_PHASE_STARTING && model.IsJob(s.service.definition) {
			if p.d.Status(c).GetState() != tugv1.ContainerState_CONTAINER_STATE_FAILED && p.d.TakesData(t, c) {
				jobs = append(jobs, c)
			}
		}
	}
	return old, jobs
}

// freeData stops the old writers of a target's data, and reports whether no former writer is left. The launch must wait
// for that, since an agent knows which volumes a stopping container has, but not which of the project's folders.
func (p *pass) freeData(t *tugv1.Target) bool {
	old, jobs := p.formerWriters(t)
	for _, c := range old {
		p.d.SetPhase(c, tugv1.Phase_PHASE_STOPPING)
	}
	return len(old)+len(jobs) == 0
}

// Waits says, for each slot that has a reason of this package's own, why its container has not been launched.
func Waits(d *state.Draft) map[state.SlotID]string {
	p, waits := newPass(d, d.State.Targets), map[state.SlotID]string{}
	for _, service := range p.services {
		dependency, _ := p.awaitedDependency(service)
		for _, s := range service.slots {
			var writers []*tugv1.Container
			if !s.launched() {
				writers = slices.Concat(p.formerWriters(s.target))
			}
			id := state.SlotOf(s.target.Replica)
			switch run, _ := s.awaitedRun(); {
			case run != nil && d.World.Online(run.Replica.Node):
				waits[id] = "waits for its run on " + run.Replica.Node + " to end"
			case run != nil:
				waits[id] = fmt.Sprintf("it may still be running on %[1]s, which is offline, and must not run twice; "+
					"bring that node back, or run `tugctl node rm %[1]s` once it is surely off", run.Replica.Node)
			case dependency != "":
				waits[id] = "waits for " + dependency + " to be ready"
			case !s.launched() && p.awaitedHook(s) != "":
				waits[id] = "waits for " + p.awaitedHook(s) + " to finish"
			case !s.launched() && len(p.inHooksWay(s)) > 0:
				waits[id] = "waits for " + model.SlotOwner(service.definition) + " to stop"
			case len(writers) > 0:
				waits[id] = "waits for " + writers[0].Replica.Service + " to stop writing to its data"
			case d.AwaitedNetwork(s.target.Replica) != "":
				waits[id] = "waits for the network " + d.AwaitedNetwork(s.target.Replica) + " to reach " + s.target.Replica.Node
			}
		}
	}
	return waits
}
