package events

import (
	"github.com/tugctl/tug/controller/internal/jobs"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// OfJobRun describes how a run has ended.
func OfJobRun(project string, run *tugv1.JobRun) *tugv1.Event {
	return &tugv1.Event{
		Kind: tugv1.EventKind_EVENT_KIND_JOB, Project: project, Service: run.Job, Node: run.Node, Message: jobs.Sentence(run),
	}
}

// OfJobRequest returns the event of an operator who did something to a run.
func OfJobRequest(author, project, did, job, run string) *tugv1.Event {
	return &tugv1.Event{
		Kind: tugv1.EventKind_EVENT_KIND_JOB, Author: author, Project: project, Service: job,
		Message: did + " the run " + run + " of " + job,
	}
}
