package client

import (
	"context"
	"crypto/rand"
	"time"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// Job returns one job of a project, with its runs.
func (c *Client) Job(ctx context.Context, project, job string) (*tugv1.JobStatus, error) {
	response, err := Call(ctx, c, c.Jobs.ListJobs, &tugv1.ListJobsRequest{Project: project, Job: job})
	if jobs := response.GetJobs(); len(jobs) > 0 {
		return jobs[0], nil
	}
	return nil, err
}

// RunJob asks for one run, however often the call has to be repeated.
func (c *Client) RunJob(ctx context.Context, project, job string) (*tugv1.JobRun, error) {
	response, err := Call(ctx, c, c.Jobs.RunJob, &tugv1.RunJobRequest{Project: project, Job: job, RequestId: rand.Text()})
	return response.GetRun(), err
}

// RunWatcher says how to wait for a run.
type RunWatcher struct {
	// Patience is how long the cluster may be out of reach before the wait ends.
	Patience time.Duration
	// Until gets the run as it changes, and ends the wait early by returning true. It may be nil.
	Until func(*tugv1.JobRun) bool
}

// AwaitRun follows a run to its end, across changes of leader. With an error it returns what was last known.
func (c *Client) AwaitRun(ctx context.Context, project string, run *tugv1.JobRun, w RunWatcher) (*tugv1.JobRun, error) {
	request := &tugv1.WatchJobRunRequest{Project: project, Job: run.GetJob(), Run: run.GetId()}
	finished := false
	take := func(news *tugv1.JobRun) { run, finished = news, w.Until != nil && w.Until(news) || HasEnded(news) }
	if take(run); finished {
		return run, nil
	}
	stream := func(ctx context.Context) (answered bool, err error) {
		ctx, leave := context.WithCancel(ctx)
		defer leave()
		err = Receive(ctx, c.Jobs.WatchJobRun, request, func(message *tugv1.WatchJobRunResponse) {
			if answered = true; !finished {
				take(message.GetRun())
			}
			if finished {
				leave()
			}
		})
		return answered, err
	}
	err := Follow(ctx, w.Patience, stream, func() bool { return finished }, func() {})
	return run, c.Explain(ctx, err)
}

// HasEnded reports whether a run's state is final.
func HasEnded(run *tugv1.JobRun) bool { return run.GetEndedAt() != nil }

// WasLaunched reports whether a node has been told to run it, so that it may have output.
func WasLaunched(run *tugv1.JobRun) bool { return run.GetConfigHash() != "" }

// CurrentRun returns the job's run that is under way or first in line, or nil.
func CurrentRun(job *tugv1.JobStatus) (current *tugv1.JobRun) {
	for _, run := range job.GetRuns() {
		if !HasEnded(run) {
			current = run
		}
	}
	return current
}

// LastRun returns the job's run that ended last, or nil. It may stand for a due time that started none.
func LastRun(job *tugv1.JobStatus) (last *tugv1.JobRun) {
	for _, run := range job.GetRuns() {
		if HasEnded(run) && (last == nil || run.GetEndedAt().AsTime().After(last.GetEndedAt().AsTime())) {
			last = run
		}
	}
	return last
}
