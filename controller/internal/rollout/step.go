package rollout

import (
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// Step does all that can be done now. It returns when to step again even if no
// node reports, or the zero time.
func (d *Draft) Step() (again time.Time) {
	d.forgetRemovedNodes()
	d.absorb()
	if failure := d.discardedVolume(); failure != nil {
		d.fail(failure)
	}
	d.converge()
	again = d.drain()
	if d.Deploying() {
		again = earliest(again, d.judge())
	}
	d.State.Containers = slices.DeleteFunc(d.State.Containers, d.gone)
	d.advanceDeletions()
	if d.State.Removed {
		d.advanceRemoval()
	}
	return again
}

// earliest ignores zero times.
func earliest(a, b time.Time) time.Time {
	if a.IsZero() || (!b.IsZero() && b.Before(a)) {
		return b
	}
	return a
}

// absorb records what the reports have made certain.
func (d *Draft) absorb() {
	for _, c := range d.State.Containers {
		status := d.status(c)
		started := status.GetStartedAt() != nil || status.GetState() == tugv1.ContainerState_CONTAINER_STATE_DONE
		// An old report on a stopped container must not bring back data that an operator has given up.
		if started && (c.Phase != tugv1.Phase_PHASE_STOPPING || d.world.Heard(c.Replica.Node)) {
			d.markPinsUsed(c)
			d.recordPaths(c)
		}
		switch state := status.GetState(); {
		case leaving(c):
		case state == tugv1.ContainerState_CONTAINER_STATE_DONE:
			d.enter(c, tugv1.Phase_PHASE_DONE)
		case state == tugv1.ContainerState_CONTAINER_STATE_READY && c.Phase == tugv1.Phase_PHASE_STARTING:
			d.enter(c, tugv1.Phase_PHASE_RUNNING)
		}
	}

	d.takeImages()
	if d.Deploying() {
		d.markReruns(d.changedServices())
	}
}

// preparation returns the outcome of a node's current preparation, or nil.
func (d *Draft) preparation(node string) *tugv1.Prepared {
	if outcome := d.Reports[node].GetPrepared(); outcome.GetAttempt() == d.State.Attempt {
		return outcome
	}
	return nil
}

func (d *Draft) enter(c *tugv1.Container, phase tugv1.Phase) {
	if c.Phase != phase {
		c.Phase, c.Since, c.SwitchedAt = phase, timestamppb.New(d.world.Now), nil
	}
}

// gone reports whether a stopped container's node has confirmed its removal, or has been removed itself.
func (d *Draft) gone(c *tugv1.Container) bool {
	node := c.Replica.Node
	return c.Phase == tugv1.Phase_PHASE_STOPPING && (d.world.Node(node) == nil || d.world.Heard(node) && d.statuses[placeOf(c.Replica)] == nil)
}

// lingers reports whether a container on its way out is worth waiting for. One
// on an offline node is not: that node removes it when it returns.
func (d *Draft) lingers(c *tugv1.Container) bool {
	return leaving(c) && !d.gone(c) && d.world.online(c.Replica.Node)
}
