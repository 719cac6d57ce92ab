// Package reconcile takes each slot of a project towards its target. It alone launches, drains and stops containers.
//
// It does not know why a target has changed: a release, its failure, a drain and a lost node all look alike here. It
// moves no target, does no I/O and has no clock. All that it remembers is in the containers, so any leader can go on
// where another stopped.
package reconcile

import (
	"slices"
	"time"

	"github.com/tugctl/tug/controller/internal/calls"
	"github.com/tugctl/tug/controller/internal/state"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/internal/targets"
)

// Slots launches and stops all that it can now. It reports whether that changed a container's phase, after
// which a second call may do more. again is when to call it even if no node reports, or the zero time.
func Slots(d *state.Draft) (changed bool, again time.Time) {
	p := newPass(d, d.State.Targets)
	for _, s := range p.slots {
		s.stopSealed()
		s.stopSealedRun()
		p.stopLateHooks(s)
		s.handOver()
	}
	p.stopServices()
	for _, service := range p.services {
		p.launchSlots(service)
	}
	// What a release removes serves until all that it adds is ready.
	if !d.Deploying() || d.State.Active.Finishing {
		for _, s := range p.slots {
			if s.target == nil && !s.runsOldHook() {
				s.retireAll()
			}
		}
	}
	for _, s := range p.slots {
		s.forgetReplaced()
		s.fence()
	}
	slices.SortStableFunc(d.State.Containers, func(a, b *tugv1.Container) int { return targets.Compare(a.Replica, b.Replica) })
	return p.changed(), p.again
}

// pass is one look at all the slots of a project.
type pass struct {
	d     *state.Draft
	calls *calls.Graph
	// slots has those with a target first, in order.
	slots    []*slot
	bySlot   map[state.SlotID]*slot
	services []*service
	byName   map[string]*service
	// phases has the containers as the pass found them.
	phases map[*tugv1.Container]tugv1.Phase
	again  time.Time
}

// service is the slots of one service that have a target.
type service struct {
	definition *tugv1.Service
	release    uint64
	slots      []*slot
	// hasDependents means that another service depends on it.
	hasDependents bool
	// hosts are the services whose namespaces or mounts it takes, and guests those that take its own.
	hosts, guests []*service
}

func newPass(d *state.Draft, all []*tugv1.Target) *pass {
	p := &pass{
		d: d, calls: calls.Of(d), bySlot: map[state.SlotID]*slot{}, byName: map[string]*service{},
		phases: make(map[*tugv1.Container]tugv1.Phase, len(d.State.Containers)),
	}
	for _, t := range all {
		name := t.Replica.Service
		if p.byName[name] == nil {
			p.byName[name] = &service{definition: d.DefinitionOf(t), release: t.Release}
			p.services = append(p.services, p.byName[name])
		}
		s := p.slotOf(t.Replica)
		s.target, s.service = t, p.byName[name]
		s.service.slots = append(s.service.slots, s)
	}
	for _, c := range d.State.Containers {
		p.slotOf(c.Replica).add(c)
		p.phases[c] = c.Phase
	}
	for _, service := range p.services {
		for _, dependency := range service.definition.DependsOn {
			if other := p.byName[dependency.Service]; other != nil {
				other.hasDependents = true
			}
		}
		for _, name := range model.SharesWith(service.definition.Container) {
			if host := p.byName[name]; host != nil {
				service.hosts, host.guests = append(service.hosts, host), append(host.guests, service)
			}
		}
	}
	return p
}

func (p *pass) slotOf(r *tugv1.Replica) *slot {
	id := state.SlotOf(r)
	if p.bySlot[id] == nil {
		p.bySlot[id] = &slot{d: p.d, calls: p.calls}
		p.slots = append(p.slots, p.bySlot[id])
	}
	return p.bySlot[id]
}

func (p *pass) changed() bool {
	return slices.ContainsFunc(p.d.State.Containers, func(c *tugv1.Container) bool { return p.phases[c] != c.Phase })
}

// launchSlots launches the containers that a service lacks. Only so many of its slots
// overlap with a serving container at once, so that a bad release stops at its first replica.
func (p *pass) launchSlots(service *service) {
	free := int(max(service.definition.Rollout.GetParallelism(), 1))
	var waiting []*slot
	for _, s := range service.slots {
		switch {
		case !s.active():
		case !s.launched():
			waiting = append(waiting, s)
		case s.overlapping():
			free--
		}
	}
	if len(waiting) == 0 {
		return
	}
	if name, until := p.awaitedDependency(service); name != "" {
		p.again = state.Earliest(p.again, until)
		return
	}
	for _, s := range waiting {
		if run, until := s.awaitedRun(); run != nil {
			p.again = state.Earliest(p.again, until)
			continue
		}
		if p.awaitedHook(s) != "" || s.cutsOff() || p.d.AwaitedNetwork(s.target.Replica) != "" {
			continue
		}
		plan := s.plan()
		if plan.startFirst != nil {
			s.stopFirst(plan) // They serve no one that startFirst does not.
		}
		// It takes no place in the queue, since the slot that it waits for may be behind it.
		if p.waitsForPort(s) {
			continue
		}
		// Replacing a container that does not serve costs nothing, so it need not queue.
		if p.d.Healthy(plan.startFirst) && !p.d.World.Lost(plan.startFirst.Replica.Node) {
			if free--; free < 0 {
				continue
			}
		}
		if (s.triggered() || p.freeData(s.target)) && p.makeWayForHook(s) && s.launch(plan) {
			p.freePorts(s.current)
		}
	}
}
