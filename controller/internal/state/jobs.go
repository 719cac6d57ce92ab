package state

import (
	"slices"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

// IsRun reports whether a container is a run of a job that has triggers. It runs no target, and no release replaces it.
func IsRun(c *tugv1.Container) bool { return c.GetRun() != nil }

// IsStandIn reports whether a container only holds the slot of a job that has triggers. It is never created.
func (p *Project) IsStandIn(c *tugv1.Container) bool {
	return !IsRun(c) && model.IsTriggered(p.DefinitionOf(c))
}

// WithoutRuns returns the containers that releases and evictions replace.
func (p *Project) WithoutRuns() []*tugv1.Container {
	if !slices.ContainsFunc(p.State.Containers, IsRun) {
		return p.State.Containers
	}
	return slices.DeleteFunc(slices.Clone(p.State.Containers), IsRun)
}

// RunOf returns the container of a job's run, or nil. A job has at most one, which may be on its way out.
func (p *Project) RunOf(job string) *tugv1.Container {
	for _, c := range p.State.Containers {
		if IsRun(c) && c.Replica.Service == job {
			return c
		}
	}
	return nil
}

// Job returns the record of a job that has triggers, or nil.
func (p *Project) Job(name string) *tugv1.JobState {
	for _, job := range p.State.Jobs {
		if job.Name == name {
			return job
		}
	}
	return nil
}
