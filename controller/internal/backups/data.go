// Package backups decides about a project's backups: what is backed up and how, when a run begins, what a node's
// report adds to the catalog, and what retention removes. It does no I/O and reads no clock.
//
// A catalog is one project's records, the newest first. Others hold pointers to it, so a record and a catalog are
// replaced and never changed.
package backups

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/tugctl/tug/controller/internal/errdefs"
	"github.com/tugctl/tug/controller/internal/state"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/english"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/internal/volume"
)

// mostNames is how many names a message lists.
const mostNames = 4

// Datum is one piece of data on one node.
type Datum struct {
	// Name is what users call it.
	Name string
	// Key is a named volume's key in the file.
	Key   string
	Node  string
	Place *tugv1.DataPlace
	// Pins are the pins whose data is at the place. They point into the project's state.
	Pins []*tugv1.Pin
	// Services mount it, and are in name order. A service that has no replica anywhere counts.
	Services []string
	// Adopted means that it is an absolute path only because Docker Compose left a data folder there.
	Adopted bool

	mounts []mount
	// volume is nil unless it is a named volume that a service mounts.
	volume *tugv1.Volume
}

// slot is a slot of a service as it is defined now. A service without replicas has one, with the number zero.
type slot struct {
	service *tugv1.Service
	file    *tugv1.Project
	number  uint32
}

func (s slot) id() state.SlotID { return state.SlotID{Service: s.service.Name, Number: s.number} }

// serves reports whether the slot is meant to have a running container.
func (s slot) serves() bool { return s.number > 0 && !model.IsJob(s.service) }

// mount is one way in which a slot mounts some data.
type mount struct {
	slot
	target   string
	readOnly bool
	// partial means that it shows only a folder of the data.
	partial bool
	shipped bool
	// ofImage means that it is a VOLUME of the image, which the file does not mention.
	ofImage bool
}

// Data returns a project's data in order of name and node, without any that is being deleted. A persistent directory
// inside another is part of the outer one.
func Data(p *state.Project) []Datum {
	if len(p.State.Pins) == 0 {
		return nil
	}
	type location struct{ name, node string }
	found, slots := map[location]*Datum{}, slotsByNode(p)
	add := func(pin *tugv1.Pin, place *tugv1.DataPlace) *Datum {
		at := location{volume.PlaceName(place), pin.Node}
		if found[at] == nil {
			found[at] = &Datum{Name: at.name, Node: at.node, Place: place}
		}
		if !slices.Contains(found[at].Pins, pin) {
			found[at].Pins = append(found[at].Pins, pin)
		}
		return found[at]
	}
	for _, pin := range p.State.Pins {
		if pin.Deleting {
			continue
		}
		users := slices.DeleteFunc(slices.Concat(slots[pin.Node], slots[""]), func(s slot) bool {
			return !volume.MountedBySlot(pin, s.service, cmp.Or(s.number, pin.Slot))
		})
		users = withoutHooks(users)
		switch volume.KindOf(pin) {
		case volume.Named:
			add(pin, volume.PlaceOf(pin)).addNamed(users)
		case volume.Anonymous:
			add(pin, volume.PlaceOf(pin)).addAnonymous(pin, users)
		case volume.Directory:
			add(pin, volume.AtPath(outermost(p.State.Pins, pin))).addDirectory(pin, users)
		case volume.HostPaths:
			for _, s := range users {
				binds := dataBinds(p.State.Adoption, s.service)
				for _, m := range binds {
					outer := outermostBind(binds, m)
					d := add(pin, volume.AtHostPath(path.Clean(outer.Source)))
					d.Adopted = d.Adopted || isAdopted(p.State.Adoption, outer)
					d.mounts = append(d.mounts, mount{slot: s, target: m.Target, partial: m.Source != outer.Source})
				}
			}
		}
	}

	var data []Datum
	for _, d := range found {
		d.addBorrowers(slots[d.Node])
		d.Services = servicesOf(d.mounts)
		data = append(data, *d)
	}
	slices.SortFunc(data, compareData)
	return data
}

// withoutHooks leaves the backups of some data to the services that mount it, unless only hooks do.
func withoutHooks(users []slot) []slot {
	if services := slices.DeleteFunc(slices.Clone(users), func(s slot) bool { return model.IsHook(s.service) }); len(services) > 0 {
		return services
	}
	return users
}

func compareData(a, b Datum) int {
	return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Node, b.Node))
}

// slotsByNode has the services without replicas under "".
func slotsByNode(p *state.Project) map[string][]slot {
	slots, placed := map[string][]slot{}, map[string]bool{}
	add := func(node, service string, release uint64, number uint32) {
		if s := model.Service(p.Definitions[release], service); s != nil {
			slots[node] = append(slots[node], slot{s, p.Definitions[release], number})
		}
	}
	for _, t := range p.State.Targets {
		add(t.Replica.Node, t.Replica.Service, t.Release, t.Replica.Slot)
		placed[t.Replica.Service] = true
	}
	for _, name := range slices.Sorted(maps.Keys(p.State.Services)) {
		if !placed[name] {
			add("", name, p.State.Services[name], 0)
		}
	}
	return slots
}

func servicesOf(mounts []mount) (names []string) {
	for _, m := range mounts {
		names = append(names, m.service.Name)
	}
	return state.Union(names, nil)
}

