package reconcile

import (
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/tugctl/tug/controller/internal/calls"
	"github.com/tugctl/tug/controller/internal/state"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/internal/targets"
)

// slot is one slot's target and containers.
type slot struct {
	d     *state.Draft
	calls *calls.Graph
	// target and service are nil if the slot is to have no container.
	target  *tugv1.Target
	service *service
	// current is the container that runs an active target, in any phase, or nil.
	current *tugv1.Container
	// old are all the other containers, the oldest first.
	old []*tugv1.Container
	// run is the run of a job that has triggers, or nil. It is not among the old ones, so nothing replaces it.
	run *tugv1.Container
}

// active reports whether the slot has a target for which a container may be launched.
func (s *slot) active() bool {
	return s.target != nil && !s.target.Paused && state.Prepared(s.target.Replica) && !s.d.Sealed(s.target.Replica) && !s.stopped()
}

func (s *slot) add(c *tugv1.Container) {
	switch {
	case state.IsRun(c) && s.triggered():
		s.run = c
	case s.active() && state.IDOf(c.Replica) == state.IDOf(s.target.Replica):
		s.current = c
	default:
		s.old = append(s.old, c)
	}
}

// launched reports whether the target's container is in its node's plan.
func (s *slot) launched() bool {
	return s.current != nil && s.current.Phase != tugv1.Phase_PHASE_STOPPING
}

func (s *slot) strategy() strategy {
	chosen := strategy{d: s.d, target: s.target, service: s.service}
	if s.launched() {
		chosen.launched = s.current
	}
	return chosen
}

func (s *slot) plan() plan { return s.strategy().plan(s.old) }

// replaced returns the old container in service that a record names, or nil.
func (s *slot) replaced(r *tugv1.Replacement) *tugv1.Container {
	for _, c := range s.old {
		if c.Replica.Node == r.Node && c.Replica.ConfigHash == r.ConfigHash && !targets.Leaving(c) {
			return c
		}
	}
	return nil
}

// overlapping reports whether the target's container is starting beside an old one that serves.
func (s *slot) overlapping() bool {
	return slices.ContainsFunc(s.current.Replaces, func(r *tugv1.Replacement) bool {
		old := s.replaced(r)
		return r.Order == startFirst && old != nil && !s.d.World.Lost(old.Replica.Node)
	})
}

// handOver takes out of service each container whose replacement has come far enough. One that is no
// longer the target only completes a takeover, since two containers must not keep one address.
func (s *slot) handOver() {
	if s.launched() {
		s.keepCurrent()
		if len(s.old) > 0 {
			s.record(s.plan())
		}
		s.handOverTo(s.current)
	}
	for _, c := range slices.Backward(s.old) {
		if !targets.Leaving(c) {
			s.handOverTo(c)
		}
	}
}

func (s *slot) handOverTo(c *tugv1.Container) {
	for _, r := range c.Replaces {
		// A report from before its node fell silent says nothing about now.
		heard := s.d.World.Heard(c.Replica.Node) || c.Phase == tugv1.Phase_PHASE_DONE
		switch old := s.replaced(r); {
		case old == nil:
		case r.Order == stopFirst:
			s.stop(old, startsBeside(c))
		case r.Order == takeOver && heard && s.d.Meets(c, tugv1.Condition_CONDITION_UNSPECIFIED):
			s.d.SetPhase(old, tugv1.Phase_PHASE_STOPPING)
		case r.Order == startFirst && heard && s.d.Healthy(c) && c == s.current && !s.hasGuests(old):
			if !s.calls.Move(old, c.Replica).Exists() {
				s.drain(old)
			}
		}
	}
}

// cutsOff reports whether the target's node is not known to reach, or be reached by, all that an old container's node is.
func (s *slot) cutsOff() bool {
	world, to := s.d.World, s.target.Replica.Node
	return slices.ContainsFunc(s.old, func(old *tugv1.Container) bool {
		// Nothing is known of a node that is offline, and it would start nothing.
		serves := old.Phase == tugv1.Phase_PHASE_RUNNING && old.Replica.Node != to && !world.Lost(old.Replica.Node)
		return serves && !world.Online(to) || s.calls.Move(old, s.target.Replica).Exists()
	})
}

// hasGuests reports whether an old container that is left for another node still lends its namespaces to one that serves.
func (s *slot) hasGuests(old *tugv1.Container) bool {
	node := old.Replica.Node
	return node != s.target.Replica.Node && slices.ContainsFunc(s.service.guests, func(guest *service) bool {
		return guest.hasOld(func(c *tugv1.Container) bool { return c.Replica.Node == node && c.Phase == tugv1.Phase_PHASE_RUNNING })
	})
}

// startsBeside reports whether some old container serves until c is ready.
func startsBeside(c *tugv1.Container) bool {
	return slices.ContainsFunc(c.Replaces, func(r *tugv1.Replacement) bool { return r.Order == startFirst })
}

// keepCurrent makes a container that exists run the target: it may have been on its way out, or be of another release.
func (s *slot) keepCurrent() {
	c, r := s.current, s.target.Replica
	if c.Phase == tugv1.Phase_PHASE_DRAINING {
		s.d.SetPhase(c, tugv1.Phase_PHASE_RUNNING)
	}
	if model.OnlyInDeploys(s.service.definition) && s.d.SkipsJobs() {
		if !state.IsRunning(s.d.Status(c)) {
			s.d.SetPhase(c, tugv1.Phase_PHASE_DONE)
		}
	} else if s.target.Release > c.Release && s.d.Deploying() && !s.d.Healthy(c) {
		c.Attempt = s.d.State.Attempt // A new release gives it a fresh start.
	}
	s.target.Due = s.target.Due && c.Phase != tugv1.Phase_PHASE_DONE
	c.Release = s.target.Release
	c.Replica.ImageDigest, c.Replica.Reserved, c.Replica.Overlaps = r.ImageDigest, r.Reserved, r.Overlaps
}

