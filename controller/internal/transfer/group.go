// Package transfer moves and restores a project's data. A release carries the transfer: new copies are filled while the
// services run, the services stop, the pins switch to the new copies, and the old copies are kept.
//
// It does no I/O and has no clock. All that it remembers is in the project's record, so any leader can go on from there.
package transfer

import (
	"fmt"
	"slices"

	"github.com/tugctl/tug/controller/internal/backups"
	"github.com/tugctl/tug/controller/internal/state"
	"github.com/tugctl/tug/controller/internal/volumes"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/internal/volume"
)

// group is some data on one node that can only leave it together, and the services that go with it.
type group struct {
	node     string
	pins     []*tugv1.Pin
	services []string
}

// survey is a project's data, and the files that mount it.
type survey struct {
	d *state.Draft
	// files are what runs and what is to run. A failed release returns to the first, so data must stay together for both.
	files []*tugv1.Project
	// written are the pins whose data may exist.
	written []*tugv1.Pin
	data    []backups.Datum
}

func surveyOf(d *state.Draft, goal *tugv1.Project) *survey {
	return &survey{
		d: d, files: []*tugv1.Project{goal, d.Running()}, written: volumes.Written(d), data: backups.Data(&d.Project),
	}
}

func (s *survey) services() (all []*tugv1.Service) {
	for _, file := range s.files {
		all = append(all, file.Services...)
	}
	return all
}

// groups returns every group, in the order of their first pins.
func (s *survey) groups() (all []*group) {
	for _, pin := range s.written {
		if !slices.ContainsFunc(all, func(g *group) bool { return g.has(pin) }) {
			all = append(all, s.groupOf(pin))
		}
	}
	return all
}

func (g *group) has(pin *tugv1.Pin) bool {
	return slices.ContainsFunc(g.pins, func(own *tugv1.Pin) bool { return volume.LocationOf(own) == volume.LocationOf(pin) })
}

func (s *survey) groupOf(first *tugv1.Pin) *group {
	g, all := &group{node: first.Node, pins: []*tugv1.Pin{first}}, s.services()
	for size := 0; size != len(g.pins)+len(g.services); {
		size = len(g.pins) + len(g.services)
		for _, service := range all {
			shared := model.SharesWith(service.Container)
			if slices.Contains(g.services, service.Name) || mountsAny(service, g.pins) || anyIn(shared, g.services) {
				g.services = state.Union(g.services, append(shared, service.Name))
			}
		}
		for _, pin := range s.written {
			mounted := slices.ContainsFunc(all, func(service *tugv1.Service) bool {
				return slices.Contains(g.services, service.Name) && mounts(service, pin)
			})
			nested := slices.ContainsFunc(g.pins, func(own *tugv1.Pin) bool { return overlap(own, pin) })
			if pin.Node == g.node && (mounted || nested) && !g.has(pin) {
				g.pins = append(g.pins, pin)
			}
		}
	}
	return g
}

// users returns the services that must stop if some data is replaced where it is.
func (s *survey) users(pins []*tugv1.Pin) (names []string) {
	for size := -1; size != len(names); {
		size = len(names)
		for _, service := range s.services() {
			if mountsAny(service, pins) || anyIn(model.SharesWith(service.Container), names) {
				names = state.Union(names, []string{service.Name})
			}
		}
	}
	return names
}

// mounts reports whether some replica of a service sees a pin's data, or part of it, if it runs on the pin's node.
func mounts(service *tugv1.Service, pin *tugv1.Pin) bool {
	if volume.KindOf(pin) == volume.Directory {
		return slices.ContainsFunc(service.Container.Mounts, func(m *tugv1.Mount) bool {
			return model.InPersistentDir(m) && model.Overlap(m.Source, pin.Path)
		})
	}
	return volume.MountedBySlot(pin, service, pin.Slot)
}

func mountsAny(service *tugv1.Service, pins []*tugv1.Pin) bool {
	return slices.ContainsFunc(pins, func(pin *tugv1.Pin) bool { return mounts(service, pin) })
}

func overlap(a, b *tugv1.Pin) bool {
	return volume.KindOf(a) == volume.Directory && volume.KindOf(b) == volume.Directory && model.Overlap(a.Path, b.Path)
}

func anyIn(some, all []string) bool {
	return slices.ContainsFunc(some, func(name string) bool { return slices.Contains(all, name) })
}

// dataOf returns the places of a group's data.
func (s *survey) dataOf(g *group) []backups.Datum {
	return slices.DeleteFunc(slices.Clone(s.data), func(datum backups.Datum) bool { return !slices.ContainsFunc(datum.Pins, g.has) })
}

// items returns the items that move a whole group to a node.
func (s *survey) items(g *group, to string) (items []*tugv1.TransferItem) {
	placeless := slices.Clone(g.pins)
	for _, datum := range s.dataOf(g) {
		items = append(items, &tugv1.TransferItem{Place: datum.Place, Pins: datum.Pins, To: to, Services: g.services})
		placeless = slices.DeleteFunc(placeless, (&group{pins: datum.Pins}).has)
	}
	if len(placeless) > 0 {
		items = append(items, &tugv1.TransferItem{Pins: placeless, To: to, Services: g.services})
	}
	return items
}

// checkMovable refuses an item whose data Tug cannot copy from its node, or may not take from there.
func (s *survey) checkMovable(item *tugv1.TransferItem) error {
	name, from := volume.PlaceName(item.Place), state.Source(item)
	if item.Place == nil {
		return s.checkNothingToCopy(item.Pins)
	}
	if !s.d.World.Online(from) {
		return fmt.Errorf("%s is on %s, which is not online to send it; bring that node back, or use `tugctl restore --node`", name, from)
	}
	if path := item.Place.GetHostPath(); path != "" {
		adopted := slices.ContainsFunc(s.data, func(d backups.Datum) bool {
			return d.Adopted && d.Node == from && d.Place.GetHostPath() == path
		})
		if !adopted {
			return errAbsolute(name, from)
		}
	}
	for _, file := range s.files {
		switch v := model.Volume(file, item.Place.GetVolume()); {
		case v.GetExternal(), item.Pins[0].External:
			return fmt.Errorf("%s is an external volume, which Tug does not move; %s", name, byHand)
		case v.GetDriver() != "" && v.GetDriver() != "local", len(v.GetDriverOpts()) > 0:
			return fmt.Errorf("%s has a driver or a device, so Tug does not move it; %s", name, byHand)
		}
	}
	return nil
}

// checkNothingToCopy refuses pins that have data in absolute paths which no replica mounts just now.
func (s *survey) checkNothingToCopy(pins []*tugv1.Pin) error {
	for _, service := range s.services() {
		for _, m := range service.Container.Mounts {
			isData := m.Type == tugv1.MountType_MOUNT_TYPE_BIND && model.HoldsData(m) && !model.IsSystemPath(m.Source)
			if isData && slices.ContainsFunc(pins, func(pin *tugv1.Pin) bool { return pin.Used && mounts(service, pin) }) {
				return errAbsolute(m.Source, pins[0].Node)
			}
		}
	}
	return nil
}

func errAbsolute(path, node string) error {
	return fmt.Errorf("%s is an absolute path of %s, which Tug does not move; %s", path, node, byHand)
}

const byHand = "scale its services to 0, copy it yourself, run `tugctl volume rm --forget` for it, and deploy again"
