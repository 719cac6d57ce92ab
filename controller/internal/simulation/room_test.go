package simulation

import (
	"cmp"
	"slices"

	"google.golang.org/protobuf/proto"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

const ruleRoom = "the rule that reservations fit (no node is overcommitted, and no GPU is shared)"

// memoryOf is what each service reserves in a tight world. The cache takes a GPU.
var memoryOf = map[string]uint64{"web": 2, "worker": 3, "edge": 2, "monitor": 1}

// tight reports whether the world has reservations, and little room for them.
func (w *world) tight() bool { return w.seed%2 == 0 }

func (w *world) newCapacity() *tugv1.Capacity {
	if !w.tight() {
		return nil
	}
	c := &tugv1.Capacity{Memory: 6 + w.random.Uint64N(10)}
	for _, id := range []string{"0", "1"}[w.random.IntN(2):] {
		c.Gpus = append(c.Gpus, &tugv1.Gpu{Id: id, Kind: &tugv1.GpuKind{Vendor: "nvidia"}})
	}
	return c
}

func (w *world) reserving(s *tugv1.Service) *tugv1.Service {
	if w.tight() && (memoryOf[s.Name] > 0 || s.Name == "cache") {
		s.Placement = cmp.Or(s.Placement, &tugv1.Placement{})
		s.Placement.Reservation = &tugv1.Reservation{Memory: memoryOf[s.Name]}
		if s.Name == "cache" {
			s.Placement.Reservation.Gpus = 1
		}
	}
	return s
}

// checkRoom is called when a machine starts a container. A restored state does not know all that
// runs, and the last files reserve nothing.
func (w *world) checkRoom(m *machine, at place, plan *tugv1.ContainerPlan) {
	if !w.tight() || w.healed || !w.restoredAt.IsZero() {
		return
	}
	memory := memoryOf[at.Service]
	for _, s := range m.shares {
		for _, c := range s.containers {
			if !c.running() {
				continue
			}
			memory += memoryOf[c.plan.Key.Service]
			for _, gpu := range c.plan.Gpus {
				if slices.ContainsFunc(plan.Gpus, func(own *tugv1.Gpu) bool { return own.Id == gpu.Id }) {
					w.fail(ruleRoom, "%s starts on the GPU of %s", at, placeOf(s.project, m.name, c.plan.Key))
				}
			}
		}
	}
	if memory > m.hello.Capacity.Memory {
		w.fail(ruleRoom, "%s starts, and makes %d of %d", at, memory, m.hello.Capacity.Memory)
	}
	w.tally["starts checked for room"]++
}

// surelyFits reports whether a node has room for a replica even if every record of another counts in full.
func (w *world) surelyFits(node string, s *tugv1.Service) bool {
	need, capacity := s.GetPlacement().GetReservation(), w.nodes[node].GetCapacity()
	memory, taken := need.GetMemory(), map[string]bool{}
	for _, name := range projectNames {
		state := w.project(name).state
		records := slices.Clone(goalOf(state).GetReplicas())
		if state.GetWanted() != nil {
			records = append(records, state.GetSettled().GetReplicas()...)
		}
		for _, c := range state.GetContainers() {
			if !slices.ContainsFunc(records, func(r *tugv1.Replica) bool { return proto.Equal(r, c.Replica) }) {
				records = append(records, c.Replica)
			}
		}
		for _, r := range records {
			if r.Node == node {
				memory += r.Reserved.GetMemory()
				for _, gpu := range r.Reserved.GetGpus() {
					taken[gpu.Id] = true
				}
			}
		}
	}
	return need == nil || memory <= capacity.GetMemory() && len(taken)+int(need.Gpus) <= len(capacity.GetGpus())
}
