package placement

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

// device is a GPU in the cluster.
type device struct {
	node string
	model.GPUKey
}

// usage is what one project has reserved. Both layouts and the containers count, so
// that there is room for a release under way, and for its failure.
type usage struct {
	nodes map[string]amount
	slots map[placedSlot]*slotUsage
	gpus  map[device]*tugv1.Gpu
}

// slotUsage is what one slot has reserved of one node.
type slotUsage struct {
	// largest is the most that any one of its replicas takes.
	largest amount
	// These are the most on each of its two sides. Containers on the same side never run together.
	primary, alternate amount
	// roll is the next container together with the one that it will start beside.
	roll amount
	gpus []*tugv1.Gpu
}

func (u *slotUsage) peak() amount {
	return u.largest.atLeast(u.primary.plus(u.alternate)).atLeast(u.roll)
}

func usageOf(s *tugv1.ProjectState) usage {
	reserving := slices.DeleteFunc(everyReplica(s), func(r *tugv1.Replica) bool { return r.GetReserved() == nil })
	u := usage{map[string]amount{}, make(map[placedSlot]*slotUsage, len(reserving)), map[device]*tugv1.Gpu{}}
	for _, r := range reserving {
		held := u.slots[placedSlotOf(r)]
		if held == nil {
			held = &slotUsage{}
			u.slots[placedSlotOf(r)] = held
		}
		held.largest = held.largest.atLeast(amountOf(r.GetReserved()))
		for _, gpu := range r.GetReserved().GetGpus() {
			if d := (device{r.GetNode(), model.KeyOfGPU(gpu)}); u.gpus[d] == nil {
				u.gpus[d], held.gpus = gpu, append(held.gpus, gpu)
			}
		}
	}

	staying := map[placedSlot][]*tugv1.Replica{}
	for _, c := range s.GetContainers() {
		r := c.GetReplica()
		if held := u.slots[placedSlotOf(r)]; held != nil {
			side := &held.primary
			if c.GetAlternate() {
				side = &held.alternate
			}
			*side = side.atLeast(amountOf(r.GetReserved()))
			if !leaving(c) {
				staying[placedSlotOf(r)] = append(staying[placedSlotOf(r)], r)
			}
		}
	}
	// The way back from a failed roll is a roll too, so the settled replicas count during a release.
	for _, r := range slices.Concat(s.GetWanted().GetReplicas(), s.GetSettled().GetReplicas()) {
		present := staying[placedSlotOf(r)]
		if !r.GetOverlaps() || slices.ContainsFunc(present, func(old *tugv1.Replica) bool { return old.GetConfigHash() == r.GetConfigHash() }) {
			continue
		}
		for _, old := range present {
			held := u.slots[placedSlotOf(r)]
			held.roll = held.roll.atLeast(amountOf(old.GetReserved()).plus(amountOf(r.GetReserved())))
		}
	}
	for at, held := range u.slots {
		u.nodes[at.node] = u.nodes[at.node].plus(held.peak())
	}
	return u
}

// reservations is what all projects have reserved, by node.
type reservations struct {
	nodes map[string]amount
	// gpus has each holder's record of a device, by project.
	gpus map[string]map[model.GPUKey]map[string]*tugv1.Gpu
}

func (all reservations) add(project string, u usage) {
	for name, held := range u.nodes {
		all.nodes[name] = all.nodes[name].plus(held)
	}
	for d, gpu := range u.gpus {
		if all.gpus[d.node] == nil {
			all.gpus[d.node] = map[model.GPUKey]map[string]*tugv1.Gpu{}
		}
		if all.gpus[d.node][d.GPUKey] == nil {
			all.gpus[d.node][d.GPUKey] = map[string]*tugv1.Gpu{}
		}
		all.gpus[d.node][d.GPUKey][project] = gpu
	}
}

func (all reservations) remove(project string, u usage) {
	for name, held := range u.nodes {
		all.nodes[name] = all.nodes[name].minus(held)
	}
	for d := range u.gpus {
		if delete(all.gpus[d.node][d.GPUKey], project); len(all.gpus[d.node][d.GPUKey]) == 0 {
			delete(all.gpus[d.node], d.GPUKey)
		}
	}
}

// heldBy returns what a project has reserved of a node, as the cluster last heard.
func (c *Cluster) heldBy(project, node string) amount {
	return c.holdingsOf(project).usage.nodes[node]
}

// leftFor returns what the other projects leave of a node.
func (c *Cluster) leftFor(project string, n *node) amount {
	return amountOf(n.GetCapacity()).minus(c.reserved.nodes[n.GetName()].minus(c.heldBy(project, n.GetName())))
}

// Reserved returns what all projects together have reserved of the named node. It is never nil.
func (c *Cluster) Reserved(name string) *tugv1.Capacity {
	held := c.reserved.nodes[name]
	reserved := &tugv1.Capacity{Millicores: held.millicores, Memory: held.memory}
	for _, holders := range c.reserved.gpus[name] {
		reserved.Gpus = append(reserved.Gpus, holders[sortedKeys(holders)[0]])
	}
	slices.SortFunc(reserved.Gpus, compareGPUs)
	return reserved
}

// CheckOverlap refuses a release that has just begun if a node lacks the room for the old and new
// containers of its rolling services. [Place] cannot, as it does not know which replicas will change.
//
// state has the release as its wanted layout, and has yet to be given to [Cluster.SetProject].
// The error has a line for each such node.
func CheckOverlap(c *Cluster, state *tugv1.ProjectState) error {
	u, project := usageOf(state), state.GetName()
	extra, rolling := map[string]amount{}, map[string][]string{}
	for at, held := range u.slots {
		if held.roll != (amount{}) {
			extra[at.node] = extra[at.node].plus(held.roll.minus(held.largest))
			rolling[at.node] = append(rolling[at.node], at.service)
		}
	}
	var problems []error
	for _, n := range c.nodesNamed(sortedKeys(rolling)) {
		name := n.GetName()
		room := c.leftFor(project, n).atLeast(c.heldBy(project, name))
		if free := room.minus(u.nodes[name].minus(extra[name])); !extra[name].within(free) {
			problems = append(problems, fmt.Errorf(
				"%s: cannot roll: %s %s that old and new containers need to overlap; make room there, or set x-tug.rollout.strategy to recreate",
				list(sortedSet(rolling[name])), name, shortfall(free, extra[name])))
		}
	}
	return errors.Join(problems...)
}

// LimitOverlap is [CheckOverlap] for the way back from a failed release, which cannot be refused. It
// clears Overlaps on as many replicas of the state's goal as their nodes lack the room for.
func LimitOverlap(c *Cluster, state *tugv1.ProjectState) {
	u := usageOf(state)
	for _, r := range cmp.Or(state.GetWanted(), state.GetSettled()).GetReplicas() {
		held, node := u.slots[placedSlotOf(r)], r.GetNode()
		if held == nil || held.roll == (amount{}) || u.nodes[node].within(c.leftFor(state.GetName(), c.node(node))) {
			continue
		}
		others := u.nodes[node].minus(held.peak())
		r.Overlaps, held.roll = false, amount{}
		u.nodes[node] = others.plus(held.peak())
	}
}
