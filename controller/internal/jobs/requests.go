package jobs

import (
	"slices"
	"strings"

	"github.com/tugctl/tug/controller/internal/errdefs"
	"github.com/tugctl/tug/controller/internal/state"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

// find returns a job, or an error that lists those that there are.
func find(d *state.Draft, name string) (*job, error) {
	if record := d.Job(name); record != nil {
		return &job{d: d, JobState: record, result: &Result{}}, nil
	}
	var names []string
	for _, record := range d.State.Jobs {
		names = append(names, record.Name)
	}
	switch goal := d.GoalService(name); {
	case model.IsTriggered(goal):
		return nil, errdefs.NotFound.Errorf("the job %s is not deployed yet; wait for release %d to end", name, d.State.Release)
	case goal != nil:
		return nil, errdefs.NotFound.Errorf("%s is under `services`, not `jobs`; to run a command in it, use `tugctl run %[1]s`", name)
	case len(names) == 0:
		return nil, errdefs.NotFound.Errorf("%s has no job %q, nor any other", d.State.Name, name)
	}
	return nil, errdefs.NotFound.Errorf("%s has no job %q; it has %s", d.State.Name, name, strings.Join(names, ", "))
}

// ErrNoManual refuses an operator who would run a job that its file keeps for its schedule.
func ErrNoManual(job string) error {
	return errdefs.Refused.Errorf("the job %s runs only on its schedule, since its file has `triggers.manual: false`", job)
}

// Request puts an operator's run in line, and returns its ID. isNew is false if the request has been made before.
func Request(d *state.Draft, author string, request *tugv1.RunJobRequest) (id string, isNew bool, err error) {
	j, err := find(d, request.Job)
	if err != nil {
		return "", false, err
	}
	for _, run := range j.describeRuns() {
		if request.RequestId != "" && run.RequestId == request.RequestId {
			return run.Id, false, nil
		}
	}
	switch {
	case j.definition() == nil:
		return "", false, errdefs.Refused.Errorf("the job %s is being removed", j.Name)
	case d.Stopped(j.Name):
		return "", false, errdefs.Refused.Errorf("the job %s is stopped; start it with `tugctl start %[1]s`", j.Name)
	case j.definition().Triggers.NoManual:
		return "", false, ErrNoManual(j.Name)
	case len(j.Runs) >= MaxOpen:
		return "", false, errdefs.Refused.Errorf("the job %s has %d runs that have not ended, which is the limit; "+
			"`tugctl job ls %[1]s` shows them", j.Name, MaxOpen)
	}
	run := j.newRun()
	run.Author, run.RequestId = author, request.RequestId
	j.Runs = append(j.Runs, &tugv1.OpenRun{Run: run, Queues: true, Expires: true})
	return run.Id, true, nil
}

// Stop stops a run, or calls it off. It reports whether that changed anything.
func Stop(d *state.Draft, author string, request *tugv1.StopJobRunRequest) (changed bool, err error) {
	j, err := find(d, request.Job)
	if err != nil {
		return false, err
	}
	i := slices.IndexFunc(j.Runs, func(open *tugv1.OpenRun) bool { return open.Run.Id == request.Run })
	switch reason := author + " stopped it"; {
	case i < 0 || j.Runs[i].EndsAs != 0:
		return false, nil
	case j.Runs[i] == j.launched():
		j.stop(j.Runs[i], stopped, reason)
	default:
		j.end(j.Runs[i].Run, stopped, reason)
	}
	return true, nil
}
