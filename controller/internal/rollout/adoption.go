package rollout

import (
	"slices"

	"google.golang.org/protobuf/proto"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// adopt makes Compose's data the dormant project's. If it has adopted before,
// it keeps its own pins, except where Compose has newer data for the same use.
func (d *Draft) adopt(adoption *tugv1.Adoption, pins []*tugv1.Pin) {
	own := slices.DeleteFunc(d.State.Settled.GetPins(), func(old *tugv1.Pin) bool {
		return slices.ContainsFunc(pins, func(pin *tugv1.Pin) bool {
			sameSlot := pin.Service == old.Service && pin.Slot == old.Slot && pin.Target == old.Target
			return sameSlot && (pin.Service != "" || pin.Volume == old.Volume)
		})
	})
	begun := d.State.Adoption.GetBegun()
	d.State.Adoption = proto.CloneOf(adoption)
	d.State.Adoption.Begun = begun
	d.State.Settled = &tugv1.Layout{Home: adoption.Node, Pins: append(own, pins...)}
}

// abandonAdoption follows a release that ended early. It undoes an adoption that
// launched nothing, and otherwise says what became of Compose's containers.
func (d *Draft) abandonAdoption() (outcome []string) {
	switch adoption := d.State.Adoption; {
	case adoption == nil || adoption.Complete:
	case !adoption.Begun:
		d.State.Adoption, d.State.Settled = nil, nil
	case len(d.State.Containers) > 0:
		return []string{"Docker Compose's containers on " + adoption.Node + " are stopped. To return to them, run `tugctl rm`, then `docker compose up -d` there."}
	}
	return nil
}
