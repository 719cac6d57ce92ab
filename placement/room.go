package placement

import (
	"cmp"
	"slices"

	"google.golang.org/protobuf/proto"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

const untilReleased = " (what this deploy removes or shrinks keeps its share until the end, so do that in a deploy of its own first)"

// room is one round's account of CPU, memory and GPUs.
//
// All that the project holds stays held, since old replicas serve until a release ends, and return
// if it fails. A replica pays only for what it needs beyond its slot's share of the node. So one
// that is unchanged always fits, even where the capacity has shrunk.
type room struct {
	held usage
	// shares has the slots that a service's replicas on a node will take, in order.
	shares map[site][]*slotUsage
	booked map[site]*booking
	added  map[string]amount // by the bookings, by node
	given  map[device]bool   // likewise
	// retiring and retiredGPUs are what the file no longer asks for, by node. They only explain refusals.
	retiring    map[string]amount
	retiredGPUs map[string][]*tugv1.Gpu
}

// booking is the room that a service has got on a node, beyond its shares.
type booking struct {
	replicas int
	amount   amount
	gpus     []*tugv1.Gpu
}

// demand is a number of a service's replicas on one node, in all.
type demand struct {
	*service
	replicas int
}

func (s *service) reservation() *tugv1.Reservation { return s.GetPlacement().GetReservation() }

func (s *service) need() amount {
	return amount{s.reservation().GetMillicores(), s.reservation().GetMemory()}
}

func (s *service) reserves() bool { return s.need() != amount{} || s.reservation().GetGpus() > 0 }

// openRoom starts the account from what the project holds.
func (pl *planner) openRoom(held usage) {
	pl.room = room{
		held: held, shares: map[site][]*slotUsage{}, booked: map[site]*booking{}, added: map[string]amount{}, given: map[device]bool{},
		retiring: map[string]amount{}, retiredGPUs: map[string][]*tugv1.Gpu{},
	}
	for _, s := range pl.services {
		for _, r := range s.previous {
			if at := (site{s.GetName(), r.GetNode()}); s.reserves() {
				pl.room.shares[at] = append(pl.room.shares[at], cmp.Or(held.slots[placedSlotOf(r)], &slotUsage{}))
			}
		}
	}
	if pl.following {
		return
	}
	// A deploy can also return to a slot whose container is on its way out.
	var left []placedSlot
	for at, share := range held.slots {
		s := pl.byName[at.service]
		if s == nil || s.reservation().GetGpus() == 0 {
			pl.room.retiredGPUs[at.node] = append(pl.room.retiredGPUs[at.node], share.gpus...)
		}
		var kept amount
		if s != nil && (s.everywhere() || int(at.number) <= s.count()) {
			kept = s.need()
		}
		pl.room.retiring[at.node] = pl.room.retiring[at.node].plus(share.largest.minus(kept))
		if pl.previous[at.slot].GetNode() != at.node {
			left = append(left, at)
		}
	}
	slices.SortFunc(left, func(a, b placedSlot) int { return cmp.Compare(a.number, b.number) })
	for _, at := range left {
		pl.room.shares[site{at.service, at.node}] = append(pl.room.shares[site{at.service, at.node}], held.slots[at])
	}
}

// cost returns what a demand needs of n beyond what is booked: in all, and less the slots' shares.
func (pl *planner) cost(d demand, n *node) (whole, extra amount, gpus int) {
	at, from := site{d.GetName(), n.GetName()}, 0
	if b := pl.room.booked[at]; b != nil {
		from = min(b.replicas, d.replicas)
	}
	shares := pl.room.shares[at]
	shares = shares[min(from, len(shares)):min(d.replicas, len(shares))]
	more := d.replicas - from
	extra, gpus = d.need().times(more-len(shares)), more*int(d.reservation().GetGpus())
	for _, share := range shares {
		extra, gpus = extra.plus(d.need().minus(share.largest)), gpus-len(d.keptGPUs(share))
	}
	return d.need().times(more), extra, gpus
}

// free returns what nobody holds or has booked of n.
func (pl *planner) free(n *node) amount {
	return pl.cluster.leftFor(pl.project.GetName(), n).minus(pl.room.held.nodes[n.GetName()].plus(pl.room.added[n.GetName()]))
}

// lacksRoom returns why n cannot meet all the demands together, or "".
func (pl *planner) lacksRoom(n *node, demands ...demand) string {
	var whole, extra amount
	var spokenFor []*tugv1.Gpu
	for _, d := range demands {
		if !d.reserves() {
			continue
		}
		all, more, gpus := pl.cost(d, n)
		whole, extra = whole.plus(all), extra.plus(more)
		if n.GetCapacity() == nil && (more != amount{} || gpus > 0) {
			return "has not reported its capacity"
		}
		if gpus > 0 {
			free := pl.freeGPUs(d.service, n, spokenFor)
			if len(free) < gpus {
				return pl.lacksGPUs(d.service, n, len(free), gpus)
			}
			spokenFor = append(spokenFor, free[:gpus]...)
		}
	}
	if extra == (amount{}) {
		return ""
	}
	free := pl.free(n)
	if extra.within(free) {
		return ""
	}
	why := shortfall(free.plus(whole.minus(extra)), whole) + " reserved"
	if extra.within(free.plus(pl.room.retiring[n.GetName()])) {
		why += untilReleased
	}
	return why
}

// book sets room aside for a demand that fits, unless that has been done.
func (pl *planner) book(d demand, n *node) {
	if !d.reserves() {
		return
	}
	_, extra, gpus := pl.cost(d, n)
	at := site{d.GetName(), n.GetName()}
	b := cmp.Or(pl.room.booked[at], &booking{})
	pl.room.booked[at] = b
	b.replicas, b.amount = max(b.replicas, d.replicas), b.amount.plus(extra)
	pl.room.added[at.node] = pl.room.added[at.node].plus(extra)
	if gpus > 0 {
		free := pl.freeGPUs(d.service, n, nil)
		for _, gpu := range free[:min(gpus, len(free))] {
			b.gpus, pl.room.given[device{at.node, model.KeyOfGPU(gpu)}] = append(b.gpus, gpu), true
		}
	}
}

// bookRequired serves first the services that have no choice of node, before those that have one fill it.
func (pl *planner) bookRequired() {
	for _, s := range pl.services {
		if !s.reserves() || !s.hasRule() {
			continue
		}
		nodes, each := s.matching(pl.cluster), 1
		switch {
		case s.everywhere():
		case len(nodes) == 1:
			each = s.count()
		case len(s.named) == 0:
			continue
		}
		for _, n := range nodes {
			if d := (demand{s, each}); pl.lacksRoom(n, d) == "" {
				pl.book(d, n)
			}
		}
	}
}

// reserve hands out the bookings to replicas that have their slots. A site is barred
// if its replicas got other slots than those whose shares were counted on.
func (pl *planner) reserve(replicas []*tugv1.Replica) {
	for _, r := range replicas {
		s, old := pl.byName[r.GetService()], pl.previous[slotOf(r)]
		if pl.following && old.GetNode() == r.GetNode() {
			r.Reserved, r.Overlaps = old.GetReserved(), old.GetOverlaps()
			continue
		}
		if !s.reserves() {
			continue
		}
		share := cmp.Or(pl.room.held.slots[placedSlotOf(r)], &slotUsage{})
		at, need, gpus := site{r.GetService(), r.GetNode()}, s.need(), s.keptGPUs(share)
		b, extra, fresh := pl.room.booked[at], need.minus(share.largest), int(s.reservation().GetGpus())-len(gpus)
		if !extra.within(b.amount) || fresh > len(b.gpus) {
			pl.barred[at] = "has no room until the service's old containers there have gone"
			continue
		}
		gpus = append(gpus, b.gpus[:fresh]...)
		b.amount, b.gpus = b.amount.minus(extra), b.gpus[fresh:]
		slices.SortFunc(gpus, compareGPUs)
		r.Reserved = &tugv1.Capacity{Millicores: need.millicores, Memory: need.memory, Gpus: gpus}
		r.Overlaps = s.GetRollout().GetRolling()
	}
}

// overlapWherePossible decides how rolling replicas are replaced where there is no deploy to refuse:
// beside their old containers if there is room, and otherwise after them. They are those whose ports
// are bound anew, and those that move to a node on which their slot has a container.
func (pl *planner) overlapWherePossible(replicas []*tugv1.Replica) {
	for _, r := range replicas {
		old, held := pl.previous[slotOf(r)], pl.room.held.slots[placedSlotOf(r)]
		if held == nil || held.primary.plus(held.alternate) == (amount{}) && old.GetNode() != r.GetNode() {
			continue
		}
		rebound := !slices.EqualFunc(old.GetBindings(), r.GetBindings(), func(a, b *tugv1.Binding) bool { return proto.Equal(a, b) })
		if !pl.byName[r.GetService()].GetRollout().GetRolling() || old.GetNode() == r.GetNode() && !rebound {
			continue
		}
		extra := held.largest.plus(amountOf(r.GetReserved())).minus(held.peak())
		if r.Overlaps = r.GetReserved() != nil && extra.within(pl.free(pl.cluster.node(r.GetNode()))); r.Overlaps {
			pl.room.added[r.GetNode()] = pl.room.added[r.GetNode()].plus(extra)
		}
	}
}
