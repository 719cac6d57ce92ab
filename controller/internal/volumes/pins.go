// Package volumes owns a project's pins, which record the node that holds each piece of its data: when one is made,
// when it counts as used, and when it may go. Nothing else adds or drops a pin. For the kinds of data, see package volume.
package volumes

import (
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/tugctl/tug/controller/internal/state"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/internal/targets"
	"github.com/tugctl/tug/internal/volume"
)

// Observe records what the reports, and the removal of nodes, have made certain.
func Observe(d *state.Draft) {
	for _, c := range d.State.Containers {
		status, node := d.Status(c), c.Replica.Node
		finished := status.GetState() == tugv1.ContainerState_CONTAINER_STATE_DONE && !d.IsStandIn(c)
		started := status.GetStartedAt() != nil || status.GetOutcome().GetStartedAt() != nil || finished
		// An old report on a stopped container must not bring back data that an operator has given up.
		if started && (c.Phase != tugv1.Phase_PHASE_STOPPING || d.World.Heard(node)) {
			markUsed(d, c)
			recordPaths(d, c)
		}
		// It may have started and written, with its report still on the way.
		refused := status.GetState() == tugv1.ContainerState_CONTAINER_STATE_FAILED
		if d.World.Node(node) == nil && c.Phase == tugv1.Phase_PHASE_STARTING && !refused {
			markUsed(d, c)
		}
	}
	for _, pin := range d.State.Pins {
		pin.Orphaned = pin.Orphaned || d.World.Node(pin.Node) == nil
	}
}

func markUsed(d *state.Draft, c *tugv1.Container) {
	service := d.DefinitionOf(c)
	for _, pin := range d.State.Pins {
		if volume.MountedBy(pin, service, c.Replica) {
			pin.Used, pin.Orphaned = true, false
		}
	}
}

// HasData is model.HasData for one replica, whose image may declare volumes that its file does not.
func HasData(p *state.Project, c state.Defined) bool {
	service := p.DefinitionOf(c)
	return model.HasData(service) || slices.ContainsFunc(p.State.Pins, func(pin *tugv1.Pin) bool {
		return volume.KindOf(pin) == volume.Anonymous && volume.MountedBy(pin, service, c.GetReplica())
	})
}

func mountedBy[D state.Defined](p *state.Project, pin *tugv1.Pin, all []D, counts func(D) bool) bool {
	return slices.ContainsFunc(all, func(c D) bool {
		return c.GetReplica().Node == pin.Node && volume.MountedBy(pin, p.DefinitionOf(c), c.GetReplica()) && counts(c)
	})
}

func always[D state.Defined](D) bool { return true }

// Written returns the pins that have been used, and those that a container may have written to by now.
// Only those bind a deploy: a service that Docker has refused to start is free to try another node.
func Written(d *state.Draft) []*tugv1.Pin {
	return slices.DeleteFunc(slices.Clone(d.State.Pins), func(pin *tugv1.Pin) bool {
		return !pin.Used && !mountedBy(&d.Project, pin, d.State.Containers, d.MayHaveStarted)
	})
}

// Binding returns the pins that bind some replicas when they are rescheduled.
// Data that no container can have written keeps nothing on a node that is being vacated.
func Binding(d *state.Draft, replicas []*tugv1.Target) []*tugv1.Pin {
	planned := func(c *tugv1.Container) bool { return c.Phase != tugv1.Phase_PHASE_STOPPING && !d.IsStandIn(c) }
	return slices.DeleteFunc(slices.Clone(d.State.Pins), func(pin *tugv1.Pin) bool {
		if pin.Used || mountedBy(&d.Project, pin, d.State.Containers, planned) {
			return false
		}
		return d.Vacating(pin.Node) || (d.Deploying() && !mountedBy(&d.Project, pin, replicas, always))
	})
}

// Add takes in the pins of a layout from placement, and forgets those that are left with no use.
func Add(d *state.Draft, placed []*tugv1.Pin) {
	known := map[volume.Location]*tugv1.Pin{}
	for _, pin := range d.State.Pins {
		known[volume.LocationOf(pin)] = pin
	}
	for _, pin := range placed {
		if old := known[volume.LocationOf(pin)]; old == nil {
			d.State.Pins = append(d.State.Pins, proto.CloneOf(pin))
		} else {
			// Only a release that has succeeded makes an external volume Tug's to delete.
			old.Deleting, old.External = pin.Deleting, pin.External || (old.External && d.Deploying())
		}
	}
	slices.SortStableFunc(d.State.Pins, volume.Compare)
	Prune(d)
}

// Prune forgets the pins that have never been used, and that no container or target mounts.
func Prune(d *state.Draft) {
	all := targets.All(d.State)
	d.State.Pins = slices.DeleteFunc(d.State.Pins, func(pin *tugv1.Pin) bool {
		mounted := func() bool {
			return mountedBy(&d.Project, pin, d.State.Containers, always) || mountedBy(&d.Project, pin, all, always)
		}
		return !pin.Used && !pin.Deleting && !mounted()
	})
}

// Adopt takes in Docker Compose's data. A project that has adopted before
// keeps its own pins, except where Compose has newer data for the same use.
func Adopt(d *state.Draft, adopted []*tugv1.Pin) {
	d.State.Pins = slices.DeleteFunc(d.State.Pins, func(old *tugv1.Pin) bool {
		return slices.ContainsFunc(adopted, func(pin *tugv1.Pin) bool { return volume.IDOf(pin) == volume.IDOf(old) })
	})
	for _, pin := range adopted {
		d.State.Pins = append(d.State.Pins, proto.CloneOf(pin))
	}
}

// UndoAdoption forgets the pins of an adoption that launched nothing, which are all that its project has.
func UndoAdoption(d *state.Draft) { d.State.Pins = nil }

// Users returns the services that mount some data, or are to, in name order.
func Users(p *state.Project, pin *tugv1.Pin) (services []string) {
	note := func(c state.Defined) {
		if r := c.GetReplica(); r.Node == pin.Node && volume.MountedBy(pin, p.DefinitionOf(c), r) {
			services = append(services, r.Service)
		}
	}
	for _, t := range slices.Concat(p.State.Targets, targets.Next(p.State)) {
		note(t)
	}
	for _, c := range p.State.Containers {
		note(c)
	}
	return state.Union(services, nil)
}

// BegunElsewhere reports whether a target would start on an empty copy of data that another, on a different node, has
// taken over. A release may place data anew that nothing has written to. goal are that release's replicas.
func BegunElsewhere(d *state.Draft, old, taker *tugv1.Target, goal []*tugv1.Replica) bool {
	if old.Replica.Node == taker.Replica.Node || old.Replica.Service == taker.Replica.Service {
		return false
	}
	return slices.ContainsFunc(d.State.Pins, func(pin *tugv1.Pin) bool {
		stillMounted := func(r *tugv1.Replica) bool { return volume.MountedBy(pin, d.GoalService(r.Service), r) }
		return !pin.Used && volume.MountedBy(pin, d.DefinitionOf(old), old.Replica) &&
			volume.MountedBySlot(pin, d.DefinitionOf(taker), taker.Replica.Slot) && !slices.ContainsFunc(goal, stillMounted)
	})
}
