package rollout

import (
	"slices"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// Remove takes all of the project off its nodes. Its data stays, and stays
// pinned for a later deploy, unless volumes is set.
func (d *Draft) Remove(volumes bool) {
	d.supersede()
	state := d.State
	state.Removed, state.RemoveVolumes = true, volumes
	state.Attempt++
	if state.Adoption != nil {
		state.Adoption.Complete = false
	}
	old := state.Settled
	state.Settled = &tugv1.Layout{Home: old.GetHome(), Subnets: old.GetSubnets(), Pins: old.GetPins()}
	if volumes {
		// Host paths and external volumes are not Tug's to delete, so they are only forgotten.
		state.Settled.Pins = slices.DeleteFunc(state.Settled.Pins, func(pin *tugv1.Pin) bool { return (pin.Volume == "" && pin.Path == "") || pin.External })
		state.Paths, state.Adoption = nil, nil
	}
}

func (d *Draft) advanceRemoval() {
	state := d.State
	if state.RemoveVolumes {
		state.Settled.Pins = slices.DeleteFunc(state.Settled.Pins, func(pin *tugv1.Pin) bool {
			report := d.Reports[pin.Node]
			return d.world.Node(pin.Node) == nil || slices.Contains(report.GetDeletedVolumes(), pin.Volume) || (pin.Path != "" && report.GetPathsDeleted())
		})
		state.RemoveVolumes = false
		for _, pin := range state.Settled.Pins {
			// A volume that its node would not delete stays listed, so that the user is told.
			pin.External = pin.External || slices.Contains(d.Reports[pin.Node].GetKeptVolumes(), pin.Volume)
			state.RemoveVolumes = state.RemoveVolumes || !pin.External
		}
	}
	if d.Vacated() {
		state.Settled.Subnets = nil
	}
}

// Vacated reports whether the project has been removed, and every node has done its part.
func (p *Project) Vacated() bool {
	return p.State.Removed && !p.State.RemoveVolumes && len(p.State.Containers) == 0 && len(p.Reports) == 0
}

// Dormant reports whether nothing of the project runs, or is meant to.
func (p *Project) Dormant() bool {
	return len(p.State.Containers) == 0 && len(p.State.Settled.GetReleases()) == 0
}

// Pristine reports whether the project is dormant and has no data. A failed first fetch leaves it so.
func (p *Project) Pristine() bool {
	unbegun := p.State.Adoption != nil && !p.State.Adoption.Begun
	return p.Dormant() && (len(p.State.Settled.GetPins()) == 0 || unbegun)
}
