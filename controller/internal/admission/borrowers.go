package admission

import (
	"github.com/tugctl/tug/controller/internal/errdefs"
	"github.com/tugctl/tug/controller/internal/state"
	"github.com/tugctl/tug/controller/internal/volumes"
)

// checkBorrowers refuses to move or replace a volume while another project mounts it as external.
func (c *Checker) checkBorrowers(p *state.Project) error {
	for _, change := range p.Newest().Data {
		for other := range c.Projects {
			for _, pin := range other.State.Pins {
				borrowed := other.State.Name != p.State.Name && pin.Node == change.From && pin.Volume == change.Name
				if borrowed && len(volumes.Users(other, pin)) > 0 {
					return errdefs.Refused.Errorf("another project mounts %s on %s; scale its services to 0 first", change.Name, change.From)
				}
			}
		}
	}
	return nil
}
