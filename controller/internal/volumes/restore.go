package volumes

import (
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/tugctl/tug/controller/internal/state"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/volume"
)

// Learn pins the data that nodes have beyond a restored state. A project of
// which that state knows nothing counts as removed, with its data kept.
func Learn(d *state.Draft, found []*tugv1.Pin) {
	d.State.Removed = d.State.Removed || d.State.Release == 0
	for _, pin := range found {
		i := slices.IndexFunc(d.State.Pins, func(known *tugv1.Pin) bool {
			return known.Node == pin.Node && volume.Name(known) == volume.Name(pin)
		})
		if i < 0 {
			d.State.Pins = append(d.State.Pins, proto.CloneOf(pin))
		} else {
			d.State.Pins[i].Used = true // The backup may be from before its first use.
		}
	}
}

// CancelDeletions forgets the deletions that are pending. In a restored state, the data
// that they were meant for is long gone, and newer data may have taken its name.
func CancelDeletions(d *state.Draft) {
	d.State.RemoveVolumes = false
	for _, pin := range d.State.Pins {
		pin.Deleting = false
	}
	for _, kept := range d.State.Kept {
		kept.Deleting = false
	}
}

// Rejoin moves the targets that have yet to start with some data to the node on which
// that data has been written since the backup. Where they are, they would start empty.
func Rejoin(d *state.Draft) {
	written := slices.DeleteFunc(slices.Clone(d.State.Pins), func(pin *tugv1.Pin) bool {
		return !pin.Used && !mountedBy(&d.Project, pin, d.State.Containers, always)
	})
	for _, empty := range slices.Clone(d.State.Pins) {
		if node := unusedCopy(d, empty, written); node != "" && !slices.Contains(written, empty) {
			retarget(d, empty, node)
		}
	}
}

// unusedCopy returns another node on which one of the pins has data of the same name that nothing mounts, or "".
func unusedCopy(d *state.Draft, of *tugv1.Pin, pins []*tugv1.Pin) string {
	for _, pin := range pins {
		if pin.Node != of.Node && !pin.Deleting && volume.Name(pin) == volume.Name(of) && len(Users(&d.Project, pin)) == 0 {
			return pin.Node
		}
	}
	return ""
}

// retarget forgets a pin, and has a node prepare anew for the targets that mount it. That pins an image's VOLUME again.
func retarget(d *state.Draft, old *tugv1.Pin, node string) {
	for _, t := range d.State.Targets {
		if r := t.Replica; volume.MountedBy(old, d.DefinitionOf(t), r) {
			r.Node, r.ConfigHash = node, ""
		}
	}
	d.State.Pins = slices.DeleteFunc(d.State.Pins, func(pin *tugv1.Pin) bool { return pin == old })
}
