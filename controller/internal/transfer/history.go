package transfer

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/tugctl/tug/controller/internal/backups"
	"github.com/tugctl/tug/controller/internal/state"
	"github.com/tugctl/tug/controller/internal/volumes"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/volume"
)

// History is what the nodes have said of a project's data. A state that was restored from a backup learns from it
// which moves and restores it has missed.
type History struct {
	// Nodes has an entry, which may be nil, for each node that has connected.
	Nodes map[string]*tugv1.DataHistory
	// Mounted are the pins that the containers of the nodes' saved plans use.
	Mounted []*tugv1.Pin
	// Since is when the state's backup was taken.
	Since time.Time
	// Generation is the cluster's.
	Generation uint64
}

// swapsOn returns the swaps that a node has done or is about to do. Those that it has undone, or is about to, have Undo set.
func (h History) swapsOn(node string) (swaps []*tugv1.Swap) {
	states := map[uint64]tugv1.SwapState{}
	for _, past := range h.Nodes[node].GetSwaps() {
		states[past.Swap.GetSerial()] = past.State
		swaps = append(swaps, past.Swap)
	}
	for _, planned := range h.Nodes[node].GetPlan().GetSwaps() {
		swaps = append(slices.DeleteFunc(swaps, func(past *tugv1.Swap) bool { return past.GetSerial() == planned.Serial }), planned)
	}
	for i, swap := range swaps {
		reached := states[swap.GetSerial()]
		swaps[i] = &tugv1.Swap{
			Serial: swap.GetSerial(), Place: swap.GetPlace(), Take: swap.GetTake(), KeepAs: swap.GetKeepAs(),
			MovedFrom: swap.GetMovedFrom(), MovedTo: swap.GetMovedTo(), Successor: swap.GetSuccessor(),
			Undo: reached == tugv1.SwapState_SWAP_STATE_UNDONE || swap.GetUndo() && reached != tugv1.SwapState_SWAP_STATE_IN_USE,
		}
	}
	return swaps
}

// swapFor returns a node's swap at a place for a transfer, or nil.
func (h History) swapFor(node, transfer string, place *tugv1.DataPlace) *tugv1.Swap {
	for _, swap := range h.swapsOn(node) {
		if swap.KeepAs == transfer && proto.Equal(swap.Place, place) {
			return swap
		}
	}
	return nil
}

func (h History) mounts(node string, place *tugv1.DataPlace) bool {
	return slices.ContainsFunc(h.Mounted, func(pin *tugv1.Pin) bool { return pin.Node == node && proto.Equal(volume.PlaceOf(pin), place) })
}

// mayHaveStaged reports whether a node has yet to connect, or follows a plan that fills a copy.
func (h History) mayHaveStaged(node, id string) bool {
	history, connected := h.Nodes[node]
	return !connected || slices.ContainsFunc(history.GetPlan().GetFills(), func(fill *tugv1.Fill) bool { return fill.Copy == id })
}

// startedAfresh reports whether a node has retired a place, and has had other data there since.
func (h History) startedAfresh(node string, retirement *tugv1.Swap) bool {
	return h.swapFor(node, retirement.KeepAs, retirement.Place) != nil && h.mounts(node, retirement.Place)
}

// Conclude ends the transfer that a restored state has under way, as it has really ended.
func Conclude(d *state.Draft, h History) {
	undoneOn := map[string]bool{}
	for _, own := range ownSwaps(d) {
		if real := h.swapFor(own.Node, own.Swap.KeepAs, own.Swap.Place); real != nil {
			undoneOn[own.Node] = undoneOn[own.Node] || real.Undo
			continue
		}
		// The old node gets its containers back only after an undo.
		undoneOn[own.Node] = undoneOn[own.Node] || slices.ContainsFunc(d.Transfer().Items, func(item *tugv1.TransferItem) bool {
			return item.To == own.Node && item.To != state.Source(item) && !item.Abandoned && h.mounts(state.Source(item), item.Place)
		})
	}
	settle(d, undoneOn)
}

