package release

import (
	"github.com/tugctl/tug/controller/internal/state"
	"github.com/tugctl/tug/controller/internal/transfer"
	"github.com/tugctl/tug/controller/internal/volumes"
)

// Remove takes every target from a project. Its data stays, and stays pinned for a later deploy, unless withVolumes is set.
func Remove(d *state.Draft, withVolumes bool) {
	Supersede(d)
	s := d.State
	if s.RemoveVolumes {
		volumes.CancelDeletions(d)
	}
	s.Removed, s.RemoveVolumes = true, false
	s.Targets, s.Services, s.Hosts, s.Unschedulable = nil, nil, nil, nil
	s.Stopped = nil
	s.Attempt++
	if s.Adoption != nil {
		s.Adoption.Complete = false
	}
	if withVolumes {
		volumes.DeleteAll(d)
		transfer.DeleteAllKept(d)
		s.Adoption, s.DeleteLogs = nil, true
	}
}
