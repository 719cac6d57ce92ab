package rollout

import (
	"cmp"
	"maps"
	"slices"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

// converge launches and stops what it can, towards the goal. A release changes
// nothing until every node is prepared, and then goes in dependency order.
// Outside a release nothing waits for a dependency, so that an old container
// can come back after the migration before it has failed. Nor does a replica
// that the release leaves as it is, and that a lost node has taken with it.
func (d *Draft) converge() {
	goal := d.goal()
	open := !d.Deploying() || allPrepared(goal)
	replicas, wanted := byService(goal), places(goal)
	slots := map[slot][]*tugv1.Container{}
	for _, c := range d.State.Containers {
		slots[slotOf(c.Replica)] = append(slots[slotOf(c.Replica)], c)
	}

	if d.Deploying() {
		d.finishEvictions(slots)
	}

	// Judged before any launch, so that the order of names does not matter.
	due, serving := map[string]bool{}, d.serving()
	for name := range goal.GetReleases() {
		due[name] = open && d.unmetDependency(name, replicas, serving) == nil
	}
	for _, name := range slices.Sorted(maps.Keys(replicas)) {
		var turns []*turn
		onlyMoves := !due[name] && d.onlyMoves(name, replicas[name])
		for _, r := range replicas[name] {
			if present := slots[slotOf(r)]; prepared(r) && (due[name] || (onlyMoves && d.isUprooted(r, present))) {
				turns = append(turns, d.newTurn(r, present))
			}
			delete(slots, slotOf(r))
		}
		d.advance(turns, wanted)
	}

	// What is left has no slot in the goal. It serves until all else is ready.
	if !d.Deploying() || (open && d.allReady()) {
		for _, containers := range slots {
			for _, c := range containers {
				d.retire(c)
			}
		}
	}
	slices.SortStableFunc(d.State.Containers, func(a, b *tugv1.Container) int { return compareSlots(a.Replica, b.Replica) })
}

// finishEvictions stops the containers whose addresses were taken over before the release
// began. That cannot wait for their slots' turns, which the release may never come to.
func (d *Draft) finishEvictions(slots map[slot][]*tugv1.Container) {
	settled, wanted := places(d.State.Settled), places(d.State.Wanted)
	for _, containers := range slots {
		for _, c := range containers {
			if !settled[placeOf(c.Replica)] || leaving(c) || !d.world.Heard(c.Replica.Node) || !d.meets(c, tugv1.Condition_CONDITION_UNSPECIFIED) {
				continue
			}
			for _, old := range containers {
				// One that this release has launched takes over from c, not the other way round.
				if old.Replica.Node != c.Replica.Node && old.Alternate == c.Alternate && !wanted[placeOf(old.Replica)] && old.Release != d.State.Release {
					d.enter(old, tugv1.Phase_PHASE_STOPPING)
				}
			}
		}
	}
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
	if adoption := d.State.Adoption; adoption != nil {
		adoption.Begun = true
	}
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

// portsClash reports whether two slots need the same host port, on either of their sides.
func portsClash(a, b *tugv1.Replica) bool {
	bothSides := func(r *tugv1.Replica) []*tugv1.Port {
		return append(model.BoundPorts(&tugv1.Container{Replica: r}), model.BoundPorts(&tugv1.Container{Replica: r, Alternate: true})...)
	}
	return anyClash(bothSides(a), bothSides(b))
}

func anyClash(a, b []*tugv1.Port) bool {
	return slices.ContainsFunc(a, func(x *tugv1.Port) bool {
		return slices.ContainsFunc(b, func(y *tugv1.Port) bool { return model.PortsClash(x, y) })
	})
}

// shareData reports whether two services write to the same place, as a renamed database and its old self do.
func shareData(a, b *tugv1.Service) bool {
	for _, x := range a.Container.Mounts {
		for _, y := range b.Container.Mounts {
			if x.Source != "" && x.Source == y.Source && model.HoldsData(x) && model.HoldsData(y) {
				return true
			}
		}
	}
	return false
}
