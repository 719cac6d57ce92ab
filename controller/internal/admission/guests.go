package admission

import (
	"github.com/tugctl/tug/controller/internal/errdefs"
	"github.com/tugctl/tug/controller/internal/state"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/placement"
)

// Guests refuses a release that would take a network from under other projects. next is nil for the project's
// removal. The refusal names only the projects that the caller may know of.
func (c *Checker) Guests(p *state.Project, next *tugv1.Project, caller Caller) error {
	visible := func(project string) bool {
		return caller.Limited == nil || model.MatchesProject(caller.Limited.Projects, project)
	}
	return errdefs.Refused.Wrap(placement.CheckGuests(c.Placement, p.State, next, visible))
}
