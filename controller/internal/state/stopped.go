package state

import (
	"slices"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

// Stopped reports whether an operator has stopped a service. It keeps its targets, and is to have no container.
// A job that is stopped follows no schedule.
//
// A deploy starts the service only when it reaches it, so that the old version never runs in between.
func (p *Project) Stopped(service string) bool {
	return p.StaysStopped(service) || slices.Contains(p.State.Stopped, service) && p.State.Services[service] != p.State.Release
}

// StaysStopped reports whether a service is stopped, and no release under way is to start it.
func (p *Project) StaysStopped(service string) bool {
	return slices.Contains(p.State.Stopped, service) && !slices.Contains(p.State.Active.GetStarts(), service)
}

// NeedsNoContainer reports whether a service needs no container, since it stays stopped, or is a hook of one that does.
// A release that runs no jobs still records a hook as done, so that a start does not run it.
func (p *Project) NeedsNoContainer(s *tugv1.Service) bool {
	waits := !model.OnlyInDeploys(s) || model.IsHook(s) && !p.SkipsJobs()
	return waits && p.StaysStopped(model.SlotOwner(s))
}

// StoppedServices returns the services that are stopped, in name order.
func (p *Project) StoppedServices() []string {
	return slices.DeleteFunc(slices.Clone(p.State.Stopped), func(name string) bool { return !p.Stopped(name) })
}
