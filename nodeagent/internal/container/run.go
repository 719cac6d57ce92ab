package container

import (
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/nodeagent/internal/engine"
)

// RunHistory is the part of a History that keeps a job's run from starting twice.
type RunHistory struct {
	// Claimed means that the container may have been started. It is saved before Docker is asked.
	Claimed bool `json:"claimed,omitempty"`
	// Started is its start, once Docker has shown that.
	Started time.Time `json:"started,omitzero"`
	// Overdue means that it has outlasted its timeout.
	Overdue bool `json:"overdue,omitempty"`
	// Result is set once it has ended for good.
	Result tugv1.JobRunState `json:"result,omitempty"`
}

// IsRun reports whether the container is planned as one run of a job that has triggers.
func (c *Container) IsRun() bool { return c.Plan.GetRun() != nil }

// Overdue reports whether a run is to be stopped for its timeout.
func (c *Container) Overdue() bool { return c.History.Run.Overdue && c.Docker.Active() }

// runDeadline is when a run times out, or the zero time.
func (c *Container) runDeadline() time.Time {
	timeout, started := c.Plan.GetRun().GetTimeout(), c.History.Run.Started
	if timeout == nil || started.IsZero() {
		return time.Time{}
	}
	return started.Add(timeout.AsDuration())
}

// recordRunExit accounts for an exit of a run. Only one that the container chose says whether its work is done.
func (h *History) recordRunExit(x engine.Exit) {
	if h.Run.Result != 0 {
		return
	}
	switch h.Exit = &x; {
	case !x.Own():
	case x.Code == 0:
		h.Run.Result = tugv1.JobRunState_JOB_RUN_STATE_SUCCEEDED
	default:
		h.Run.Result = tugv1.JobRunState_JOB_RUN_STATE_FAILED
	}
}

// ReviewRun decides whether a run has ended. Call it only once Docker's containers have been listed, and before any
// action. It reports whether the history must be saved.
func (c *Container) ReviewRun(now time.Time) (changed bool) {
	if !c.IsRun() {
		return false
	}
	h, r := &c.History, &c.History.Run
	before, finalBefore := *r, h.Final
	if r.Started.IsZero() && c.Docker.HasStarted() {
		r.Claimed, r.Started = true, c.Docker.StartedAt
	}
	deadline := c.runDeadline()
	r.Overdue = r.Overdue || !deadline.IsZero() && !now.Before(deadline) && !c.Stale() && c.Docker.Active()
	switch {
	case r.Result != 0, c.MayRun(), c.Busy != Idle:
	case r.Overdue:
		r.Result = tugv1.JobRunState_JOB_RUN_STATE_TIMED_OUT
	case h.Refusal != "":
		r.Result, h.Exit = tugv1.JobRunState_JOB_RUN_STATE_FAILED, nil
	case r.Claimed:
		r.Result = tugv1.JobRunState_JOB_RUN_STATE_LOST
	}
	if r.Result == tugv1.JobRunState_JOB_RUN_STATE_SUCCEEDED {
		h.Final = Done
	} else if r.Result != 0 {
		h.Final = Failed
	}
	return *r != before || h.Final != finalBefore
}

// runOutcome is nil until a run has ended.
func (h *History) runOutcome() *tugv1.RunOutcome {
	if h.Run.Result == 0 {
		return nil
	}
	outcome := &tugv1.RunOutcome{State: h.Run.Result}
	if !h.Run.Started.IsZero() {
		outcome.StartedAt = timestamppb.New(h.Run.Started)
	}
	if x := h.Exit; x != nil {
		outcome.EndedAt, outcome.ExitCode, outcome.OomKilled = timestamppb.New(x.At), new(x.Code), x.OOM
	}
	return outcome
}
