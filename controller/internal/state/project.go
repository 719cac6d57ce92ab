// Package state holds a project's record, and the indexes and plain questions that all its readers share.
// It decides nothing and does no I/O.
package state

import (
	"cmp"
	"slices"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/internal/targets"
)

// Project is all that is known about one project. Others hold pointers into it,
// so it is changed only through a Draft.
type Project struct {
	State       *tugv1.ProjectState
	Releases    map[uint64]*tugv1.Release
	Definitions map[uint64]*tugv1.Project
	// Reports holds the latest report from each node that has something of the project.
	Reports map[string]*tugv1.Report
	// JobHistories is by job. A history is replaced, and never changed.
	JobHistories map[string]*tugv1.JobHistory
}

// New returns a project that has had no release.
func New(name string) *Project {
	return &Project{
		State:       &tugv1.ProjectState{Name: name},
		Releases:    map[uint64]*tugv1.Release{},
		Definitions: map[uint64]*tugv1.Project{},
		Reports:     map[string]*tugv1.Report{},

		JobHistories: map[string]*tugv1.JobHistory{},
	}
}

// Newest returns the newest release, or nil before the first.
func (p *Project) Newest() *tugv1.Release { return p.Releases[p.State.Release] }

// Base returns the release that a change builds on: the last good one, else the newest, or nil.
func (p *Project) Base() *tugv1.Release { return cmp.Or(p.Releases[p.State.LastGood], p.Newest()) }

// Deploying reports whether a release is under way.
func (p *Project) Deploying() bool { return p.State.Active != nil }

// RollingBackTo returns the release to which the one under way returns, or zero.
func (p *Project) RollingBackTo() uint64 {
	if p.Deploying() {
		return p.Newest().RollbackTo
	}
	return 0
}

// Goal is [targets.Goal].
func (p *Project) Goal() *tugv1.Layout { return targets.Goal(p.State) }

// Baseline is [targets.Baseline].
func (p *Project) Baseline() *tugv1.Layout { return targets.Baseline(p.State) }

// GoalService returns a service as the goal defines it, or nil.
func (p *Project) GoalService(name string) *tugv1.Service {
	if p.Deploying() {
		return model.Service(p.Definitions[p.State.Release], name)
	}
	return model.Service(p.Definitions[p.State.Services[name]], name)
}

// BaselineService returns a service as the baseline defines it, or nil.
func (p *Project) BaselineService(name string) *tugv1.Service {
	return model.Service(p.Definitions[p.baselineServices()[name]], name)
}

func (p *Project) baselineServices() map[string]uint64 {
	if p.Deploying() {
		return p.State.Active.PreviousServices
	}
	return p.State.Services
}

// Defined is a container or a target: a replica, and the release that defines it.
type Defined interface {
	GetRelease() uint64
	GetReplica() *tugv1.Replica
}

// DefinitionOf returns the service that a container or a target runs.
func (p *Project) DefinitionOf(c Defined) *tugv1.Service {
	return model.Service(p.Definitions[c.GetRelease()], c.GetReplica().GetService())
}

// InService indexes the containers that are not on their way out.
func (p *Project) InService() map[ContainerID]*tugv1.Container {
	index := make(map[ContainerID]*tugv1.Container, len(p.State.Containers))
	for _, c := range p.State.Containers {
		if !targets.Leaving(c) {
			index[IDOf(c.Replica)] = c
		}
	}
	return index
}

// Runs returns the services that have a container on a node, in name order.
func (p *Project) Runs(node string) (services []string) {
	for _, c := range p.State.Containers {
		if c.Replica.Node == node && c.Phase != tugv1.Phase_PHASE_DONE {
			services = append(services, c.Replica.Service)
		}
	}
	return slices.Compact(services)
}

// Placed is Runs with the jobs that have finished on the node.
func (p *Project) Placed(node string) (services []string) {
	for _, c := range p.State.Containers {
		if c.Replica.Node == node {
			services = append(services, c.Replica.Service)
		}
	}
	return slices.Compact(services)
}

// Vacated reports whether the project has been removed, and every node has done its part.
func (p *Project) Vacated() bool {
	return p.State.Removed && !p.State.RemoveVolumes && len(p.State.Containers) == 0 && len(p.Reports) == 0
}

// Dormant reports whether nothing of the project runs, or was meant to before the release under way.
func (p *Project) Dormant() bool {
	return len(p.State.Containers) == 0 && len(p.baselineServices()) == 0
}

// Pristine reports whether the project is dormant and has no data. A failed first fetch leaves it so.
func (p *Project) Pristine() bool {
	adoptionPending := p.State.Adoption != nil && !p.State.Adoption.Begun
	hasData := slices.ContainsFunc(p.State.Pins, func(pin *tugv1.Pin) bool { return pin.Used || !p.Deploying() })
	return p.Dormant() && (!hasData || adoptionPending)
}

// Prepared reports whether a release is under way, and every node has what it needs for it.
func (p *Project) Prepared() bool { return p.Deploying() && AllPrepared(p.Goal().Replicas) }
