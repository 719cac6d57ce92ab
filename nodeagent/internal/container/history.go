package container

import (
	"time"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/wait"
	"github.com/tugctl/tug/nodeagent/internal/engine"
	"github.com/tugctl/tug/nodeagent/internal/health"
)

// stableAfter is how long a container must stay up for its crashes to be forgotten.
const stableAfter = 30 * time.Second

var restartBackoff = wait.Backoff{First: 100 * time.Millisecond, Max: 15 * time.Second}

// Finality says whether a container has exited for good.
type Finality string

// Done is a success, and Failed an error.
const (
	NotFinal Finality = ""
	Done     Finality = "done"
	Failed   Finality = "failed"
)

// History is what Docker does not remember of a container. It is saved with the plan.
type History struct {
	Attempt uint64 `json:"attempt"`
	// Since is when the attempt began, or the agent itself last stopped the
	// container. An earlier exit is no crash.
	Since time.Time `json:"since"`
	// Seen is the time of the last exit that is accounted for.
	Seen  time.Time `json:"seen,omitzero"`
	Final Finality  `json:"final,omitempty"`
	// Crashes counts exits and failed starts in a row. Errors counts all its own
	// exits with an error, for max_restarts.
	Crashes uint32    `json:"crashes,omitempty"`
	Errors  uint32    `json:"errors,omitempty"`
	Crashed time.Time `json:"crashed,omitzero"`
	// Refusal is why Docker last would not create or start it.
	Refusal string `json:"refusal,omitempty"`
	// Exit is the last one, and Lines the output at that time, or when it turned unhealthy.
	Exit  *engine.Exit `json:"exit,omitempty"`
	Lines []string     `json:"lines,omitempty"`
	// Hooked is the start of the last run whose post_start hooks have succeeded.
	Hooked time.Time `json:"hooked,omitzero"`
	// Forwarded is the start of the last run whose ports have been forwarded.
	Forwarded time.Time `json:"forwarded,omitzero"`
	// Health is what the agent's own probes have found.
	Health health.Record `json:"health,omitzero"`
	// Run is for a run of a job that has triggers.
	Run RunHistory `json:"run,omitzero"`
	Replacement
}

// beginAttempt forgets every failure, but not a success.
func (h *History) beginAttempt(attempt uint64, now time.Time) {
	fresh := History{
		Attempt: attempt, Since: now, Seen: h.Seen, Hooked: h.Hooked, Forwarded: h.Forwarded, Health: h.Health, Run: h.Run,
		Replacement: Replacement{EverReady: h.EverReady, ReadyRun: h.ReadyRun},
	}
	fresh.Health.ResetRetries()
	if h.Final == Done {
		fresh.Final, fresh.Exit = Done, h.Exit
	}
	*h = fresh
}

// recordExit accounts for an exit.
func (h *History) recordExit(plan *tugv1.ContainerPlan, x engine.Exit) {
	h.Seen = x.At
	switch {
	case plan.GetRun() != nil:
		h.recordRunExit(x)
		return
	case h.Final == Done:
		return
	case x.Own() && x.Code == 0 && successIsFinal(plan):
		*h = History{Attempt: h.Attempt, Since: h.Since, Seen: h.Seen, Final: Done, Exit: &x}
		return
	case plan == nil || x.At.Before(h.Since):
		return
	}
	if !x.Started.IsZero() && x.At.Sub(x.Started) >= stableAfter {
		h.Crashes = 0
	}
	h.Crashes++
	h.Crashed, h.Exit, h.Refusal = x.At, &x, ""
	if x.Own() && x.Code != 0 {
		h.Errors++
		if errorIsFinal(plan, h.Errors) {
			h.Final = Failed
		}
	}
}

// RecordRefusal accounts for a failure to create or start the container.
func (h *History) RecordRefusal(err error, now time.Time) {
	h.Crashes++
	h.Crashed, h.Refusal = now, engine.Excerpt(err.Error())
}

// RetryAt is the earliest time at which to create or start the container again.
func (h *History) RetryAt() time.Time {
	if h.Crashes == 0 {
		return time.Time{}
	}
	return h.Crashed.Add(restartBackoff.Delay(int(h.Crashes)))
}

func successIsFinal(plan *tugv1.ContainerPlan) bool {
	policy := plan.GetSpec().GetRestart()
	restartsAll := policy == tugv1.RestartPolicy_RESTART_POLICY_ALWAYS ||
		policy == tugv1.RestartPolicy_RESTART_POLICY_UNLESS_STOPPED
	return plan != nil && (plan.GetRunOnce() || !restartsAll)
}

func errorIsFinal(plan *tugv1.ContainerPlan, errors uint32) bool {
	spec := plan.GetSpec()
	if spec.GetRestart() == tugv1.RestartPolicy_RESTART_POLICY_ON_FAILURE {
		return spec.GetMaxRestarts() > 0 && errors > spec.GetMaxRestarts()
	}
	return plan.GetRunOnce() || spec.GetRestart() == tugv1.RestartPolicy_RESTART_POLICY_NO
}
