package transfer

import (
	"errors"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/tugctl/tug/controller/internal/state"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/compat"
	"github.com/tugctl/tug/internal/volume"
)

// Place lays out the project as it will be after some items, which may be none, have been transferred.
// The layout's pins for the new copies are unused.
func (p *Placer) Place(items []*tugv1.TransferItem) (*tugv1.Layout, []string, error) {
	pins, leaving := slices.Clone(p.survey.written), map[string][]string{}
	var arriving []*tugv1.Pin
	for _, item := range items {
		if err := p.checkNodes(item); err != nil {
			return nil, nil, err
		}
		from := state.Source(item)
		if from == item.To {
			continue
		}
		if there := p.occupied(item.Pins, item.To); there != nil {
			return nil, nil, fmt.Errorf("%s has data of its own in %s, and Tug does not replace that; "+
				"choose another node, or give it up with `tugctl volume rm --node %[1]s %s`", item.To, volume.Name(there))
		}
		if err := checkAlone(item, items); err != nil {
			return nil, nil, err
		}
		leaving[from] = state.Union(leaving[from], item.Services)
		pins = slices.DeleteFunc(pins, (&group{pins: item.Pins}).has)
		arriving = append(arriving, pinsOn(item.Pins, item.To)...)
	}
	layout, notices, err := p.place(append(pins, arriving...), leaving)
	if err != nil && len(arriving) > 0 {
		return nil, nil, fmt.Errorf("with its data on %s, the project could not run:\n%w", arriving[0].Node, err)
	} else if err != nil {
		return nil, nil, err
	}
	for _, pin := range layout.Pins {
		pin.Used = pin.Used && !(&group{pins: arriving}).has(pin)
	}
	for _, item := range items {
		if err := p.checkFollowed(item, layout); err != nil {
			return nil, nil, err
		}
	}
	return layout, notices, nil
}

// checkAlone refuses an item whose new place another node's data is to have too. Their copies would be mixed.
func checkAlone(item *tugv1.TransferItem, items []*tugv1.TransferItem) error {
	for _, other := range items {
		from, otherFrom := state.Source(item), state.Source(other)
		if other.To == item.To && otherFrom != from && inTheWay(other.Pins, item.Pins, otherFrom) != nil {
			return fmt.Errorf("%s and %s each have their own data in %s, and only one can go to %s; "+
				"choose a node for each, or give one up with `tugctl volume rm --forget --node NODE %[3]s`",
				from, otherFrom, volume.Name(item.Pins[0]), item.To)
		}
	}
	return nil
}

// pinsOn returns pins for the same data on another node.
func pinsOn(pins []*tugv1.Pin, node string) (moved []*tugv1.Pin) {
	for _, pin := range pins {
		pin = proto.CloneOf(pin)
		pin.Node, pin.Used, pin.Orphaned, pin.Deleting = node, true, false, false
		moved = append(moved, pin)
	}
	return moved
}

// checkFollowed refuses a layout in which a replica that has an item's data now would end up without it.
func (p *Placer) checkFollowed(item *tugv1.TransferItem, layout *tugv1.Layout) error {
	before := state.BySlot(p.survey.d.Baseline().Replicas)
	for _, r := range layout.Replicas {
		had := before[state.SlotOf(r)].GetNode() == state.Source(item) && p.wouldMount(r, item.Pins)
		if had && r.Node != item.To && p.occupied(item.Pins, r.Node) == nil {
			return fmt.Errorf("%s: replica %d would start on %s, without %s, which would be on %s; name its nodes in the file",
				r.Service, r.Slot, r.Node, volume.Name(item.Pins[0]), item.To)
		}
	}
	return nil
}

// checkNodes refuses an item for which one of its nodes lacks something.
func (p *Placer) checkNodes(item *tugv1.TransferItem) error {
	world := p.survey.d.World
	from, to := world.Node(state.Source(item)), world.Node(item.To)
	switch {
	case to == nil:
		return fmt.Errorf("there is no node %q; `tugctl node ls` lists them", item.To)
	case !to.Online:
		return fmt.Errorf("%s is not online; bring it back, or choose another node", to.Name)
	case to.Draining && to != from:
		return fmt.Errorf("%s is draining; choose another node, or end the drain with `tugctl node resume %[1]s`", to.Name)
	case slices.ContainsFunc(item.Pins, (*tugv1.Pin).GetDeleting):
		return fmt.Errorf("%s is being deleted", volume.Name(item.Pins[0]))
	}
	problems := []error{compat.CheckAgent(to, &tugv1.NodePlan{Data: &tugv1.DataPlan{}})}
	if from != to && !world.Lost(state.Source(item)) {
		problems = append(problems, compat.CheckAgent(from, &tugv1.NodePlan{Data: &tugv1.DataPlan{}}))
	}
	if item.Backup != nil && to.ResticProblem != "" {
		problems = append(problems, fmt.Errorf("%s %s", to.Name, to.ResticProblem))
	}
	if state.IsMove(item) {
		for _, node := range []*tugv1.Node{from, to} {
			if node.GetRsyncProblem() != "" {
				problems = append(problems, fmt.Errorf("%s %s", node.Name, node.RsyncProblem))
			}
		}
		if from.GetAddress() == "" {
			problems = append(problems, fmt.Errorf("%s has no address at which %s could read its data; start its agent with --address",
				state.Source(item), to.Name))
		}
	}
	return errors.Join(problems...)
}
