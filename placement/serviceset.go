package placement

import (
	"slices"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/internal/targets"
	"github.com/tugctl/tug/placement/internal/replica"
	"github.com/tugctl/tug/placement/internal/sorted"
	"github.com/tugctl/tug/placement/internal/storage"
)

// serviceSet is a project's services in one round, with what they share and where their data is.
type serviceSet struct {
	all      []*service // in name order, without the hooks
	hooks    []*service
	byName   map[string]*service
	previous map[replica.Slot]*tugv1.Replica
	pins     storage.Index
}

func newServiceSet(in *input) *serviceSet {
	set := &serviceSet{
		byName:   map[string]*service{},
		previous: make(map[replica.Slot]*tugv1.Replica, len(in.running)),
		pins:     storage.NewIndex(in.base.Pins),
	}
	for _, r := range in.running {
		set.previous[replica.SlotOf(r)] = r
	}
	running := targets.ByService(in.running)
	for _, def := range in.project.GetServices() {
		previous := running[def.GetName()]
		slices.SortFunc(previous, targets.Compare)
		s := newService(in.cluster.nodes, in.project, def, previous)
		if model.IsHook(def) {
			set.hooks = append(set.hooks, s)
		} else {
			set.all = append(set.all, s)
		}
		set.byName[s.GetName()] = s
	}
	set.lendHookData(in)
	for _, names := range in.leaving {
		for _, name := range names {
			if s := set.byName[name]; s != nil {
				s.moving = true
			}
		}
	}
	set.findResources()
	set.findData()
	return set
}

// slotPins returns the pins that keep a slot of the service on a node.
func (set *serviceSet) slotPins(s *service) []*tugv1.Pin {
	return set.pins.SlotPins(s.Service, s.mounts)
}

// findResources tells each service what it may have to share a node for.
func (set *serviceSet) findResources() {
	mounted := map[string]bool{}
	for _, s := range set.all {
		for _, name := range s.mounts.Directories {
			mounted[name] = true
		}
	}
	for _, s := range set.all {
		for _, v := range s.mounts.Volumes {
			s.resources = append(s.resources, volumeResource(v))
		}
		var directories []string
		for _, name := range s.mounts.Directories {
			directories = append(directories, storage.Enclosing(name)...)
		}
		for _, name := range sorted.Set(directories) {
			if mounted[name] {
				s.resources = append(s.resources, directoryResource(name))
			}
		}
		for _, name := range model.SharesWith(s.GetContainer()) {
			if owner := set.byName[name]; owner != nil {
				res := resource{"namespaces or mounts", "the namespaces or mounts of " + name, s.GetName()}
				s.resources, owner.resources = append(s.resources, res), append(owner.resources, res)
			}
		}
	}
}

// missingNamespaceOwner returns a service whose namespaces or mounts s takes, and that is not on the node, or "".
func (set *serviceSet) missingNamespaceOwner(s *service, node string) string {
	for _, name := range model.SharesWith(s.GetContainer()) {
		if owner := set.byName[name]; owner == nil || owner.on[node] == 0 {
			return name
		}
	}
	return ""
}

// findData tells each service where its data is.
func (set *serviceSet) findData() {
	type onNode struct{ what, node string }
	mountedOn := map[onNode]bool{}
	for _, s := range set.all {
		for _, res := range s.resources {
			for name := range s.ran {
				mountedOn[onNode{res.what, name}] = true
			}
		}
	}
	for _, s := range set.all {
		for _, d := range set.pinnedData(s) {
			var own, shared []string
			for _, name := range d.copies {
				if s.ran[name] > 0 {
					own = append(own, name)
				} else if mountedOn[onNode{d.what, name}] {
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
	}
}

// pinnedData returns what the service mounts and some node already holds.
func (set *serviceSet) pinnedData(s *service) (all []data) {
	add := func(d data, nodes []string) {
		if d.copies = sorted.Set(nodes); len(nodes) > 0 {
			all = append(all, d)
		}
	}
	for _, v := range s.mounts.Volumes {
		d := data{what: volumeResource(v).what, foreign: v.GetExternal(), splitFix: volumeSplitFix(v)}
		add(d, set.pins.VolumeNodes(v.GetName()))
	}
	var directories []string
	for _, name := range s.mounts.Directories {
		directories = append(directories, set.pins.DirectoriesShownBy(name)...)
	}
	for _, name := range sorted.Set(directories) {
		d := data{what: directoryResource(name).what, splitFix: "mount it read-only if nothing writes there, or " + perNodeService}
		add(d, set.pins.DirectoryNodes(name))
	}
	byTarget := map[string][]*tugv1.Pin{}
	for _, pin := range set.slotPins(s) {
		byTarget[pin.GetTarget()] = append(byTarget[pin.GetTarget()], pin)
	}
	for _, target := range sorted.Keys(byTarget) {
		d := slotData(byTarget[target][0], s.mounts)
		var nodes []string
		d.scaledDown = len(s.previous) > 0
		for _, pin := range byTarget[target] {
			nodes = append(nodes, pin.GetNode())
			d.scaledDown = d.scaledDown && set.previous[replica.Slot{Service: s.GetName(), Number: pin.GetSlot()}] == nil
		}
		add(d, nodes)
	}
	return all
}
