package rollout

import (
	"slices"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

// uses reports whether a replica of the service mounts the pinned data.
func uses(service *tugv1.Service, r *tugv1.Replica, pin *tugv1.Pin) bool {
	if pin.Node != r.Node {
		return false
	}
	if pin.Volume == "" {
		return pin.Service == r.Service && pin.Slot == r.Slot && model.HasData(service)
	}
	return slices.ContainsFunc(service.Container.Mounts, func(m *tugv1.Mount) bool { return m.Source == pin.Volume })
}

// markPinsUsed records that a container has started with its data.
func (d *Draft) markPinsUsed(c *tugv1.Container) {
	for _, layout := range []*tugv1.Layout{d.State.Settled, d.State.Wanted} {
		for _, pin := range layout.GetPins() {
			pin.Used = pin.Used || uses(d.definitionOf(c), c.Replica, pin)
		}
	}
}

// keepPins returns the pins that have been used, and those that a container for which may holds might use.
func (d *Draft) keepPins(pins []*tugv1.Pin, may func(*tugv1.Container) bool) []*tugv1.Pin {
	return slices.DeleteFunc(slices.Clone(pins), func(pin *tugv1.Pin) bool {
		return !pin.Used && !slices.ContainsFunc(d.State.Containers, func(c *tugv1.Container) bool {
			return uses(d.definitionOf(c), c.Replica, pin) && may(c)
		})
	})
}

// mayHaveStarted is false only for a container that Docker has refused to
// start. Such a service has written nothing, and is free to try another node.
func (d *Draft) mayHaveStarted(c *tugv1.Container) bool {
	status := d.status(c)
	return !d.world.Heard(c.Replica.Node) || status.GetState() != tugv1.ContainerState_CONTAINER_STATE_FAILED || status.StartedAt != nil
}
