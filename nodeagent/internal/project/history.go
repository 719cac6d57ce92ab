package project

import (
	"time"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/nodeagent/internal/engine"
	"github.com/tugctl/tug/nodeagent/internal/health"
)

const (
	firstRetry = 100 * time.Millisecond
	lastRetry  = 15 * time.Second
	// firstHold is how long a container must stay up to be ready, if it has no
	// health check or has just crashed. Each further crash doubles it.
	firstHold = time.Second
	lastHold  = 16 * time.Second
	// stableAfter is how long it must stay up for its crashes to be forgotten.
	stableAfter = 30 * time.Second
)

// finality says whether a container has exited for good.
type finality string

const (
	notFinal finality = ""
	done     finality = "done"
	failed   finality = "failed"
)

// history is what Docker does not remember of a container. It is saved with the plan.
type history struct {
	Attempt uint64 `json:"attempt"`
	// Since is when the attempt began, or the agent itself last stopped the
	// container. An earlier exit is no crash.
	Since time.Time `json:"since"`
	// Seen is the time of the last exit that is accounted for.
	Seen  time.Time `json:"seen,omitzero"`
	Final finality  `json:"final,omitempty"`
	// Crashes counts exits and failed starts in a row. Errors counts all its own
	// exits with an error, for max_restarts.
	Crashes uint32    `json:"crashes,omitempty"`
	Errors  uint32    `json:"errors,omitempty"`
	Crashed time.Time `json:"crashed,omitzero"`
	// Refusal is why Docker last would not create or start it.
	Refusal string `json:"refusal,omitempty"`
	// Exit is the last one, and Lines the output at that time, or when it fell ill.
	Exit  *engine.Exit `json:"exit,omitempty"`
	Lines []string     `json:"lines,omitempty"`
	// Hooked is the start of the last run whose post_start hooks have succeeded.
	Hooked time.Time `json:"hooked,omitzero"`
	// Forwarded is the start of the last run whose ports have been forwarded.
	Forwarded time.Time `json:"forwarded,omitzero"`
	// Health is what the agent's own probes have found.
	Health health.Record `json:"health,omitzero"`
	illness
}

// illness is the part of a history that decides on replacement for ill health.
type illness struct {
	// Veteran says that it has been ready at some time.
	Veteran bool `json:"veteran,omitempty"`
	// IllSince is when it became unhealthy, while it is.
	IllSince time.Time `json:"ill_since,omitzero"`
	// Condemned is the ID of the container that was last to be replaced, and
	// Replaced what its check saw. Both go when one is ready.
	Condemned    string `json:"condemned,omitempty"`
	Replaced     string `json:"replaced,omitempty"`
	Replacements uint32 `json:"replacements,omitempty"`
}

// renew forgets every failure, but not a success.
func (h *history) renew(attempt uint64, now time.Time) {
	fresh := history{Attempt: attempt, Since: now, Seen: h.Seen, Hooked: h.Hooked, Forwarded: h.Forwarded, Health: h.Health, illness: illness{Veteran: h.Veteran}}
	fresh.Health.Forgive()
	if h.Final == done {
		fresh.Final, fresh.Exit = done, h.Exit
	}
	*h = fresh
}

// exited accounts for an exit.
func (h *history) exited(plan *tugv1.ContainerPlan, x engine.Exit) {
	h.Seen = x.At
	switch {
	case h.Final == done:
		return
	case x.Own() && x.Code == 0 && successIsFinal(plan):
		*h = history{Attempt: h.Attempt, Since: h.Since, Seen: h.Seen, Final: done, Exit: &x}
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
			h.Final = failed
		}
	}
}

// refused accounts for a failure to create or start the container.
func (h *history) refused(err error, now time.Time) {
	h.Crashes++
	h.Crashed, h.Refusal = now, engine.Excerpt(err.Error())
}

func (h *history) retryAt() time.Time {
	if h.Crashes == 0 {
		return time.Time{}
	}
	return h.Crashed.Add(doubled(firstRetry, lastRetry, h.Crashes))
}

func successIsFinal(plan *tugv1.ContainerPlan) bool {
	policy := plan.GetSpec().GetRestart()
	restartsAll := policy == tugv1.RestartPolicy_RESTART_POLICY_ALWAYS || policy == tugv1.RestartPolicy_RESTART_POLICY_UNLESS_STOPPED
	return plan != nil && (plan.GetRunOnce() || !restartsAll)
}

func errorIsFinal(plan *tugv1.ContainerPlan, errors uint32) bool {
	spec := plan.GetSpec()
	if spec.GetRestart() == tugv1.RestartPolicy_RESTART_POLICY_ON_FAILURE {
		return spec.GetMaxRestarts() > 0 && errors > spec.GetMaxRestarts()
	}
	return plan.GetRunOnce() || spec.GetRestart() == tugv1.RestartPolicy_RESTART_POLICY_NO
}

// doubled returns the nth of a series that starts at first and doubles up to last.
func doubled(first, last time.Duration, n uint32) time.Duration {
	for ; n > 1 && first < last; n-- {
		first *= 2
	}
	return min(first, last)
}
