package reconcile

import (
	"slices"

	"github.com/tugctl/tug/controller/internal/state"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

// stopped reports whether an operator has stopped the slot's service. A stopped job only loses its schedules.
func (s *slot) stopped() bool {
	def := s.service.definition
	return s.d.NeedsNoContainer(def) || s.d.Stopped(def.Name) && !model.IsJob(def)
}

// stopServices takes out the containers of the stopped services, each after those of the stopped services that need it.
func (p *pass) stopServices() {
	if len(p.d.State.Stopped) == 0 {
		return
	}
	for _, service := range p.services {
		if !service.slots[0].stopped() || slices.ContainsFunc(p.services, service.awaitsStopOf) {
			continue
		}
		for _, s := range service.slots {
			for _, c := range s.old {
				if OutlivesStop(p.d, c) {
					s.retire(c)
				}
			}
		}
	}
}

// awaitsStopOf reports whether another service is being stopped, needs this one, and still has a container that can answer.
func (s *service) awaitsStopOf(other *service) bool {
	// Services of different releases might depend on each other in a circle.
	needs := other.release >= s.release && slices.Contains(model.Needs(other.definition), s.definition.Name)
	return needs && other.slots[0].stopped() && slices.ContainsFunc(other.slots, func(slot *slot) bool {
		return slices.ContainsFunc(slot.old, func(c *tugv1.Container) bool {
			return OutlivesStop(slot.d, c) && slot.d.World.Online(c.Replica.Node)
		})
	})
}

// OutlivesStop reports whether a stop of its service has yet to remove a container. One that has finished its work
// stays, as the record that keeps a start from repeating that work.
func OutlivesStop(d *state.Draft, c *tugv1.Container) bool {
	finished := c.Phase == tugv1.Phase_PHASE_DONE && !d.ExitedEarly(c)
	return !finished && !model.IsJob(d.DefinitionOf(c)) && !d.Gone(c)
}
