package state

import (
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// Fill is the items of a transfer that one node fills from one source.
type Fill struct {
	ID    string
	Items []*tugv1.TransferItem
}

// Node returns the node that fills the copies.
func (f Fill) Node() string { return f.Items[0].To }

// Fills groups the items that need a new copy: a move's by their two nodes, and a restore's by node and snapshot.
func Fills(t *tugv1.Transfer) (fills []Fill) {
	for _, item := range t.GetItems() {
		if item.Place == nil || item.Kept != "" {
			continue
		}
		i := slices.IndexFunc(fills, func(f Fill) bool {
			first := f.Items[0]
			return first.To == item.To && Source(first) == Source(item) && first.Backup.GetSnapshot() == item.Backup.GetSnapshot()
		})
		if i < 0 {
			i, fills = len(fills), append(fills, Fill{ID: fmt.Sprintf("%s-%d", t.Id, len(fills)+1)})
		}
		fills[i].Items = append(fills[i].Items, item)
	}
	return fills
}

// StagedID returns the ID of the copies that a transfer fills.
func StagedID(t *tugv1.Transfer) string { return t.Id + "new" }

// SealedItems returns, by node, the items whose places a transfer must have to itself.
func SealedItems(t *tugv1.Transfer) map[string][]*tugv1.TransferItem {
	items := map[string][]*tugv1.TransferItem{}
	switched := t.GetPhase() >= tugv1.TransferPhase_TRANSFER_PHASE_SWITCHED
	for _, item := range t.GetItems() {
		// From the switch on, a swap guards the place on the new node.
		if from := Source(item); item.Place != nil && (!switched || from != item.To) {
			items[from] = append(items[from], item)
		}
	}
	return items
}

// WithPins returns a copy of a record that has other pins.
func WithPins(record *tugv1.ProjectState, pins []*tugv1.Pin) *tugv1.ProjectState {
	record = proto.CloneOf(record)
	record.Pins = pins
	return record
}
