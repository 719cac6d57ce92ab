package rollout

import (
	"cmp"
	"fmt"
	"slices"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

// uses reports whether a replica of the service mounts the pinned data.
func uses(service *tugv1.Service, r *tugv1.Replica, pin *tugv1.Pin) bool {
	switch {
	case pin.Node != r.Node:
		return false
	case pin.Target != "":
		return model.MountsAnonymous(service, r.Slot, pin)
	case pin.Service != "":
		return pin.Service == r.Service && pin.Slot == r.Slot && model.HasData(service)
	}
	return slices.ContainsFunc(service.Container.Mounts, func(m *tugv1.Mount) bool {
		if pin.Path != "" {
			return m.Source == pin.Path && model.InLastingFolder(m)
		}
		return m.Source == pin.Volume && m.Type == tugv1.MountType_MOUNT_TYPE_VOLUME
	})
}

// hasData is model.HasData for one replica, whose image may declare volumes that its file does not.
func (d *Draft) hasData(service *tugv1.Service, r *tugv1.Replica) bool {
	return model.HasData(service) || slices.ContainsFunc(d.goal().GetPins(), func(pin *tugv1.Pin) bool { return uses(service, r, pin) && pin.Target != "" })
}

// pinImageVolumes gives a replica a lasting volume for each VOLUME of its image
// that the file leaves unmounted. A database run without `volumes` keeps its data there.
func (d *Draft) pinImageVolumes(r *tugv1.Replica, declared []*tugv1.ImageVolume) {
	goal := d.goal()
	for _, volume := range declared {
		pin := &tugv1.Pin{
			Volume:  model.AnonymousVolume(d.State.Name, r.Service, r.Slot, volume.Target),
			Service: r.Service, Slot: r.Slot, Target: volume.Target, Node: r.Node,
		}
		same := func(p *tugv1.Pin) bool {
			return p.Service == pin.Service && p.Slot == pin.Slot && p.Target == pin.Target && p.Node == pin.Node
		}
		if volume.Service == r.Service && uses(d.service(goal, r.Service), r, pin) && !slices.ContainsFunc(goal.Pins, same) {
			goal.Pins = append(goal.Pins, pin)
		}
	}
}

// checkAnonymous refuses a project that would stop mounting an anonymous volume
// with data in it, and put an empty one in its place.
func (d *Draft) checkAnonymous(project *tugv1.Project, adopting bool) error {
	for _, pin := range d.State.Settled.GetPins() {
		was, now := d.service(d.State.Settled, pin.Service), model.Service(project, pin.Service)
		mounted := adopting || was == nil || model.MountsAnonymous(was, pin.Slot, pin)
		// One with a name goes only when the file drops it, as any named volume does.
		if pin.Target != "" && !model.IsVolumeName(pin.Target) && pin.Used && mounted && now != nil && !model.Covers(now.Container, pin.Target) && !model.MountsAnonymous(now, pin.Slot, pin) {
			return fmt.Errorf("%s: it has data in the anonymous volume at %q, which a service that rolls or has volumes_from does not keep; "+
				"leave it as it was, or mount a tmpfs or a named volume there to do without that data", pin.Service, pin.Target)
		}
	}
	return nil
}

// markPinsUsed records that a container has started with its data.
func (d *Draft) markPinsUsed(c *tugv1.Container) {
	for _, layout := range []*tugv1.Layout{d.State.Settled, d.State.Wanted} {
		for _, pin := range layout.GetPins() {
			if uses(d.definitionOf(c), c.Replica, pin) {
				pin.Used, pin.Orphaned = true, false
			}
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

// keepUsedPins settles the data that a release has written, though none of its containers is left.
func (d *Draft) keepUsedPins() {
	for _, pin := range d.State.Wanted.Pins {
		same := func(p *tugv1.Pin) bool {
			return p.Node == pin.Node && p.Volume == pin.Volume && p.Path == pin.Path && p.Service == pin.Service && p.Slot == pin.Slot && p.Target == pin.Target
		}
		if pin.Used && !slices.ContainsFunc(d.State.Settled.GetPins(), same) {
			d.State.Settled = cmp.Or(d.State.Settled, &tugv1.Layout{})
			d.State.Settled.Pins = append(d.State.Settled.Pins, pin)
		}
	}
}

// mayHaveStarted is false only for a container that Docker has refused to
// start. Such a service has written nothing, and is free to try another node.
func (d *Draft) mayHaveStarted(c *tugv1.Container) bool {
	status := d.status(c)
	return !d.world.Heard(c.Replica.Node) || status.GetState() != tugv1.ContainerState_CONTAINER_STATE_FAILED || status.StartedAt != nil
}
