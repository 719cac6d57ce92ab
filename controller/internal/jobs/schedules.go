package jobs

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/tugctl/tug/controller/internal/state"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/schedule"
)

// suspension says why a job's schedules start no runs, or returns "".
func suspension(p *state.Project, job string) string {
	switch {
	case p.Stopped(job):
		return "it is stopped"
	case p.SkipsSchedules():
		return "the project is a preview"
	}
	return ""
}

func parse(written []*tugv1.JobSchedule) (schedules []schedule.Schedule) {
	for _, s := range written {
		parsed, _ := schedule.ParseIn(s.Cron, s.Timezone) // Its release was validated.
		schedules = append(schedules, parsed)
	}
	return schedules
}

// FirstDue returns when a job of the release that has just begun first comes due, or nil.
func FirstDue(p *state.Project, job string, now time.Time) *timestamppb.Timestamp {
	if p.StaysStopped(job) || p.IsPreview() && !p.Definitions[p.State.Release].GetPreview().GetSchedules() {
		return nil
	}
	return stamp(schedule.Follow(nil, now, parse(p.GoalService(job).Triggers.Schedules)...).Next)
}

// stamp returns nil for the zero time.
func stamp(at time.Time) *timestamppb.Timestamp {
	if at.IsZero() {
		return nil
	}
	return timestamppb.New(at)
}

// followSchedules deals with the times that have come. Those of a schedule that is being replaced still count,
// and its successor has none in the past.
func (j *job) followSchedules() {
	j.takeDue()
	var wanted []*tugv1.JobSchedule
	if suspension(&j.d.Project, j.Name) == "" {
		wanted = j.definition().GetTriggers().GetSchedules()
	}
	if !slices.EqualFunc(j.Schedules, wanted, func(a, b *tugv1.JobSchedule) bool { return proto.Equal(a, b) }) {
		j.Schedules, j.Cursor = wanted, schedule.Start(j.Cursor, j.now())
		j.takeDue()
	}
}

// dueTime is a time that may start a run, with all that the schedules which share it allow.
type dueTime struct {
	at              time.Time
	queues, expires bool
}

func (j *job) takeDue() {
	if len(j.Schedules) == 0 {
		return
	}
	progress := schedule.Follow(j.Cursor, j.now(), parse(j.Schedules)...)
	j.Cursor = progress.Cursor
	j.wakeAt(progress.Next)

	var times []*dueTime
	for i, due := range progress.Due {
		s, at, unstarted := j.Schedules[i], due.At, due.Missed.Count
		if at.IsZero() && unstarted > 0 && !s.SkipMissed {
			at, unstarted = due.Latest(), unstarted-1
		}
		if unstarted > 0 {
			run := j.newRun()
			run.Due, run.Missed = stamp(due.Missed.First), uint32(min(unstarted, 1<<31))
			j.end(run, missed, "no controller was leading, or its clock jumped")
		}
		if at.IsZero() {
			continue
		}
		if k := slices.IndexFunc(times, func(t *dueTime) bool { return t.at.Equal(at) }); k >= 0 {
			times[k].queues, times[k].expires = times[k].queues || s.Queue, times[k].expires && s.SkipMissed
		} else {
			times = append(times, &dueTime{at, s.Queue, s.SkipMissed})
		}
	}
	slices.SortFunc(times, func(a, b *dueTime) int { return a.at.Compare(b.at) })
	for _, t := range times {
		j.admit(t)
	}
}

// admit gives a due time a run. During an outage only one run waits, for all the times that come.
func (j *job) admit(t *dueTime) {
	run := j.newRun()
	run.Due = stamp(t.at)
	switch outage := j.outage(); {
	case outage != "" && len(j.waiting()) > 0:
		run.Missed = 1
		j.end(run, missed, outage)
	case len(j.Runs) >= MaxOpen:
		j.skip(run, "the queue was full")
	default:
		j.Runs = append(j.Runs, &tugv1.OpenRun{Run: run, Queues: t.queues, Expires: t.expires})
		if outage != "" {
			j.wakeAt(j.now()) // A run that waits for a silent node is a reason to leave that node.
		}
	}
}

// thinQueue ends the waiting runs that are not to be launched after all.
func (j *job) thinQueue() {
	suspended, outage := suspension(&j.d.Project, j.Name), j.outage()
	for _, open := range j.waiting() {
		run, ahead := open.Run, j.Runs[0].Run
		if j.launched() != nil && outage == "" {
			open.WaitingSince = nil
		} else if open.WaitingSince == nil {
			open.WaitingSince = timestamppb.New(j.now())
		}
		switch {
		case j.halt() != "":
			j.end(run, stopped, j.halt())
		case suspended != "" && run.Due != nil:
			j.end(run, stopped, suspended)
		// During an outage no one knows whether the run ahead has ended.
		case run != ahead && !open.Queues && outage == "":
			j.skip(run, "the run "+ahead.Id+" had not ended")
		case open.Expires && open.WaitingSince != nil && j.hasWaited(open, StartPatience):
			run.Missed = 1
			j.end(run, missed, j.whyWaits(open))
		}
	}
}

// skip ends a run for which the first open run leaves no room. A job without a timeout may hang, and must not
// then skip every time in silence.
func (j *job) skip(run *tugv1.JobRun, reason string) {
	first := j.Runs[0]
	if since := cmp.Or(first.Run.StartedAt, first.WaitingSince); since != nil && j.now().Sub(since.AsTime()) >= StuckAfter {
		run.Missed = 1
		j.end(run, missed, fmt.Sprintf("the run %s has not ended in %.0f hours; `tugctl job stop %s` ends it",
			first.Run.Id, j.now().Sub(since.AsTime()).Hours(), j.Name))
		return
	}
	j.end(run, skipped, reason)
}

// halt says why the job may have no run at all, or returns "".
func (j *job) halt() string {
	switch {
	case j.definition() == nil:
		return "the job was removed"
	case j.d.Stopped(j.Name):
		return "the job was stopped"
	}
	return ""
}

// hasWaited reports whether a run has waited so long, and otherwise asks to be woken then.
func (j *job) hasWaited(open *tugv1.OpenRun, patience time.Duration) bool {
	until := open.WaitingSince.AsTime().Add(patience)
	if j.now().Before(until) {
		j.wakeAt(until)
		return false
	}
	return true
}
