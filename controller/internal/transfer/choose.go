package transfer

import (
	"errors"
	"fmt"
	"slices"

	"github.com/tugctl/tug/controller/internal/state"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/internal/volume"
	"github.com/tugctl/tug/placement"
)

// Placer lays out a project with its data somewhere else than it is. The project has no release under way.
type Placer struct {
	survey  *survey
	cluster *placement.Cluster
	goal    *tugv1.Project
	ports   placement.OpenPorts
}

// NewPlacer returns a placer for the project that a release is to run.
func NewPlacer(d *state.Draft, cluster *placement.Cluster, goal *tugv1.Project, ports placement.OpenPorts) *Placer {
	return &Placer{survey: surveyOf(d, goal), cluster: cluster, goal: goal, ports: ports}
}

func (p *Placer) place(pins []*tugv1.Pin, leaving map[string][]string) (*tugv1.Layout, []string, error) {
	record := state.WithPins(p.survey.d.State, pins)
	return placement.PlaceWith(p.cluster, p.goal, record, placement.Options{OpenPorts: p.ports, Leaving: leaving})
}

// placeWithout lays out the project as if some groups had no data yet.
func (p *Placer) placeWithout(free []*group, leaving map[string][]string) (*tugv1.Layout, error) {
	layout, _, err := p.place(slices.DeleteFunc(slices.Clone(p.survey.written), func(pin *tugv1.Pin) bool {
		return slices.ContainsFunc(free, func(g *group) bool { return g.has(pin) })
	}), leaving)
	return layout, err
}

// ForFile returns the fewest moves that let the file be placed, which may be none.
func (p *Placer) ForFile() (items []*tugv1.TransferItem, err error) {
	free := p.survey.groups()
	layout, err := p.placeWithout(free, nil)
	if err != nil {
		return nil, err
	}
	// The data that cannot move gets the first chance to stay.
	slices.SortStableFunc(free, func(a, b *group) int { return len(p.obstacles(b)) - len(p.obstacles(a)) })
	for _, g := range slices.Clone(free) {
		others := slices.DeleteFunc(slices.Clone(free), func(other *group) bool { return other == g })
		if staying, err := p.placeWithout(others, nil); err == nil {
			free, layout = others, staying
		}
	}
	for _, g := range free {
		if to := p.destination(g, layout); to != "" {
			if obstacles := p.obstacles(g); len(obstacles) > 0 {
				return nil, errors.Join(obstacles...)
			}
			items = append(items, p.survey.items(g, to)...)
		}
	}
	return items, nil
}

// Off returns the moves that take the data of running services and of finished jobs off a node, and says why the rest stays, a line each.
func (p *Placer) Off(node string) (items []*tugv1.TransferItem, staying []string) {
	var free []*group
	var layout *tugv1.Layout
	leaving := map[string][]string{}
	for _, g := range p.survey.groups() {
		if g.node != node || !anyIn(g.services, p.survey.d.Placed(node)) {
			continue
		}
		err := errors.Join(p.obstacles(g)...)
		if err == nil {
			var moved *tugv1.Layout
			more := map[string][]string{node: state.Union(leaving[node], g.services)}
			if moved, err = p.placeWithout(append(slices.Clip(free), g), more); err == nil {
				free, layout, leaving = append(free, g), moved, more
			}
		}
		if err != nil {
			staying = append(staying, fmt.Sprintf("%s: %v", volume.Name(g.pins[0]), err))
		}
	}
	for _, g := range free {
		if to := p.destination(g, layout); to != "" {
			items = append(items, p.survey.items(g, to)...)
		} else {
			staying = append(staying, volume.Name(g.pins[0])+": its replicas would not go to one node that has no such data")
		}
	}
	return items, staying
}

// To returns the moves that take a pin's data to a node.
func (p *Placer) To(pin *tugv1.Pin, node string) ([]*tugv1.TransferItem, error) {
	if pin.Node == node {
		return nil, fmt.Errorf("%s is on %s already", volume.Name(pin), node)
	}
	if !(&group{pins: p.survey.written}).has(pin) {
		return nil, fmt.Errorf("%s holds no data yet; deploy its services where you want it", volume.Name(pin))
	}
	g := p.survey.groupOf(pin)
	return p.survey.items(g, node), errors.Join(p.obstacles(g)...)
}

// obstacles says why some of a group's data cannot move.
func (p *Placer) obstacles(g *group) (problems []error) {
	for _, item := range p.survey.items(g, "") {
		if err := p.survey.checkMovable(item); err != nil {
			problems = append(problems, err)
		}
	}
	return problems
}

// destination returns the node on which a layout has the replicas of a group, if that is another and has no such data.
func (p *Placer) destination(g *group, layout *tugv1.Layout) (to string) {
	before := state.BySlot(p.survey.d.Baseline().Replicas)
	for _, r := range layout.Replicas {
		switch {
		case !p.wouldMount(r, g.pins):
		case r.Node == g.node:
			return ""
		case p.occupied(g.pins, r.Node) != nil:
		case to == "" || before[state.SlotOf(r)].GetNode() == g.node:
			to = r.Node
		}
	}
	return to
}

// wouldMount reports whether a replica of the goal would mount some of the pins' data, if that were on its node.
func (p *Placer) wouldMount(r *tugv1.Replica, pins []*tugv1.Pin) bool {
	service := model.Service(p.goal, r.Service)
	return slices.ContainsFunc(pins, func(pin *tugv1.Pin) bool {
		return mounts(service, pin) && (pin.Slot == 0 || pin.Slot == r.Slot)
	})
}

// occupied returns a pin with data that is in the way of some others on a node, or nil.
func (p *Placer) occupied(pins []*tugv1.Pin, node string) *tugv1.Pin {
	return inTheWay(p.survey.written, pins, node)
}

// inTheWay returns the one of others that is where some pins' data would be on a node, or nil.
func inTheWay(others, pins []*tugv1.Pin, node string) *tugv1.Pin {
	for _, there := range others {
		same := func(pin *tugv1.Pin) bool { return volume.IDOf(pin) == volume.IDOf(there) || overlap(pin, there) }
		if there.Node == node && slices.ContainsFunc(pins, same) {
			return there
		}
	}
	return nil
}
