package rollout

import (
	"cmp"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

// converge launches and stops what it can, towards the goal. A release changes
// nothing until every node is prepared, and then goes in dependency order.
// Outside a release nothing waits for a dependency, so that an old container
// can come back after the migration before it has failed.
func (d *Draft) converge() {
	goal := d.goal()
	if d.Deploying() && !allPrepared(goal) {
		return
	}
	replicas, wanted := byService(goal), places(goal)
	slots := map[slot][]*tugv1.Container{}
	for _, c := range d.State.Containers {
		slots[slotOf(c.Replica)] = append(slots[slotOf(c.Replica)], c)
	}

	// Judged before any launch, so that the order of names does not matter.
	due, serving := map[string]bool{}, d.serving()
	for name := range goal.GetReleases() {
		due[name] = d.unmetDependency(name, replicas, serving) == nil
	}
	for _, name := range slices.Sorted(maps.Keys(replicas)) {
		for _, r := range replicas[name] {
			if due[name] && prepared(r) {
				d.fill(r, slots[slotOf(r)], wanted)
			}
			delete(slots, slotOf(r))
		}
	}

	// What is left has no slot in the goal. It serves until all else is ready.
	if !d.Deploying() || d.allReady() {
		for _, containers := range slots {
			for _, c := range containers {
				d.enter(c, tugv1.Phase_PHASE_STOPPING)
			}
		}
	}
	slices.SortStableFunc(d.State.Containers, func(a, b *tugv1.Container) int { return compareSlots(a.Replica, b.Replica) })
}

func compareSlots(a, b *tugv1.Replica) int {
	return cmp.Or(cmp.Compare(a.Service, b.Service), cmp.Compare(a.Slot, b.Slot))
}

// unmetDependency returns a dependency for which a service of the release must still wait, or nil.
func (d *Draft) unmetDependency(name string, replicas map[string][]*tugv1.Replica, serving map[place]*tugv1.Container) *tugv1.Dependency {
	if !d.Deploying() {
		return nil
	}
	for _, dependency := range d.service(d.State.Wanted, name).DependsOn {
		for _, r := range replicas[dependency.Service] {
			if !d.meets(serving[placeOf(r)], dependency.Condition) {
				return dependency
			}
		}
	}
	return nil
}

func (d *Draft) meets(c *tugv1.Container, condition tugv1.Condition) bool {
	switch {
	case c == nil:
		return false
	case c.Phase == tugv1.Phase_PHASE_DONE:
		return true
	case condition == tugv1.Condition_CONDITION_COMPLETED:
		return false
	case condition == tugv1.Condition_CONDITION_HEALTHY:
		return d.status(c).GetState() == tugv1.ContainerState_CONTAINER_STATE_READY
	default:
		return d.status(c).GetStartedAt() != nil
	}
}

// fill moves one slot towards its replica. present is the slot's containers.
func (d *Draft) fill(r *tugv1.Replica, present []*tugv1.Container, wanted map[place]bool) {
	var current *tugv1.Container
	blocked, alternate, done := false, false, false
	for _, c := range present {
		if placeOf(c.Replica) == placeOf(r) {
			current = c
			continue
		}
		alternate, done = c.Alternate, done || c.Phase == tugv1.Phase_PHASE_DONE
		d.enter(c, tugv1.Phase_PHASE_STOPPING)
		// On one node the agent orders the two, and creates the new one first.
		blocked = blocked || (c.Replica.Node != r.Node && d.lingers(c))
	}

	switch {
	case current != nil && !leaving(current):
		d.keep(current)
	case blocked:
	case current != nil:
		d.launch(current, wanted)
	default:
		c := &tugv1.Container{Replica: proto.CloneOf(r), Alternate: alternate}
		d.State.Containers = append(d.State.Containers, c)
		d.launch(c, wanted)
		// Only a release runs again what has finished.
		if done && !d.Deploying() && model.RunOnce(d.Definitions[c.Release])[r.Service] {
			d.enter(c, tugv1.Phase_PHASE_DONE)
		}
	}
}

// keep carries a container into the goal's release. A new release gives one that is not ready a fresh start.
func (d *Draft) keep(c *tugv1.Container) {
	release := d.goal().Releases[c.Replica.Service]
	if d.Deploying() && c.Release != release && !d.meets(c, tugv1.Condition_CONDITION_HEALTHY) {
		c.Attempt = d.State.Attempt
	}
	c.Release = release
}

// launch puts a container in its node's plan, and takes out the unwanted ones in its way.
func (d *Draft) launch(c *tugv1.Container, wanted map[place]bool) {
	c.Release, c.Attempt = d.goal().Releases[c.Replica.Service], d.State.Attempt
	d.enter(c, tugv1.Phase_PHASE_STARTING)
	for _, other := range d.State.Containers {
		if other.Replica.Node != c.Replica.Node || slotOf(other.Replica) == slotOf(c.Replica) || wanted[placeOf(other.Replica)] {
			continue
		}
		retired := d.service(d.goal(), other.Replica.Service) == nil
		if portsClash(c.Replica, other.Replica) || (retired && shareData(d.definitionOf(c), d.definitionOf(other))) {
			d.enter(other, tugv1.Phase_PHASE_STOPPING)
		}
	}
}

func portsClash(a, b *tugv1.Replica) bool {
	for _, x := range a.Bindings {
		for _, y := range b.Bindings {
			if model.PortsClash(x.Port, y.Port) {
				return true
			}
		}
	}
	return false
}

// shareData reports whether two services write to the same place, as a renamed database and its old self do.
func shareData(a, b *tugv1.Service) bool {
	for _, x := range a.Container.Mounts {
		for _, y := range b.Container.Mounts {
			if x.Source == y.Source && model.HoldsData(x) && model.HoldsData(y) {
				return true
			}
		}
	}
	return false
}
