package transfer

import (
	"cmp"
	"slices"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/tugctl/tug/controller/internal/state"
	"github.com/tugctl/tug/controller/internal/volumes"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/targets"
	"github.com/tugctl/tug/internal/volume"
)

// switchOver gives the pins to the new copies. The targets to which a failure would return go along.
func switchOver(d *state.Draft) {
	t := d.Transfer()
	for _, item := range t.Items {
		from := state.Source(item)
		volumes.Replace(d, item.Pins, pinsOn(item.Pins, item.To))
		for _, r := range olderReplicas(d) {
			if from != item.To && r.Node == from && slices.Contains(item.Services, r.Service) {
				item.Carried = append(item.Carried, &tugv1.Replica{Service: r.Service, Slot: r.Slot})
				r.Node, r.ConfigHash = item.To, ""
			}
		}
		if item.Place == nil {
			continue
		}
		volumes.DropSwaps(d, item.To, item.Place)
		swap := &tugv1.Swap{
			Serial: volume.NextSerial(d.State, d.World.Now), Place: item.Place, Take: cmp.Or(item.Kept, state.StagedID(t)), KeepAs: t.Id,
		}
		if from != item.To {
			swap.MovedFrom = from
		}
		addSwap(d, &tugv1.PendingSwap{Node: item.To, Name: volume.PlaceName(item.Place), Swap: swap})
	}
}

func addSwap(d *state.Draft, swap *tugv1.PendingSwap) {
	d.State.Swaps = append(d.State.Swaps, swap)
	slices.SortStableFunc(d.State.Swaps, func(a, b *tugv1.PendingSwap) int { return cmp.Compare(a.Swap.Serial, b.Swap.Serial) })
}

// olderReplicas returns the replicas that are not of the release under way.
func olderReplicas(d *state.Draft) (replicas []*tugv1.Replica) {
	for _, t := range targets.All(d.State) {
		if t.Release != d.State.Release {
			replicas = append(replicas, t.Replica)
		}
	}
	return replicas
}

// ownSwaps returns the swaps of the transfer under way.
func ownSwaps(d *state.Draft) []*tugv1.PendingSwap {
	return slices.DeleteFunc(slices.Clone(d.State.Swaps), func(swap *tugv1.PendingSwap) bool { return !isOwn(d, swap) })
}

func isOwn(d *state.Draft, swap *tugv1.PendingSwap) bool {
	return swap.Swap.KeepAs == d.Transfer().GetId()
}

// swapOf returns the swap that puts an item's new copy in place, or nil.
func swapOf(d *state.Draft, item *tugv1.TransferItem) *tugv1.PendingSwap {
	for _, swap := range ownSwaps(d) {
		if swap.Node == item.To && swap.Swap.Take != "" && proto.Equal(swap.Swap.Place, item.Place) {
			return swap
		}
	}
	return nil
}

// BeginUndo asks the nodes to put the old copies back, if Docker has refused to start every container that was
// launched on the new ones. It reports whether the release must wait for their answer before it fails.
func BeginUndo(d *state.Draft) bool {
	if d.Transfer().GetPhase() != switched || slices.ContainsFunc(ownSwaps(d), func(swap *tugv1.PendingSwap) bool { return !d.World.Online(swap.Node) }) {
		return false
	}
	for _, c := range arrivals(d) {
		// A container that is done, and has not started, is only the record of a run on the old copy.
		if c.Phase != tugv1.Phase_PHASE_DONE && d.MayHaveStarted(c) {
			return false
		}
	}
	for _, swap := range ownSwaps(d) {
		swap.Swap.Undo = true
	}
	setPhase(d, undoing)
	return true
}

// Undoing reports whether some node that is not lost has yet to say whether it has put the old copies back.
func Undoing(d *state.Draft) bool {
	return d.Transfer().GetPhase() == undoing && slices.ContainsFunc(ownSwaps(d), func(swap *tugv1.PendingSwap) bool {
		answer := swapStatus(d, swap).GetState()
		return answer != tugv1.SwapState_SWAP_STATE_UNDONE && answer != tugv1.SwapState_SWAP_STATE_IN_USE && !d.World.Lost(swap.Node)
	})
}

// Settle ends the transfer, in whatever phase it is. Before the switch it leaves nothing behind.
// After it, each new copy stays in use unless its node has undone the swap.
func Settle(d *state.Draft) {
	undoneOn := map[string]bool{}
	for _, swap := range ownSwaps(d) {
		undone := d.Transfer().Phase == undoing && swapStatus(d, swap).GetState() == tugv1.SwapState_SWAP_STATE_UNDONE
		undoneOn[swap.Node] = undoneOn[swap.Node] || undone
	}
	settle(d, undoneOn)
}

// settle is Settle, given the nodes that have undone their swaps.
func settle(d *state.Draft, undoneOn map[string]bool) {
	t := d.Transfer()
	if t == nil {
		return
	}
	for _, swap := range ownSwaps(d) {
		swap.Swap.Undo = false
	}
	for _, item := range t.Items {
		switch {
		case t.Phase < switched:
		case undoneOn[item.To]:
			switchBack(d, item)
		default:
			keepOld(d, item)
		}
	}
	d.State.Active.Transfer = nil
}

// switchBack undoes switchOver for one item.
func switchBack(d *state.Draft, item *tugv1.TransferItem) {
	volumes.Replace(d, pinsOn(item.Pins, item.To), item.Pins)
	carried := state.BySlot(item.Carried)
	for _, r := range olderReplicas(d) {
		if carried[state.SlotOf(r)] != nil {
			r.Node, r.ConfigHash = state.Source(item), ""
		}
	}
	own := swapOf(d, item)
	d.State.Swaps = slices.DeleteFunc(d.State.Swaps, func(swap *tugv1.PendingSwap) bool { return swap == own })
}

// keepOld records an item's old copy, and has it retired if it is on another node.
func keepOld(d *state.Draft, item *tugv1.TransferItem) {
	own, from := swapOf(d, item), state.Source(item)
	if own == nil {
		return
	}
	d.State.Kept = slices.DeleteFunc(d.State.Kept, func(kept *tugv1.KeptCopy) bool {
		return kept.Node == item.To && proto.Equal(kept.Spare, &tugv1.Spare{Id: item.Kept, Place: item.Place})
	})
	if from != item.To {
		// The serial is from the switch, so that a controller which is restored to that time cannot make a newer one.
		own = &tugv1.PendingSwap{Node: from, Name: own.Name, Swap: &tugv1.Swap{
			Serial: own.Swap.Serial, Place: item.Place, KeepAs: own.Swap.KeepAs, MovedTo: item.To, Successor: own.Swap.Take,
		}}
		addSwap(d, own)
	}
	recordKept(d, own)

	release := proto.CloneOf(d.Newest())
	for _, change := range release.Data {
		if change.Name == own.Name && change.From == from {
			change.KeptAs = own.Swap.KeepAs
		}
	}
	d.Releases[release.Number] = release
}

// recordKept returns the record of the copy that a swap keeps, and makes it if there is none.
func recordKept(d *state.Draft, swap *tugv1.PendingSwap) *tugv1.KeptCopy {
	spare := &tugv1.Spare{Id: swap.Swap.KeepAs, Place: swap.Swap.Place}
	for _, kept := range d.State.Kept {
		if kept.Node == swap.Node && proto.Equal(kept.Spare, spare) {
			return kept
		}
	}
	kept := &tugv1.KeptCopy{Spare: spare, Node: swap.Node, Name: swap.Name, Since: timestamppb.New(d.World.Now)}
	d.State.Kept = append(d.State.Kept, kept)
	return kept
}
