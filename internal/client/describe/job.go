package describe

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/client"
	"github.com/tugctl/tug/internal/schedule"
)

// Schedules says when a job runs.
func Schedules(t *tugv1.Triggers) string {
	var all []string
	for _, s := range t.GetSchedules() {
		all = append(all, fmt.Sprintf("%s (%s)", s.GetCron(), cmp.Or(s.GetTimezone(), "UTC")))
	}
	return cmp.Or(strings.Join(all, "; "), "on request")
}

// JobTime returns a time to the minute, in the zone of the job's schedule that fires then, or else of its first.
// For a job with no schedule it is LocalTime. It returns "" for a time that is unset.
func JobTime(t *tugv1.Triggers, at *timestamppb.Timestamp) string { return inZoneOf(t, at, at) }

// RunTimes returns when a run was due and when it started, both in the zone that JobTime has for the first that is set.
func RunTimes(t *tugv1.Triggers, run *tugv1.JobRun) (due, started string) {
	return JobTime(t, run.GetDue()), inZoneOf(t, cmp.Or(run.GetDue(), run.GetStartedAt()), run.GetStartedAt())
}

// inZoneOf is JobTime with the zone of the schedule that fires at due.
func inZoneOf(t *tugv1.Triggers, due, at *timestamppb.Timestamp) string {
	schedules := t.GetSchedules()
	if at == nil {
		return ""
	}
	if len(schedules) == 0 {
		return LocalTime(at)
	}
	fires := slices.IndexFunc(schedules, func(written *tugv1.JobSchedule) bool {
		s, _ := schedule.ParseIn(written.GetCron(), written.GetTimezone()) // One that does not parse never fires.
		return s.Next(due.AsTime().Add(-time.Second)).Equal(due.AsTime())
	})
	zone, _ := schedule.Zone(schedules[max(fires, 0)].GetTimezone()) // The cluster may know a newer zone than this program.
	return at.AsTime().In(cmp.Or(zone, time.UTC)).Format(minuteLayout)
}

// NextRun says when a job is next due, or why it is not. It returns "" for a job with no schedule.
func NextRun(job *tugv1.JobStatus) string {
	if job.GetSuspended() != "" && len(job.GetTriggers().GetSchedules()) > 0 {
		return "none: " + job.GetSuspended()
	}
	return JobTime(job.GetTriggers(), job.GetNext())
}

// RunState returns a few words for how far a run has come, such as "failed (exit 3)".
func RunState(run *tugv1.JobRun) string {
	switch state := run.GetState(); {
	case state == tugv1.JobRunState_JOB_RUN_STATE_TIMED_OUT:
		return "timed out"
	case state == tugv1.JobRunState_JOB_RUN_STATE_FAILED && run.GetExitCode() != 0:
		return fmt.Sprintf("failed (exit %d)", run.GetExitCode())
	case run.GetMissed() > 1:
		return fmt.Sprintf("%s %d times", Enum(state), run.GetMissed())
	default:
		return Enum(state)
	}
}

// RunReason says what a run waits for, or why it did not succeed, on one line. It may be empty.
func RunReason(run *tugv1.JobRun) string {
	if run.GetDetail() == "" {
		return run.GetReason()
	}
	return run.GetReason() + ": " + oneLine(run.GetDetail())
}

// RunDuration returns how long a run took, or has taken so far, or "" if it is not known to have started.
func RunDuration(run *tugv1.JobRun) string {
	if run.GetStartedAt() == nil {
		return ""
	}
	end := time.Now()
	if client.HasEnded(run) {
		end = run.GetEndedAt().AsTime()
	}
	return max(end.Sub(run.GetStartedAt().AsTime()), 0).Round(time.Second).String()
}

// LastRun says what a job is doing, or else how its last run ended. It returns "" if there has been none.
func LastRun(job *tugv1.JobStatus) string {
	if run := client.CurrentRun(job); run != nil {
		if took := RunDuration(run); took != "" {
			return RunState(run) + " for " + took
		}
		return RunState(run)
	}
	if run := client.LastRun(job); run != nil {
		return RunState(run) + ", " + Ago(run.GetEndedAt())
	}
	return ""
}
