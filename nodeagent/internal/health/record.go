// Package health probes containers, and decides what a series of probes means.
// Probe is its only I/O: a Record takes the time as input.
package health

import (
	"fmt"
	"time"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

const (
	// Until a container first passes, the pause between probes is its age divided
	// by ageDivisor. So noticing that it is ready adds about a tenth to its start.
	ageDivisor = 10
	firstPause = 50 * time.Millisecond
	// RestartPeriod is the start period, if none is set, of a container that has been ready before.
	RestartPeriod = 5 * time.Minute
	// UnreadyAfter is how many failures in a row make a ready container unready.
	UnreadyAfter = 2
)

// Verdict is what a container's check says of it.
type Verdict string

// The verdicts mean what the container states of the same names do.
const (
	Starting  Verdict = "starting"
	Ready     Verdict = "ready"
	Unready   Verdict = "unready"
	Unhealthy Verdict = "unhealthy"
)

// Record is what one check has found in one run of a container. Once it has
// been saved and loaded, it keeps its verdict and a probe is due.
type Record struct {
	// Run is when the container started, and Since when the check began to apply.
	Run   time.Time `json:"run"`
	Since time.Time `json:"since"`
	// Target stands for what is probed, and what passes.
	Target  string  `json:"target"`
	Verdict Verdict `json:"verdict"`
	Passed  bool    `json:"passed,omitempty"`
	// EverReady says that the container was ready in an earlier run, or by an earlier check.
	EverReady bool `json:"veteran,omitempty"`
	// Failures are those in a row that count.
	Failures uint32 `json:"failures,omitempty"`
	// Seen is what the last probe saw, if it failed.
	Seen string `json:"seen,omitempty"`

	// probed is when the last probe ended, and counted the last that counted.
	probed, counted time.Time
}

// Begin returns the record of a run that has not been probed.
func Begin(check *tugv1.Health, run time.Time, everReady bool) Record {
	return Record{Run: run, Since: run, Target: target(check), Verdict: Starting, EverReady: everReady}
}

// Covers reports whether the record is of this check and run. A check stays the
// same when only its times or retries change.
func (r *Record) Covers(check *tugv1.Health, run time.Time) bool {
	return r.Run.Equal(run) && r.Target == target(check)
}

func target(check *tugv1.Health) string {
	return fmt.Sprintf("%d %d %q %q %v",
		check.GetType(), check.GetPort(), check.GetPath(), check.GetHost(), check.GetExpect())
}

// Due returns when to probe next. The zero time means at once.
func (r *Record) Due(check *tugv1.Health) time.Time {
	if r.probed.IsZero() {
		return time.Time{}
	}
	pause := check.GetInterval().AsDuration()
	if !r.Passed {
		pause = min(pause, max(firstPause, r.probed.Sub(r.Since)/ageDivisor))
	}
	return r.probed.Add(pause)
}

// Counts reports whether a failure at the given time would use up a retry.
func (r *Record) Counts(check *tugv1.Health, at time.Time) bool {
	switch {
	case r.Passed:
		return true
	case at.Before(r.counted.Add(check.GetInterval().AsDuration())):
		return false
	case check.GetStartPeriod() != nil:
		return !at.Before(r.Since.Add(check.GetStartPeriod().AsDuration()))
	default:
		return r.EverReady && !at.Before(r.Since.Add(RestartPeriod))
	}
}

// Take accounts for a probe that ended at the given time with what Probe returned.
func (r *Record) Take(check *tugv1.Health, at time.Time, failure error) {
	r.probed = at
	if failure == nil {
		r.Verdict, r.Passed, r.Failures, r.Seen = Ready, true, 0, ""
		return
	}
	r.Seen = failure.Error()
	if r.Counts(check, at) {
		r.Failures, r.counted = r.Failures+1, at
	}
	switch {
	case r.Failures >= max(1, check.GetRetries()):
		r.Verdict = Unhealthy
	case r.Verdict == Ready && (r.Failures >= UnreadyAfter || !r.Passed):
		// Readiness that an earlier check gave it gets no second chance.
		r.Verdict = Unready
	}
}

// Skip accounts for a probe that ended at the given time, and says nothing about the container.
func (r *Record) Skip(at time.Time) { r.probed = at }

// ResetRetries gives a failing container its retries back, and makes a probe due.
func (r *Record) ResetRetries() {
	r.Failures, r.probed, r.counted = 0, time.Time{}, time.Time{}
	switch {
	case r.Verdict != Unhealthy:
	case r.Passed:
		r.Verdict = Unready
	default:
		r.Verdict = Starting
	}
}
