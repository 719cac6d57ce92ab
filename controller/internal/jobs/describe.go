package jobs

import (
	"cmp"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/tugctl/tug/controller/internal/errdefs"
	"github.com/tugctl/tug/controller/internal/state"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/schedule"
)

// List describes a project's jobs with all their runs, or only the one that is named.
func List(d *state.Draft, name string) (all []*tugv1.JobStatus, err error) {
	if name != "" {
		if _, err := find(d, name); err != nil {
			return nil, err
		}
	}
	for _, record := range d.State.Jobs {
		if j := (&job{d: d, JobState: record}); name == "" || name == j.Name {
			all = append(all, j.describe(j.describeRuns()))
		}
	}
	return all, nil
}

// Summaries describes a project's jobs, each with its first open run and the last that has ended.
func Summaries(d *state.Draft) (all []*tugv1.JobStatus) {
	for _, record := range d.State.Jobs {
		j, ended := &job{d: d, JobState: record}, d.JobHistories[record.Name].GetRuns()
		var runs []*tugv1.JobRun
		if len(j.Runs) > 0 {
			runs = append(runs, j.describeOpen(j.Runs[0]))
		}
		all = append(all, j.describe(append(runs, ended[:min(1, len(ended))]...)))
	}
	return all
}

// Run describes one run.
func Run(d *state.Draft, name, id string) (*tugv1.JobRun, error) {
	j, err := find(d, name)
	if err != nil {
		return nil, err
	}
	for _, run := range j.describeRuns() {
		if run.Id == id {
			return run, nil
		}
	}
	return nil, errdefs.NotFound.Errorf("the job %s has no run %q; `tugctl job ls %[1]s` lists those that are kept", name, id)
}

func (j *job) describe(runs []*tugv1.JobRun) *tugv1.JobStatus {
	slices.SortFunc(runs, func(a, b *tugv1.JobRun) int { return cmp.Compare(serialOf(b), serialOf(a)) })
	status := &tugv1.JobStatus{
		Name: j.Name, Triggers: j.definition().GetTriggers(), Release: j.d.State.Services[j.Name],
		Node: j.target().GetReplica().GetNode(), Runs: runs, Failure: Failure(&j.d.Project, j.Name),
		Next: stamp(schedule.Follow(j.Cursor, j.now(), parse(j.Schedules)...).Next),
	}
	if len(status.Triggers.GetSchedules()) > 0 {
		status.Suspended = suspension(&j.d.Project, j.Name)
	}
	return status
}

// describeRuns returns the open runs, and then the others.
func (j *job) describeRuns() (runs []*tugv1.JobRun) {
	for _, open := range j.Runs {
		runs = append(runs, j.describeOpen(open))
	}
	for _, ended := range j.d.JobHistories[j.Name].GetRuns() {
		if !slices.ContainsFunc(j.Runs, func(open *tugv1.OpenRun) bool { return open.Run.Id == ended.Id }) {
			runs = append(runs, ended)
		}
	}
	return runs
}

func (j *job) describeOpen(open *tugv1.OpenRun) *tugv1.JobRun {
	run := proto.CloneOf(open.Run)
	switch c := j.d.RunOf(j.Name); {
	case run.State == waiting:
		run.Reason = j.whyWaits(open)
	case !j.d.World.Online(run.Node):
		run.Reason = j.outage()
	case open.EndsAs != 0:
		run.Reason = "it is stopping: " + run.Reason
	case run.StartedAt == nil && c != nil:
		run.Detail = detailOf(j.d.Status(c))
	}
	return run
}

var endings = map[tugv1.JobRunState]string{
	succeeded: "succeeded", failed: "failed", timedOut: "timed out", lost: "was lost",
	stopped: "was stopped", skipped: "was skipped", missed: "was missed",
}

// Sentence says how a run has ended, in Tug's own words alone.
func Sentence(run *tugv1.JobRun) string {
	text := "the run " + run.Id + " of " + run.Job + " " + endings[run.State]
	if run.Missed > 1 {
		text = fmt.Sprintf("%d runs of %s were missed", run.Missed, run.Job)
	}
	if run.Reason != "" {
		text += ": " + run.Reason
	}
	return text
}

// Warnings names, a sentence each, the jobs whose last run did not succeed.
func Warnings(p *state.Project) (lines []string) {
	for _, record := range p.State.Jobs {
		if run := Failure(p, record.Name); run != nil {
			lines = append(lines, Sentence(run))
		}
	}
	return lines
}
