package transfer

import (
	"errors"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/tugctl/tug/controller/internal/state"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

func swapStatus(d *state.Draft, swap *tugv1.PendingSwap) *tugv1.SwapStatus {
	for _, status := range d.DataReport(swap.Node).GetSwaps() {
		if status.Serial == swap.Swap.Serial {
			return status
		}
	}
	return nil
}

// Observe records what the nodes have swapped, kept and deleted, and forgets the old copies on nodes that have been removed.
// A swap that puts a new copy on such a node stays, so that the machine cannot return and start on the old one.
func Observe(d *state.Draft) {
	for _, item := range d.Transfer().GetItems() {
		item.Abandoned = item.Abandoned && d.World.Lost(state.Source(item))
	}
	d.State.Swaps = slices.DeleteFunc(d.State.Swaps, func(swap *tugv1.PendingSwap) bool {
		status := swapStatus(d, swap)
		switch {
		case d.World.Node(swap.Node) == nil:
			return swap.Swap.Take == ""
		case isOwn(d, swap), status.GetState() == tugv1.SwapState_SWAP_STATE_UNSPECIFIED:
			return false
		}
		kept := recordKept(d, swap)
		if status.State == tugv1.SwapState_SWAP_STATE_UNDONE || !status.Kept {
			d.State.Kept = slices.DeleteFunc(d.State.Kept, func(other *tugv1.KeptCopy) bool { return other == kept })
			return true
		}
		kept.Size = status.KeptSize
		return kept.Size != nil
	})
	d.State.Kept = slices.DeleteFunc(d.State.Kept, func(kept *tugv1.KeptCopy) bool {
		gone := func(spare *tugv1.Spare) bool { return proto.Equal(spare, kept.Spare) }
		return d.World.Node(kept.Node) == nil || kept.Deleting && slices.ContainsFunc(d.DataReport(kept.Node).GetDeleted(), gone)
	})
}

// Swapping reports whether a node that is online is about to do a swap.
func Swapping(d *state.Draft) bool {
	return slices.ContainsFunc(d.State.Swaps, func(swap *tugv1.PendingSwap) bool {
		status := swapStatus(d, swap)
		return d.World.Online(swap.Node) && status.GetState() == tugv1.SwapState_SWAP_STATE_UNSPECIFIED && status.GetProblem() == ""
	})
}

// KeptName returns what a user calls a kept copy.
func KeptName(kept *tugv1.KeptCopy) string { return kept.Name + "@" + kept.Spare.Id }

// DeleteKept has a node delete a kept copy or, with forget, only drops its record.
func DeleteKept(d *state.Draft, listed *tugv1.KeptCopy, forget bool) error {
	i := slices.IndexFunc(d.State.Kept, func(kept *tugv1.KeptCopy) bool { return proto.Equal(kept, listed) })
	switch {
	case d.Transfer() != nil:
		return errors.New("data is being moved or restored; try again when that has ended")
	case forget:
		d.State.Kept = slices.Delete(d.State.Kept, i, i+1)
	case !d.World.Online(listed.Node):
		return fmt.Errorf("%s is not online to delete it; --forget makes Tug forget it, and deletes nothing", listed.Node)
	default:
		d.State.Kept[i].Deleting = true
	}
	return nil
}

// DeleteAllKept has the nodes delete the kept copies of a project that is being removed with its volumes.
// No new copy is put in place any more, but one may have been, so what its swap would have kept is deleted too.
func DeleteAllKept(d *state.Draft) {
	d.State.Swaps = slices.DeleteFunc(d.State.Swaps, func(swap *tugv1.PendingSwap) bool {
		recordKept(d, swap)
		return swap.Swap.Take != ""
	})
	for _, kept := range d.State.Kept {
		kept.Deleting = true
	}
}
