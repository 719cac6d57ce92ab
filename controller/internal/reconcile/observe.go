package reconcile

import (
	"slices"

	"github.com/tugctl/tug/controller/internal/state"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/internal/targets"
)

// Observe records in the containers' phases what the reports have made certain.
func Observe(d *state.Draft) {
	for _, c := range d.State.Containers {
		switch reported := d.Status(c).GetState(); {
		case targets.Leaving(c), state.IsRun(c):
		case reported == tugv1.ContainerState_CONTAINER_STATE_DONE:
			d.SetPhase(c, tugv1.Phase_PHASE_DONE)
		case reported == tugv1.ContainerState_CONTAINER_STATE_READY && c.Phase == tugv1.Phase_PHASE_STARTING && !takenOver(d, c):
			d.SetPhase(c, tugv1.Phase_PHASE_RUNNING)
		}
	}
}

// takenOver reports whether a container will be stopped, with no drain, as soon as its replacement has started.
// If it has had no callers so far, it is to get none.
func takenOver(d *state.Draft, c *tugv1.Container) bool {
	takesOver := func(r *tugv1.Replacement) bool {
		return r.Order == takeOver && r.Node == c.Replica.Node && r.ConfigHash == c.Replica.ConfigHash
	}
	return slices.ContainsFunc(d.State.Containers, func(next *tugv1.Container) bool {
		return slices.ContainsFunc(next.Replaces, takesOver) && state.SlotOf(next.Replica) == state.SlotOf(c.Replica) &&
			!targets.Leaving(next) && d.World.Online(next.Replica.Node)
	})
}

// Forget drops the containers that are known to be gone.
func Forget(d *state.Draft, gone func(*tugv1.Container) bool) {
	d.State.Containers = slices.DeleteFunc(d.State.Containers, gone)
}

// ForgetGone drops the containers that their nodes have removed. It reports whether a target
// still names one of them, whose slot may then be able to launch another, or one was a job's run, for which
// a transfer may be waiting.
func ForgetGone(d *state.Draft) (wanted bool) {
	var gone []state.ContainerID
	Forget(d, func(c *tugv1.Container) bool {
		isGone := d.Gone(c)
		if isGone {
			gone, wanted = append(gone, state.IDOf(c.Replica)), wanted || state.IsRun(c)
		}
		return isGone
	})
	named := func(t *tugv1.Target) bool { return slices.Contains(gone, state.IDOf(t.Replica)) }
	return wanted || len(gone) > 0 && slices.ContainsFunc(d.State.Targets, named)
}

// ForgetRemovedNodes drops the containers that no report will ever speak of again. A finished one stays as the
// record of its run, until its slot has moved. So does a job that has not succeeded, until a deploy repeats it.
func ForgetRemovedNodes(d *state.Draft) {
	Forget(d, func(c *tugv1.Container) bool {
		if d.World.Node(c.Replica.Node) != nil || c.Phase == tugv1.Phase_PHASE_DONE {
			return false
		}
		return d.Deploying() || targets.Leaving(c) || state.IsRun(c) || !model.OnlyInDeploys(d.DefinitionOf(c))
	})
}

// Discard stops containers whatever their targets say. A slot that still has its target gets a new one.
func Discard(d *state.Draft, containers []*tugv1.Container) {
	for _, c := range containers {
		d.SetPhase(c, tugv1.Phase_PHASE_STOPPING)
	}
	d.State.Attempt++
}
