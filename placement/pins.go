package placement

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// pinIndex is a project's pins, by what they hold.
type pinIndex struct {
	volumes map[string][]string          // nodes, by volume
	slots   map[string]map[uint32]string // the node, by service and slot
}

func indexPins(pins []*tugv1.Pin) pinIndex {
	index := pinIndex{map[string][]string{}, map[string]map[uint32]string{}}
	for _, pin := range pins {
		if pin.GetVolume() != "" {
			index.volumes[pin.GetVolume()] = append(index.volumes[pin.GetVolume()], pin.GetNode())
			continue
		}
		if index.slots[pin.GetService()] == nil {
			index.slots[pin.GetService()] = map[uint32]string{}
		}
		index.slots[pin.GetService()][pin.GetSlot()] = pin.GetNode()
	}
	return index
}

// slotsOf returns the nodes that the service's slots are tied to.
func (index pinIndex) slotsOf(s *service) map[uint32]string {
	if !s.writesPaths {
		return nil
	}
	return index.slots[s.GetName()]
}

// data is a pinned volume, or pinned host paths, as one service sees it.
type data struct {
	volume *tugv1.Volume // nil for host paths
	copies []string      // every node that holds some, in name order
	nodes  []string      // those that count: the copies in use, else all
	inUse  bool          // the service itself runs on nodes
}

// findData tells each service where its data is.
func (pl *planner) findData() {
	mountedOn := map[onNode]bool{}
	for _, s := range pl.services {
		for _, v := range s.volumes {
			for name := range s.ran {
				mountedOn[onNode{v.GetName(), name}] = true
			}
		}
	}
	for _, s := range pl.services {
		add := func(v *tugv1.Volume, pinned []string) {
			if len(pinned) == 0 {
				return
			}
			d := data{volume: v, copies: sortedSet(pinned)}
			var own, shared []string
			for _, name := range d.copies {
				if s.ran[name] > 0 {
					own = append(own, name)
				} else if mountedOn[onNode{v.GetName(), name}] {
					shared = append(shared, name)
				}
			}
			switch {
			case len(own) > 0:
				d.nodes, d.inUse = own, true
			case len(shared) > 0:
				d.nodes = shared
			default:
				d.nodes = d.copies
			}
			s.data = append(s.data, d)
		}
		for _, v := range s.volumes {
			add(v, pl.pins.volumes[v.GetName()])
		}
		add(nil, slices.Collect(maps.Values(pl.pins.slotsOf(s))))
	}
}

func (d *data) isOn(name string) bool {
	_, found := slices.BinarySearch(d.nodes, name)
	return found
}

func (d *data) String() string {
	if d.volume == nil {
		return "the data in its host paths"
	}
	return describeVolume(d.volume)
}

// lacksData returns what the service would miss on n, or "".
func (s *service) lacksData(n *node) string {
	for _, d := range s.data {
		if !d.isOn(n.GetName()) {
			return fmt.Sprintf("lacks %s, which is on %s", &d, list(d.nodes))
		}
	}
	return ""
}

// checkMove refuses a service that loses a replica beside its data and gains
// one elsewhere. Either alone is scaling; both at once is a move.
func (pl *planner) checkMove(s *service) {
	for _, d := range s.data {
		var left, reached []string
		for _, name := range d.nodes {
			// A service that runs everywhere returns to an offline node by itself.
			returns := s.everywhere() && !d.inUse && s.mismatch(pl.cluster.node(name)) == ""
			if s.on[name] < max(s.ran[name], 1) && !returns {
				left = append(left, name)
			}
		}
		for _, name := range sortedKeys(s.on) {
			if d.inUse && s.on[name] > s.ran[name] || !d.inUse && !d.isOn(name) {
				reached = append(reached, name)
			}
		}
		if len(left) > 0 && len(reached) > 0 {
			nodes := pl.cluster.nodesNamed(left)
			moved := "a replica would move to " + list(reached)
			if why := reasons(nodes, func(n *node) string { return pl.refuse(s, n, 1) }); why != "" {
				moved += ", as " + why
			}
			pl.cannotLeave(s, &d, nodes, moved)
			return
		}
	}
}

// cannotLeave refuses to part a service from its data on some nodes.
func (pl *planner) cannotLeave(s *service, d *data, nodes []*node, why string) {
	mend := "let it run there"
	var names []string
	for _, n := range nodes {
		names = append(names, n.GetName())
		if !n.GetOnline() && s.mismatch(n) == "" {
			mend = "bring the node back"
		}
	}
	if s.count() > 1 && len(s.previous) > 1 {
		mend += ", leave that data behind by scaling down in one deploy and up in the next"
	}
	effect := "deletes the project's volumes"
	if d.volume == nil || d.volume.GetExternal() {
		effect = "forgets where this data is, and deletes the project's own volumes"
	}
	pl.problems = append(pl.problems, fmt.Errorf("%s: cannot leave %s on %s: %s; %s, or start afresh with `tugctl rm --volumes`, which %s",
		s.GetName(), d, list(names), why, mend, effect))
}

// pin returns every old pin, and a new one for each place where data may appear.
func (pl *planner) pin(replicas []*tugv1.Replica) []*tugv1.Pin {
	type key struct {
		volume, node string
		slot
	}
	pins := map[key]*tugv1.Pin{}
	add := func(pin *tugv1.Pin) {
		k := key{pin.GetVolume(), pin.GetNode(), slot{pin.GetService(), pin.GetSlot()}}
		if pins[k] == nil {
			pins[k] = pin
		}
	}
	for _, old := range pl.state.GetSettled().GetPins() {
		add(proto.CloneOf(old))
	}
	external := map[string]bool{}
	for _, r := range replicas {
		s := pl.byName[r.GetService()]
		for _, v := range s.volumes {
			external[v.GetName()] = v.GetExternal()
			add(&tugv1.Pin{Volume: v.GetName(), Node: r.GetNode()})
		}
		if s.writesPaths {
			add(&tugv1.Pin{Service: r.GetService(), Slot: r.GetSlot(), Node: r.GetNode()})
		}
	}
	for _, pin := range pins {
		if is, mounted := external[pin.GetVolume()]; mounted {
			pin.External = is
		}
	}
	return slices.SortedFunc(maps.Values(pins), func(a, b *tugv1.Pin) int {
		return cmp.Or(
			strings.Compare(a.GetVolume(), b.GetVolume()), strings.Compare(a.GetService(), b.GetService()),
			cmp.Compare(a.GetSlot(), b.GetSlot()), strings.Compare(a.GetNode(), b.GetNode()),
		)
	})
}
