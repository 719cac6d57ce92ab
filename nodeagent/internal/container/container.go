// Package container follows one container's life and health: what Docker last showed of it, its exits
// and restarts, its health check, and whether it is ready or must be replaced.
//
// It knows of no other container, and calls neither Docker nor the network. Its caller tells it what has
// happened, and when.
package container

import (
	"log/slog"
	"syscall"
	"time"

	docker "github.com/docker/docker/api/types/container"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/nodeagent/internal/engine"
)

// killLag is added to a grace period. A container that outlasts both was only sent a signal.
const killLag = time.Second

// Action is something that the agent does to a container, in the words of a message.
type Action string

// A container undergoes one action at a time.
const (
	Idle         Action = ""
	Inspect      Action = "inspect"
	Create       Action = "create"
	Start        Action = "start"
	PostStart    Action = "run post_start in"
	ForwardPorts Action = "forward the ports of"
	Stop         Action = "stop"
	Remove       Action = "remove"
)

// Container is what the agent knows of one container. It is not safe for concurrent use.
type Container struct {
	Key model.Key
	// Plan is nil if the container is unwanted.
	Plan *tugv1.ContainerPlan
	// ID is empty if the container is not thought to exist. Docker is nil until it has been inspected.
	ID     string
	Docker *engine.Container
	// Changed is the time of the last hint that Docker is out of date, and
	// Inspected the time just before Docker was read.
	Changed, Inspected time.Time
	// Busy is the action that is under way.
	Busy    Action
	History History
	// IdleSince is when the container was first found not running.
	IdleSince time.Time
	// WasReady is its readiness at the last Review.
	WasReady bool

	// died is the time of the last event of its exit. killBy, once it has been told to stop, is when it must have.
	died, killBy time.Time
	// unconfirmed is that of the last Inspection.
	unconfirmed bool
	probes      probeState
}

// Assign gives the container its part of a new plan, or nil. It reports whether that begins a new attempt.
func (c *Container) Assign(plan *tugv1.ContainerPlan, now time.Time) (newAttempt bool) {
	newAttempt = plan != nil && (c.Plan == nil || c.History.Attempt != plan.GetAttempt())
	if newAttempt {
		c.History.beginAttempt(plan.GetAttempt(), now)
		c.IdleSince = time.Time{}
	}
	c.Plan = plan
	return newAttempt
}

// Notice takes in a hint that the container has changed, and notes an event that
// foretells its end. Other signals, such as one to reload, foretell nothing.
func (c *Container) Notice(change engine.Change) {
	if c.ID == "" {
		c.ID = change.ID
	}
	if c.ID != change.ID {
		return
	}
	if change.At.After(c.Changed) {
		c.Changed = change.At
	}
	switch {
	case c.Docker == nil || change.At.Before(c.Docker.StartedAt):
	case change.Died:
		c.died = change.At
	case change.Signal == syscall.SIGKILL || change.Signal != 0 && change.Signal == c.Docker.StopSignal:
		c.killBy = change.At.Add(c.Docker.Grace + killLag)
	}
}

// Inspection is Docker's answer about a container.
type Inspection struct {
	ID string
	// At is the time just before Docker was asked.
	At time.Time
	// Docker is nil if the container does not exist.
	Docker *engine.Container
	// Unconfirmed means that Docker shows it as running, but that its process was looked for and not found.
	Unconfirmed bool
	// Lines are the end of its output, if that was read.
	Lines []string
}

// Observe takes in an inspection, and logs each crash. It reports whether the history must be saved.
func (c *Container) Observe(in Inspection, log *slog.Logger) (changed bool) {
	if in.Docker == nil || c.Docker == nil || !in.Docker.StartedAt.Equal(c.Docker.StartedAt) {
		c.killBy = time.Time{}
	}
	excuse(c.Docker, in.Docker)
	c.Docker, c.Inspected, c.unconfirmed = in.Docker, in.At, in.Unconfirmed
	if in.Docker == nil {
		if c.ID == in.ID {
			c.ID = ""
		}
		return false
	}
	c.ID = in.ID
	h := &c.History
	for _, exit := range in.Docker.Exits {
		h.recordExit(c.Plan, exit)
		if h.Crashed.Equal(exit.At) {
			log.Warn("container exited", "container", c.Plan.GetName(), "code", exit.Code, "crashes", h.Crashes)
		}
		changed = c.Plan != nil
	}
	if in.Lines != nil {
		h.Lines = in.Lines
	}
	if in.Docker.Active() && h.Refusal != "" {
		// What kept it from starting says nothing of whether it will stay up.
		h.Refusal, h.Crashes = "", 0
		changed = true
	}
	return changed
}

// Review draws the conclusions that come with time or with a new plan. watchingSince is
// when the agent began to follow the project. It reports whether the history must be saved.
func (c *Container) Review(now, watchingSince time.Time) (changed bool) {
	if c.Docker.Active() {
		c.IdleSince = time.Time{}
	} else if c.IdleSince.IsZero() {
		c.IdleSince = now
	}
	if !now.Before(c.killBy) {
		c.killBy = time.Time{}
	}
	// The saved history stands until Docker has shown the container.
	if c.Plan != nil && c.Docker != nil {
		changed = c.trackCheck(now, watchingSince)
		changed = c.reviewHealth(now) || changed
	}
	stable := c.Docker.Is(docker.StateRunning) && !c.Stale() && now.Sub(c.Docker.StartedAt) >= stableAfter
	if stable && c.History.Crashes > 0 {
		c.History.Crashes, changed = 0, true
	}
	return changed
}

// Deadlines returns the times at which a planned container needs attention though nothing
// has happened. Some may be zero or past.
func (c *Container) Deadlines() []time.Time {
	h := &c.History
	if !c.Docker.Active() {
		return []time.Time{h.RetryAt()}
	}
	times := []time.Time{c.InspectAt(), c.killBy, c.probes.holdReportsUntil, c.runDeadline()}
	if due, wanted := c.probeAt(); wanted {
		times = append(times, due)
	}
	if !h.UnhealthySince.IsZero() {
		times = append(times, h.replaceAt())
	}
	if h.Crashes > 0 {
		times = append(times, c.Docker.StartedAt.Add(stableAfter))
	}
	return times
}

// Stale reports whether the container must be inspected before anything is done to it.
func (c *Container) Stale() bool {
	return c.ID != "" && (c.Docker == nil || c.Changed.After(c.Inspected))
}

// Finished reports whether a planned container is not to be created or started again.
func (c *Container) Finished() bool { return c.Plan.GetDone() || c.History.Final != NotFinal }

// MayRun reports whether the container runs, or could without a further action.
func (c *Container) MayRun() bool { return c.Docker.Active() || c.Busy == Start || c.Stale() }

// Running reports whether the container runs, and the agent is not taking it away.
func (c *Container) Running() bool {
	return c.Docker.Is(docker.StateRunning) && c.Busy != Stop && c.Busy != Remove
}

// AwaitsHooks reports whether the container is up, and its post_start hooks have yet to succeed in this run.
func (c *Container) AwaitsHooks() bool {
	return len(c.Plan.GetSpec().GetPostStart()) > 0 && c.Docker.Up() && !c.History.Hooked.Equal(c.Docker.StartedAt)
}

// AwaitsForwards reports whether the container is up, and its ports have yet to be forwarded in this run.
func (c *Container) AwaitsForwards() bool {
	return len(c.Plan.GetSpec().GetForwards()) > 0 && c.Docker.Up() && !c.History.Forwarded.Equal(c.Docker.StartedAt)
}