// record writes down how the target's container replaces those that it has not met before.
func (s *slot) record(plan plan) {
	for _, old := range s.old {
		known := slices.ContainsFunc(s.current.Replaces, func(r *tugv1.Replacement) bool { return s.replaced(r) == old })
		if !known && !targets.Leaving(old) {
			r := &tugv1.Replacement{Node: old.Replica.Node, ConfigHash: old.Replica.ConfigHash, Order: plan.orderFor(old)}
			s.current.Replaces = append(s.current.Replaces, r)
		}
	}
}

// forgetReplaced drops the records that have been carried out, and those that name the target's container.
func (s *slot) forgetReplaced() {
	for _, c := range append(s.old, s.current) {
		if c != nil {
			c.Replaces = slices.DeleteFunc(c.Replaces, func(r *tugv1.Replacement) bool { return targets.Leaving(c) || s.replaced(r) == nil })
		}
	}
}

// launch puts the target's container in its node's plan, and reports whether it did. It does not while an old one is in the way.
func (s *slot) launch(plan plan) bool {
	if s.current == nil && slices.ContainsFunc(plan.takeOver, s.awaitsReport) {
		return false
	}
	c := s.current
	if c == nil {
		c = &tugv1.Container{Replica: proto.CloneOf(s.target.Replica), Alternate: plan.alternate}
	}
	finished := slices.ContainsFunc(s.old, s.finishedElsewhere)
	s.stopFirst(plan)
	inTheWay := func(old *tugv1.Container) bool { return s.inTheWay(old, c) }
	if (!finished && slices.ContainsFunc(s.old, inTheWay)) || (plan.startFirst != nil && state.Collide(plan.startFirst, c)) {
		return false
	}
	if s.current == nil {
		s.current, s.d.State.Containers = c, append(s.d.State.Containers, c)
	}
	c.Release, c.Attempt, c.Replaces = s.target.Release, s.d.State.Attempt, nil
	s.d.SetPhase(c, tugv1.Phase_PHASE_STARTING)
	s.record(plan)
	if finished || s.skipsJob() {
		s.d.SetPhase(c, tugv1.Phase_PHASE_DONE)
	}
	if adoption := s.d.State.Adoption; adoption != nil {
		adoption.Begun = true
	}
	return true
}

// awaitsReport reports whether an old container may have become ready unheard. It could then overlap with
// its replacement, so its node's report is worth the wait.
func (s *slot) awaitsReport(old *tugv1.Container) bool {
	node := old.Replica.Node
	return old.Phase == tugv1.Phase_PHASE_STARTING && s.d.World.Online(node) && !s.d.World.Heard(node)
}

// inTheWay reports whether a container on its way out must have gone before c is launched.
// On one node the agent orders a stop and a start, and creates the new container first.
func (s *slot) inTheWay(old, c *tugv1.Container) bool {
	if old.Phase == tugv1.Phase_PHASE_DRAINING {
		return state.Collide(old, c) || !s.strategy().rolls()
	}
	return old.Replica.Node != c.Replica.Node && s.d.Lingers(old) && (old.Alternate == c.Alternate || !s.service.mayOverlap())
}

func (s *slot) stopFirst(plan plan) {
	for _, old := range s.old {
		if !targets.Leaving(old) && plan.orderFor(old) == stopFirst {
			s.stop(old, plan.startFirst != nil)
		}
	}
}

// stop takes out a container that is not to overlap with its replacement. It
// drains only if another container serves meanwhile, or its service rolls.
func (s *slot) stop(old *tugv1.Container, anotherServes bool) {
	if anotherServes || s.service.rolling() {
		s.retire(old)
	} else {
		s.d.SetPhase(old, tugv1.Phase_PHASE_STOPPING)
	}
}

// stopSealed takes out the containers whose data is being switched to another copy. The record of a finished run
// stays, unless it is on a node that the data is not going to after all.
func (s *slot) stopSealed() {
	for _, c := range s.old {
		undone := s.d.Transfer().GetPhase() == tugv1.TransferPhase_TRANSFER_PHASE_UNDOING && c.Release == s.d.State.Release
		if s.d.Sealed(c.Replica) && !targets.Leaving(c) && (c.Phase != tugv1.Phase_PHASE_DONE || undone) {
			s.stop(c, false)
		}
	}
}

func (s *slot) retireAll() {
	for _, c := range s.old {
		s.retire(c)
	}
}

// retire takes a container out of service. One that has routes or rolls drains first.
func (s *slot) retire(c *tugv1.Container) {
	was, now := s.d.DefinitionOf(c), s.d.GoalService(c.Replica.Service)
	if !s.d.State.Removed && (len(was.Routes) > 0 || was.Rollout.GetRolling() || now.GetRollout().GetRolling()) {
		s.drain(c)
	} else {
		s.d.SetPhase(c, tugv1.Phase_PHASE_STOPPING)
	}
}

// drain gives a container's callers time to leave, if it can have any.
func (s *slot) drain(c *tugv1.Container) {
	hadCallers := c.Phase == tugv1.Phase_PHASE_RUNNING || c.Phase == tugv1.Phase_PHASE_DRAINING
	if hadCallers && !s.d.World.Lost(c.Replica.Node) {
		s.d.SetPhase(c, tugv1.Phase_PHASE_DRAINING)
	} else {
		s.d.SetPhase(c, tugv1.Phase_PHASE_STOPPING)
	}
}
