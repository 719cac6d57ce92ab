package reconcile

import (
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/tugctl/tug/controller/internal/state"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/internal/targets"
)

// LaunchRun puts a run of a job in its node's plan, in the place that a stand-in holds. serial is unique to the run, and
// makes it another container than any before it.
func LaunchRun(d *state.Draft, standIn *tugv1.Container, order *tugv1.RunOrder, serial uint64) *tugv1.Container {
	c := &tugv1.Container{
		Replica: proto.CloneOf(standIn.Replica), Release: standIn.Release, Alternate: standIn.Alternate,
		Attempt: d.State.Attempt, Run: order,
	}
	c.Replica.Rerun = serial
	c.Replica.ConfigHash = d.World.Hash(d.DefinitionOf(c).Container, c.Replica)
	d.SetPhase(c, tugv1.Phase_PHASE_STARTING)
	d.State.Containers = slices.Insert(d.State.Containers, slices.Index(d.State.Containers, standIn)+1, c)
	if adoption := d.State.Adoption; adoption != nil {
		adoption.Begun = true
	}
	return c
}

// StopRun takes a run out of its node's plan, for good.
func StopRun(d *state.Draft, c *tugv1.Container) { d.SetPhase(c, tugv1.Phase_PHASE_STOPPING) }

// triggered reports whether the slot's target is a job that has triggers, and so gets only a stand-in.
func (s *slot) triggered() bool { return s.target != nil && model.IsTriggered(s.service.definition) }

// stopSealedRun stops a run whose data is switched to another copy. A transfer waits for a run unless its node is lost.
func (s *slot) stopSealedRun() {
	if s.run != nil && s.d.Sealed(s.run.Replica) && !targets.Leaving(s.run) {
		StopRun(s.d, s.run)
	}
}
