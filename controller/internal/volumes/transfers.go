package volumes

import (
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/tugctl/tug/controller/internal/state"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/volume"
)

// Replace puts the pins of one copy of some data in the place of another copy's.
func Replace(d *state.Draft, old, with []*tugv1.Pin) {
	for _, pin := range slices.Concat(old, with) {
		known := find(d, pin)
		d.State.Pins = slices.DeleteFunc(d.State.Pins, func(other *tugv1.Pin) bool { return other == known })
	}
	for _, pin := range with {
		d.State.Pins = append(d.State.Pins, proto.CloneOf(pin))
	}
	slices.SortStableFunc(d.State.Pins, volume.Compare)
}

// DropSwaps calls off the pending swaps that would put a copy at a place, which is given up or gets a newer copy.
func DropSwaps(d *state.Draft, node string, place *tugv1.DataPlace) {
	d.State.Swaps = slices.DeleteFunc(d.State.Swaps, func(swap *tugv1.PendingSwap) bool {
		return swap.Node == node && swap.Swap.Take != "" && proto.Equal(swap.Swap.Place, place)
	})
}

// FollowMoves brings a restored state in line with the moves that were made or undone after its backup.
// mounted are the pins that the nodes' containers use now. Where the state has the same data on another node, it is old.
func FollowMoves(d *state.Draft, mounted []*tugv1.Pin) {
	isMounted := func(pin *tugv1.Pin) bool {
		return slices.ContainsFunc(mounted, func(other *tugv1.Pin) bool {
			return other.Node == pin.Node && volume.Name(other) == volume.Name(pin)
		})
	}
	newNodes := map[*tugv1.Pin]string{}
	for _, pin := range d.State.Pins {
		if node := unusedCopy(d, pin, mounted); node != "" && !isMounted(pin) && !isPerNode(d, pin) {
			newNodes[pin] = node
		}
	}
	for pin, node := range newNodes {
		DropSwaps(d, pin.Node, volume.PlaceOf(pin))
		leave(d, pin, node)
	}
}

// Follow puts the pins of one copy of some data in the place of another copy's, and sends its targets to the new node.
func Follow(d *state.Draft, old, with []*tugv1.Pin) {
	for _, pin := range old {
		leave(d, pin, with[0].Node)
	}
	Learn(d, with)
}

// leave is retarget for data that has gone to another node. Its containers stop, since with no pin they would start empty.
func leave(d *state.Draft, old *tugv1.Pin, node string) {
	for _, c := range d.State.Containers {
		if c.Phase != tugv1.Phase_PHASE_DONE && volume.MountedBy(old, d.DefinitionOf(c), c.Replica) {
			d.SetPhase(c, tugv1.Phase_PHASE_STOPPING)
		}
	}
	d.State.Attempt++
	retarget(d, old, node)
}