// CatchUp repeats, in order, the switches that a restored state has missed. Nodes do no swap twice, so each is
// simply asked for again. Their answers then bring back the records of the kept copies.
func CatchUp(d *state.Draft, h History) {
	// The backup may be of a state that had itself been restored, and had yet to catch up.
	since := h.Since
	if newest := d.Newest(); newest != nil {
		since = state.Earliest(since, newest.CreatedAt.AsTime())
	}
	var missed []*tugv1.PendingSwap
	for _, node := range slices.Sorted(maps.Keys(h.Nodes)) {
		for _, swap := range h.swapsOn(node) {
			if swap.Place != nil && !volume.SerialTime(swap.Serial).Before(since.Truncate(time.Millisecond)) {
				missed = append(missed, &tugv1.PendingSwap{Node: node, Swap: swap})
			}
		}
	}
	// A node that has yet to hear of a retirement may still run the old copy, for which it has just been given a pin.
	missed = append(missed, d.State.Swaps...)
	slices.SortStableFunc(missed, func(a, b *tugv1.PendingSwap) int { return cmp.Compare(a.Swap.Serial, b.Swap.Serial) })
	for _, pending := range missed {
		swap := pending.Swap
		ask(d, pending.Node, swap)
		switch {
		case swap.Undo:
		case swap.Take == "":
			retire(d, h, pending.Node, swap)
		case swap.MovedFrom != "":
			retire(d, h, swap.MovedFrom, &tugv1.Swap{Serial: swap.Serial, Place: swap.Place, KeepAs: swap.KeepAs, MovedTo: pending.Node})
		}
	}
	for _, node := range slices.Sorted(maps.Keys(h.Nodes)) {
		FollowSeal(d, h, node)
	}
}

// hasLostSeal reports whether a node has data closed for a transfer that was lost with an earlier generation of the cluster.
func (h History) hasLostSeal(node string) bool {
	seal := h.Nodes[node].GetPlan().GetSeal()
	return seal.GetClosed() && seal.Generation < h.Generation
}

// FollowSeal deals with the data that a node has closed for a transfer which the state does not know of. That copy is
// used again only if the new node is known not to have switched. Otherwise it is kept, and the data counts as moved.
func FollowSeal(d *state.Draft, h History, node string) {
	if !h.hasLostSeal(node) {
		return
	}
	seal := h.Nodes[node].Plan.Seal
	for i, place := range seal.Places[:min(len(seal.Places), len(seal.To))] {
		to := seal.To[i]
		if to == node || datumAt(d, node, place) == nil {
			continue
		}
		_, connected := h.Nodes[to]
		sameMachine := d.World.Node(to) != nil && d.World.Node(to).GetJoinedAt().AsTime().Before(volume.IDTime(seal.Id))
		if swap := h.swapFor(to, seal.Id, place); swap.GetUndo() || swap == nil && connected && sameMachine {
			continue
		}
		retire(d, h, node, &tugv1.Swap{Serial: volume.NextSerial(d.State, d.World.Now), Place: place, KeepAs: seal.Id, MovedTo: to})
	}
}

// retire has a node retire a place, and gives its pins to the node that has the data now.
func retire(d *state.Draft, h History, node string, swap *tugv1.Swap) {
	if joined := d.World.Node(node).GetJoinedAt(); joined.AsTime().After(volume.SerialTime(swap.Serial)) {
		return // It is another machine.
	}
	// A new copy that the node has never taken may be gone, and its swap would hold up the retirement.
	d.State.Swaps = slices.DeleteFunc(d.State.Swaps, func(older *tugv1.PendingSwap) bool {
		return older.Node == node && older.Swap.Take != "" && older.Swap.Serial < swap.Serial &&
			proto.Equal(older.Swap.Place, swap.Place) && h.swapFor(node, older.Swap.KeepAs, swap.Place) == nil
	})
	ask(d, node, swap)
	old := datumAt(d, node, swap.Place)
	if old == nil || h.startedAfresh(node, swap) {
		return
	}
	volumes.Follow(d, old.Pins, pinsOn(old.Pins, swap.MovedTo))
	// The new node may have been away ever since the switch.
	if swap.Successor != "" && h.mayHaveStaged(swap.MovedTo, swap.Successor) {
		ask(d, swap.MovedTo, &tugv1.Swap{Serial: swap.Serial, Place: swap.Place, Take: swap.Successor, KeepAs: swap.KeepAs, MovedFrom: node})
	}
}

// ask gives a node a swap, in place of any that it has for the same transfer and place.
func ask(d *state.Draft, node string, swap *tugv1.Swap) {
	same := func(other *tugv1.PendingSwap) bool {
		return other.Node == node && other.Swap.KeepAs == swap.KeepAs && proto.Equal(other.Swap.Place, swap.Place)
	}
	if i := slices.IndexFunc(d.State.Swaps, same); i >= 0 {
		d.State.Swaps[i].Swap.Undo = d.State.Swaps[i].Swap.Undo || swap.Undo
		return
	}
	d.State.DataSerial = max(d.State.DataSerial, swap.Serial)
	addSwap(d, &tugv1.PendingSwap{Node: node, Name: volume.PlaceName(swap.Place), Swap: swap})
}

func datumAt(d *state.Draft, node string, place *tugv1.DataPlace) *backups.Datum {
	for _, datum := range backups.Data(&d.Project) {
		if datum.Node == node && proto.Equal(datum.Place, place) {
			return &datum
		}
	}
	return nil
}
