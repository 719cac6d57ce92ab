package reconcile

import (
	"slices"

	"github.com/tugctl/tug/controller/internal/state"
	"github.com/tugctl/tug/controller/internal/volumes"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/internal/targets"
)

// A pre_start hook is a job for which its service waits, so a release orders the two as it does any dependency.
// This file has the rest: the order outside a release, and keeping a hook apart from its service's old containers.

// awaitedHook returns a hook that must finish before a slot gets a new container, or "".
func (p *pass) awaitedHook(s *slot) string {
	r := s.target.Replica
	for _, dependency := range s.service.definition.DependsOn {
		if other := p.byName[dependency.Service]; other != nil && other.due() {
			return dependency.Service
		}
		hook := p.bySlot[state.SlotID{Service: dependency.Service, Number: r.Slot}]
		if hook == nil || hook.target == nil || hook.target.Release != s.target.Release {
			continue
		}
		if model.IsReplicaHook(hook.service.definition) && hook.current.GetPhase() != tugv1.Phase_PHASE_DONE {
			return dependency.Service
		}
	}
	if s.skipsJob() {
		return ""
	}
	for _, other := range p.slots {
		for _, c := range other.old {
			if other != s && p.isUnfinishedHook(c) && p.mustFollow(s, c) {
				return c.Replica.Service
			}
		}
	}
	return ""
}

// due reports whether a service is a hook that has waited for a start, and has yet to finish.
func (s *service) due() bool {
	hook := s.slots[0]
	return hook.target.Due && hook.current.GetPhase() != tugv1.Phase_PHASE_DONE
}

// isUnfinishedHook reports whether a container is a hook's that runs, or is about to.
func (p *pass) isUnfinishedHook(c *tugv1.Container) bool {
	ended := c.Phase == tugv1.Phase_PHASE_DONE || p.d.Gone(c) || p.d.Status(c).GetState() == tugv1.ContainerState_CONTAINER_STATE_FAILED
	return model.IsHook(p.d.DefinitionOf(c)) && !ended && p.d.World.Online(c.Replica.Node)
}

// mustFollow reports whether a slot's new container may not run beside a hook that a failed or superseded release has left.
func (p *pass) mustFollow(s *slot, run *tugv1.Container) bool {
	hook, def := p.d.DefinitionOf(run), s.service.definition
	switch {
	case model.SlotOwner(hook) != model.SlotOwner(def):
		return false
	case model.IsHook(def) && !model.IsReplicaHook(hook):
		return true
	case model.IsHook(def):
		return run.Replica.Node == s.target.Replica.Node && run.Replica.Slot == s.target.Replica.Slot
	}
	return Excludes(&p.d.Project, run, s.target)
}

// Excludes reports whether a hook and a replica of its service share data to which only one may write at a time.
func Excludes(p *state.Project, hook, replica state.Defined) bool {
	def, at, r := p.DefinitionOf(hook), hook.GetReplica(), replica.GetReplica()
	if def.GetPreStart().GetService() != r.Service || at.Node != r.Node || model.IsReplicaHook(def) && at.Slot != r.Slot {
		return false
	}
	rolls := model.Service(p.Definitions[hook.GetRelease()], r.Service).GetRollout().GetRolling()
	return !rolls && volumes.HasData(p, replica)
}

// inHooksWay returns the containers that must have gone before a slot's hook runs.
func (p *pass) inHooksWay(s *slot) []*tugv1.Container {
	if !model.IsHook(s.service.definition) || s.skipsJob() || slices.ContainsFunc(s.old, s.finishedElsewhere) {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(p.d.State.Containers), func(c *tugv1.Container) bool {
		return c.Phase == tugv1.Phase_PHASE_DONE || p.d.Gone(c) || !Excludes(&p.d.Project, s.target, c)
	})
}

// makeWayForHook stops those containers, and reports whether none is left. They stay down, since a release
// pauses the targets with data that it has not reached.
func (p *pass) makeWayForHook(s *slot) bool {
	inTheWay := p.inHooksWay(s)
	for _, c := range inTheWay {
		// As anywhere, a run of a job is left to end.
		if !p.d.JobRuns(c) {
			p.d.SetPhase(c, tugv1.Phase_PHASE_STOPPING)
		}
	}
	return len(inTheWay) == 0
}

// stopLateHooks stops the hooks that no target wants, once they have outlasted the timeout of their release.
func (p *pass) stopLateHooks(s *slot) {
	for _, c := range s.old {
		if targets.Leaving(c) || !p.isUnfinishedHook(c) || s.target != nil && state.IDOf(s.target.Replica) == state.IDOf(c.Replica) {
			continue
		}
		if deadline := p.d.Releases[c.Release].GetDeadline().AsTime(); p.d.World.Now.Before(deadline) {
			p.again = state.Earliest(p.again, deadline)
		} else {
			p.d.SetPhase(c, tugv1.Phase_PHASE_STOPPING)
		}
	}
}

// runsOldHook reports whether a slot has a hook that is not to be cut short, though its release has ended.
func (s *slot) runsOldHook() bool {
	return !s.d.State.Removed && slices.ContainsFunc(s.old, func(c *tugv1.Container) bool {
		def := s.d.DefinitionOf(c)
		return model.IsHook(def) && !model.IsReplicaHook(def) && !targets.Leaving(c) && s.d.JobRuns(c)
	})
}