func (d *Datum) addNamed(users []slot) {
	for _, s := range users {
		d.volume = model.Volume(s.file, d.Name)
		d.Key = d.volume.GetKey()
		for _, m := range s.service.Container.Mounts {
			if m.Type == tugv1.MountType_MOUNT_TYPE_VOLUME && m.Source == d.Name {
				d.mounts = append(d.mounts, mount{slot: s, target: m.Target, readOnly: m.ReadOnly, partial: m.Subpath != ""})
			}
		}
	}
}

func (d *Datum) addAnonymous(pin *tugv1.Pin, users []slot) {
	for _, s := range users {
		found := mount{slot: s, target: pin.Target, ofImage: true}
		for _, m := range s.service.GetContainer().GetMounts() {
			if m.Type == tugv1.MountType_MOUNT_TYPE_ANONYMOUS && volume.Target(m) == pin.Target {
				found = mount{slot: s, target: m.Target, readOnly: m.ReadOnly}
			}
		}
		d.mounts = append(d.mounts, found)
	}
}

func (d *Datum) addDirectory(pin *tugv1.Pin, users []slot) {
	for _, s := range users {
		for _, m := range s.service.Container.Mounts {
			if model.InPersistentDir(m) && m.Source == pin.Path {
				d.mounts = append(d.mounts, mount{
					slot: s, target: m.Target, readOnly: m.ReadOnly, partial: pin.Path != d.Place.GetPath(), shipped: m.Lasting,
				})
			}
		}
	}
}

// addBorrowers adds the mounts that slots have through volumes_from, also at second hand.
func (d *Datum) addBorrowers(slots []slot) {
	for i := 0; i < len(d.mounts); i++ {
		lent := d.mounts[i]
		for _, s := range slots {
			for _, from := range s.service.GetContainer().GetVolumesFrom() {
				from, readOnly := strings.CutSuffix(strings.TrimSuffix(from, ":rw"), ":ro")
				borrowed := lent
				borrowed.slot, borrowed.readOnly = s, lent.readOnly || readOnly
				if from == "service:"+lent.service.Name && !slices.Contains(d.mounts, borrowed) {
					d.mounts = append(d.mounts, borrowed)
				}
			}
		}
	}
}

// outermost returns the outermost persistent directory on a pin's node that holds the pin's directory.
func outermost(pins []*tugv1.Pin, pin *tugv1.Pin) string {
	outer := pin.Path
	for _, other := range pins {
		if volume.KindOf(other) == volume.Directory && other.Node == pin.Node && !other.Deleting && model.Within(outer, other.Path) {
			outer = other.Path
		}
	}
	return outer
}

// dataBinds returns the mounts of absolute paths in which a service keeps data.
func dataBinds(adoption *tugv1.Adoption, s *tugv1.Service) []*tugv1.Mount {
	return slices.DeleteFunc(slices.Clone(s.Container.Mounts), func(m *tugv1.Mount) bool {
		return m.Type != tugv1.MountType_MOUNT_TYPE_BIND || !model.HoldsData(m) || model.IsSystemPath(m.Source) && !isAdopted(adoption, m)
	})
}

func outermostBind(binds []*tugv1.Mount, m *tugv1.Mount) *tugv1.Mount {
	for _, other := range binds {
		if other.Source != m.Source && model.Within(m.Source, other.Source) {
			m = other
		}
	}
	return m
}

// isAdopted reports whether a bind stands for a relative path of the file. An adoption lists Compose's absolute paths
// too, as lying outside the project's folder. Of those that lie outside, only a relative path is never created.
func isAdopted(adoption *tugv1.Adoption, m *tugv1.Mount) bool {
	for name, onNode := range adoption.GetPaths() {
		if model.Within(name, ".") && model.Within(m.Source, onNode) ||
			m.Source == onNode && !m.CreateHostPath && !model.IsSystemPath(onNode) {
			return true
		}
	}
	return false
}

// Used reports whether a container has started with the data.
func (d Datum) Used() bool { return slices.ContainsFunc(d.Pins, (*tugv1.Pin).GetUsed) }

// writers returns the mounts through which the data can change.
func (d Datum) writers() []mount {
	return slices.DeleteFunc(slices.Clone(d.mounts), func(m mount) bool { return m.readOnly })
}

// Select returns the data that some names stand for, in the order of data. A name is a datum's own, a volume's key in
// the file, or else a service's. No names stand for all the data.
func Select(data []Datum, names []string) ([]Datum, error) {
	if len(names) == 0 {
		return data, nil
	}
	chosen := make([]bool, len(data))
	for _, name := range names {
		matches := []func(Datum) bool{
			func(d Datum) bool { return d.Name == name || name != "" && d.Key == name },
			func(d Datum) bool { return slices.Contains(d.Services, name) },
			func(d Datum) bool { return name != "" && path.Clean(d.Name) == path.Clean(name) },
		}
		first := slices.IndexFunc(matches, func(match func(Datum) bool) bool { return slices.ContainsFunc(data, match) })
		if first < 0 {
			return nil, errdefs.NotFound.Errorf("%q is none of the project's data, nor a service that has any; %s", name, choices(data))
		}
		for i, d := range data {
			chosen[i] = chosen[i] || matches[first](d)
		}
	}
	var selected []Datum
	for i, d := range data {
		if chosen[i] {
			selected = append(selected, d)
		}
	}
	return selected, nil
}

func choices(data []Datum) string {
	if len(data) == 0 {
		return "the project has no data"
	}
	var names []string
	for _, d := range data {
		names = append(names, d.Name)
	}
	return fmt.Sprintf("it has %s", list(names))
}

// list words some names, once each and in order.
func list(names []string) string { return english.List(state.Union(names, nil), mostNames) }
