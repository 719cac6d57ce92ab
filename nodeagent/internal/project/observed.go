// Package project makes a node's Docker match each project's plan.
//
// Every project has a worker: one goroutine that owns what is known of it. The
// pure function diff turns the plan and that knowledge into steps, and the pure
// function report into a report. Each step runs in a goroutine of its own, so
// the worker itself never waits for Docker.
package project

import (
	"cmp"
	"maps"
	"slices"
	"time"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/nodeagent/internal/engine"
)

// observed is all that a worker knows of its project, apart from the plan.
type observed struct {
	now time.Time
	// began is when the worker did.
	began time.Time
	// confirmed means that a controller has sent the plan since the agent
	// started. Nothing is removed on the word of a saved plan alone.
	confirmed bool
	// listed is set by the first listing.
	listed bool
	// containers has an entry for each one that is planned or may exist.
	containers map[model.Key]*container
	networks   map[string]engine.Network
	// volumes says what became of those of the plan's delete_volumes that have been dealt with.
	volumes map[string]fate
	// setbacks holds the steps that failed and are still needed. A failure to
	// create or start a container is in its history instead.
	setbacks map[step]setback
	links    links
	adoption
	// litter says that containers that have gone may have left files.
	litter bool
	// pathsDeleted says that the plan's delete_paths has been done.
	pathsDeleted bool
}

// container is what a worker knows of one container.
type container struct {
	// plan is nil if the container is unwanted.
	plan *tugv1.ContainerPlan
	// id is empty if it is not thought to exist. docker is nil until it has been inspected.
	id     string
	docker *engine.Container
	// changed is the time of the last hint that docker is out of date, and
	// inspected the time just before docker was read.
	changed, inspected time.Time
	// busy is the step that is under way. A container has one at a time.
	busy    action
	history history
	// idleSince is when it was first found not running.
	idleSince time.Time
	// hostsFor is what its hosts file was last written for, and hostsErr how that went.
	hostsFor hostsInput
	hostsErr error
	// forwardsFor is the networks that its forwarding rules were last written for.
	forwardsFor string
	// discarded says that it was removed as unwanted, and its files are still known.
	// If it is wanted again it waits for that to end, so that its lasting folders are synced anew.
	discarded bool

	// died is the time of the last event of its exit. killBy, once it has been
	// told to stop, is when it must have.
	died, killBy time.Time
	// run is its start time and ready its readiness, as of the last pass.
	run     time.Time
	ready   bool
	probing bool
	// linesRead is when a probe last read its output.
	linesRead time.Time
	// silentUntil is how long reports wait for its first probe.
	silentUntil time.Time
}

// fate is what became of a volume that was to be deleted.
type fate string

const (
	deleted fate = "deleted"
	kept    fate = "kept"
)

type setback struct {
	err     error
	count   uint32
	retryAt time.Time
}

// stale reports whether the container must be inspected before anything is done to it.
func (c *container) stale() bool {
	return c.id != "" && (c.docker == nil || c.changed.After(c.inspected))
}

// finished reports whether a planned container is not to be created or started again.
func (c *container) finished() bool {
	return c.plan.GetDone() || c.history.Final != notFinal
}

// mayRun reports whether the container runs, or could without a further step.
func (c *container) mayRun() bool {
	return c.docker.Active() || c.busy == start || c.stale()
}

func (c *container) hasStarted() bool { return c.docker != nil && !c.docker.StartedAt.IsZero() }

func (c *container) isOn(network string) bool {
	if c.docker == nil {
		return false
	}
	_, on := c.docker.Endpoints[network]
	return on
}

// all returns the containers' keys in order of service and slot.
func (o *observed) all() []model.Key {
	return slices.SortedFunc(maps.Keys(o.containers), func(a, b model.Key) int {
		return cmp.Or(cmp.Compare(a.Service, b.Service), cmp.Compare(a.Slot, b.Slot), cmp.Compare(a.Hash, b.Hash))
	})
}

func (o *observed) anyContainer(match func(model.Key, *container) bool) bool {
	for key, c := range o.containers {
		if match(key, c) {
			return true
		}
	}
	return false
}

// sooner returns t if it is still to come and precedes the deadline, which may be zero.
func (o *observed) sooner(deadline, t time.Time) time.Time {
	if t.After(o.now) && (deadline.IsZero() || t.Before(deadline)) {
		return t
	}
	return deadline
}

// nextDeadline returns when the mere passing of time next changes a step or a
// report, or the zero time if it never does.
func (o *observed) nextDeadline() (next time.Time) {
	consider := func(t time.Time) { next = o.sooner(next, t) }
	consider(o.links.retryAt)
	for _, s := range o.setbacks {
		consider(s.retryAt)
	}
	for _, c := range o.containers {
		switch {
		case c.plan == nil:
		case !c.docker.Active():
			consider(c.history.retryAt())
			consider(c.idleSince.Add(dependencyWait))
		default:
			consider(c.inspectAt())
			consider(c.killBy)
			consider(c.silentUntil)
			if due, wanted := c.probeAt(); wanted {
				consider(due)
			}
			if !c.history.IllSince.IsZero() {
				consider(c.replaceAt())
			}
			if c.history.Crashes > 0 {
				consider(c.docker.StartedAt.Add(stableAfter))
			}
		}
	}
	return next
}
