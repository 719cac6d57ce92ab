package leader

import (
	"maps"
	"slices"

	"github.com/tugctl/tug/controller/internal/errdefs"
	"github.com/tugctl/tug/controller/internal/events"
	"github.com/tugctl/tug/controller/internal/jobs"
	"github.com/tugctl/tug/controller/internal/restore"
	"github.com/tugctl/tug/controller/internal/state"
	"github.com/tugctl/tug/controller/internal/store"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// Jobs lists, runs and stops the jobs that have triggers. Package jobs has the rules.
type Jobs struct {
	term     *term
	projects *projectTable
	holds    *restore.Holds
	drafts   *drafter
	stepper  *stepper
}

// List describes a project's jobs, or the one that is named.
func (js *Jobs) List(project, job string) (list []*tugv1.JobStatus, err error) {
	err = js.onDraft(project, func(d *state.Draft) error {
		if list, err = jobs.List(d, job); js.holds.Held(project) {
			for _, status := range list {
				status.Next, status.Suspended = nil, "the project is held after a restore"
			}
		}
		return err
	})
	return list, err
}

func (js *Jobs) onDraft(name string, read func(*state.Draft) error) error {
	return onProject(js.term, js.projects, name, func(p *project) error { return read(js.drafts.of(p)) })
}

// Run asks for a run. When it returns, that is in etcd.
func (js *Jobs) Run(author string, request *tugv1.RunJobRequest) (*tugv1.JobRun, error) {
	return js.change(request.Project, request.Job, func(d *state.Draft) (string, *tugv1.Event, error) {
		id, isNew, err := jobs.Request(d, author, request)
		if !isNew {
			return id, nil, err
		}
		return id, events.OfJobRequest(author, request.Project, "asked for", request.Job, id), nil
	})
}

// Stop stops a run, or calls it off.
func (js *Jobs) Stop(author string, request *tugv1.StopJobRunRequest) (*tugv1.JobRun, error) {
	return js.change(request.Project, request.Job, func(d *state.Draft) (string, *tugv1.Event, error) {
		changed, err := jobs.Stop(d, author, request)
		if !changed {
			return request.Run, nil, err
		}
		return request.Run, events.OfJobRequest(author, request.Project, "stopped", request.Job, request.Run), nil
	})
}

// change stores what decide does to a run, and describes that run. With no event, decide has done nothing.
func (js *Jobs) change(name, job string, decide func(*state.Draft) (run string, did *tugv1.Event, err error)) (*tugv1.JobRun, error) {
	return withProject(js.term, js.projects, name, func(p *project) (*tugv1.JobRun, error) {
		if err := js.holds.CheckNotPaused(&p.Project); err != nil {
			return nil, err
		}
		if js.holds.Held(name) {
			return nil, errdefs.Refused.Errorf("%s is held after a restore, and runs no job until its deploy has begun to run", name)
		}
		// A hold may just have ended, and the next step gives up every run that it finds.
		if err := js.stepper.apply(p, js.drafts.of(p)); err != nil {
			return nil, err
		}
		draft := js.drafts.of(p)
		run, event, err := decide(draft)
		if err == nil && event != nil {
			err = js.stepper.apply(p, draft, event)
		}
		if err != nil {
			return nil, err
		}
		return jobs.Run(js.drafts.of(p), job, run)
	})
}

// Follow describes a run, and returns a channel that is closed when that may have changed.
func (js *Jobs) Follow(request *tugv1.WatchJobRunRequest) (run *tugv1.JobRun, changed <-chan struct{}, err error) {
	err = onProject(js.term, js.projects, request.Project, func(p *project) error {
		changed = p.changed.Next()
		run, err = jobs.Run(js.drafts.of(p), request.Job, request.Run)
		return err
	})
	return run, changed, err
}

// stepJobs takes the decisions about the jobs of a draft that has been advanced.
func (s *stepper) stepJobs(batch *store.Batch, p *project, draft *state.Draft) {
	var result jobs.Result
	if !s.holds.Held(p.State.Name) {
		result = jobs.Advance(draft, s.term.etcd.Generation)
	}
	for _, run := range result.News {
		s.term.record(batch, events.OfJobRun(p.State.Name, run))
	}
	s.queue.jobAlarms.set(p, result.Next)
}

// saveJobHistories adds to the batch the histories that differ from before. One that changed has a new pointer.
func saveJobHistories(batch *store.Batch, p, before *state.Project) {
	for _, job := range slices.Sorted(maps.Keys(p.JobHistories)) {
		if history := p.JobHistories[job]; history != before.JobHistories[job] {
			batch.PutJobHistory(p.State.Name, job, history)
		}
	}
	for _, job := range slices.Sorted(maps.Keys(before.JobHistories)) {
		if _, kept := p.JobHistories[job]; !kept {
			batch.DeleteJobHistory(p.State.Name, job)
		}
	}
}
