package container

import (
	"time"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/nodeagent/internal/health"
)

const (
	// firstProbeWait is the longest that reports wait for the first probe of a container that may be serving.
	firstProbeWait = 2 * time.Second
	// linesEvery spaces out the reading of a failing container's output.
	linesEvery = time.Second
)

// probeState is the part of the agent's own probing that is not saved.
type probeState struct {
	// run is the container's start time at the last Review.
	run      time.Time
	inFlight bool
	// linesRead is when a probe last read the container's output.
	linesRead        time.Time
	holdReportsUntil time.Time
}

// Probe is one run of the agent's own check. It may be read in another goroutine.
type Probe struct {
	Check     *tugv1.Health
	record    health.Record
	linesRead time.Time
}

// WantsLines reports whether a failure at the given time calls for the
// container's output. The first probes of a start fail as a matter of course.
func (p *Probe) WantsLines(at time.Time) bool {
	return p.record.Counts(p.Check, at) || min(at.Sub(p.linesRead), at.Sub(p.record.Run)) >= linesEvery
}

// trackCheck begins a new record when a planned container has a new run or a
// new check. It reports whether the history has changed.
func (c *Container) trackCheck(now, watchingSince time.Time) (changed bool) {
	if !c.Docker.Up() {
		return false
	}
	record, probe, run := &c.History.Health, checkOf(c).probe, c.Docker.StartedAt
	sameRun := c.probes.run.Equal(run)
	c.probes.run = run
	if probe == nil {
		changed = record.Target != ""
		*record = health.Record{}
		return changed
	} else if record.Covers(probe, run) {
		return false
	}
	sameRun = sameRun || record.Run.Equal(run)
	*record = health.Begin(probe, run, c.History.EverReady)
	if sameRun {
		record.Since = now
	}
	serving := sameRun && c.WasReady
	if serving {
		record.Verdict = health.Ready
	}
	if serving || run.Before(watchingSince) {
		c.probes.holdReportsUntil = now.Add(firstProbeWait)
	}
	return true
}

// probeAt returns when the container's next probe is due, if it is to have one.
func (c *Container) probeAt() (due time.Time, wanted bool) {
	probe := checkOf(c).probe
	if probe == nil || !c.Running() || c.probes.inFlight {
		return due, false
	}
	return c.History.Health.Due(probe), true
}

// BeginProbe returns the probe that is due, or nil. The caller runs it, and then calls EndProbe.
func (c *Container) BeginProbe(now time.Time) *Probe {
	if due, wanted := c.probeAt(); !wanted || now.Before(due) {
		return nil
	}
	c.probes.inFlight = true
	return &Probe{Check: checkOf(c).probe, record: c.History.Health, linesRead: c.probes.linesRead}
}

// EndProbe takes in a probe that ended at the given time, with the container's
// output if the probe wanted that. It reports whether the history must be saved.
func (c *Container) EndProbe(p *Probe, at time.Time, failure error, lines []string) (changed bool) {
	c.probes.inFlight = false
	record := &c.History.Health
	if c.Plan == nil || !record.Covers(p.Check, p.record.Run) {
		return false
	}
	before := *record
	record.Take(p.Check, at, failure)
	c.probes.holdReportsUntil = time.Time{}
	if failure != nil && p.WantsLines(at) {
		c.probes.linesRead = at
	}
	if lines != nil {
		c.History.Lines = lines
	}
	return record.Verdict != before.Verdict || record.Passed != before.Passed
}

// ExcuseProbe is EndProbe for a failure that does not count, because a backup had something paused meanwhile.
func (c *Container) ExcuseProbe(at time.Time) {
	c.probes.inFlight = false
	c.History.Health.Skip(at)
}

// AwaitsFirstProbe reports whether a report should wait, because the container
// may be serving and its check has said nothing yet.
func (c *Container) AwaitsFirstProbe(now time.Time) bool {
	return c.probes.inFlight && now.Before(c.probes.holdReportsUntil)
}
