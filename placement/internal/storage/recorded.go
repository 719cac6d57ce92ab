package storage

import (
	"cmp"
	"slices"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/internal/volume"
	"github.com/tugctl/tug/placement/internal/replica"
	"github.com/tugctl/tug/placement/internal/snapshot"
	"github.com/tugctl/tug/placement/internal/sorted"
)

// onNode is a Docker volume or a persistent directory on one node.
type onNode struct {
	name, node string
}

// Recorded is what the pins of all a project's layouts say about the data that its containers mount.
type Recorded struct {
	usedVolumes, usedDirectories map[onNode]bool
	anonymous                    map[replica.Slot][]*tugv1.Pin // the goal's first
	orphanedBinds                map[replica.SlotOnNode]bool
}

// RecordedIn indexes a project's pins.
func RecordedIn(state *snapshot.Project) Recorded {
	st := Recorded{map[onNode]bool{}, map[onNode]bool{}, map[replica.Slot][]*tugv1.Pin{}, map[replica.SlotOnNode]bool{}}
	for _, layout := range state.Layouts() {
		for _, pin := range layout.Pins {
			st.add(pin)
		}
	}
	return st
}

func (st Recorded) add(pin *tugv1.Pin) {
	slot, node := replica.Slot{Service: pin.GetService(), Number: pin.GetSlot()}, pin.GetNode()
	switch volume.KindOf(pin) {
	case volume.Anonymous:
		st.anonymous[slot] = append(st.anonymous[slot], pin)
		fallthrough
	case volume.Named:
		if pin.GetUsed() {
			st.usedVolumes[onNode{pin.GetVolume(), node}] = true
		}
	case volume.HostPaths:
		if pin.GetUsed() && pin.GetOrphaned() {
			st.orphanedBinds[replica.SlotOnNode{Slot: slot, Node: node}] = true
		}
	case volume.Directory:
		if pin.GetUsed() {
			st.usedDirectories[onNode{pin.GetPath(), node}] = true
		}
	}
}

// VolumeUsed reports whether a container has started with a Docker volume on a node.
func (st Recorded) VolumeUsed(name, node string) bool { return st.usedVolumes[onNode{name, node}] }

// DirectoryUsed reports whether a container has started with a persistent directory on a node.
func (st Recorded) DirectoryUsed(path, node string) bool {
	return st.usedDirectories[onNode{path, node}]
}

// BindsMustExist reports whether a replica has written to host paths of a node that was since removed.
// The node that now has that name may be another machine.
func (st Recorded) BindsMustExist(r *tugv1.Replica) bool {
	return st.orphanedBinds[replica.SlotOnNodeOf(r)]
}

// Needs returns a replica's anonymous mounts, in target order, and the volumes and
// persistent directories that it needs on its node.
func (st Recorded) Needs(p *tugv1.Project, r *tugv1.Replica) (
	anonymous []*tugv1.Mount, volumes []*tugv1.VolumePlan, paths []*tugv1.PathPlan,
) {
	def := model.Service(p, r.GetService())
	need := func(v *tugv1.Volume) {
		volumes = append(volumes, &tugv1.VolumePlan{Volume: v, MustExist: st.VolumeUsed(v.GetName(), r.GetNode())})
	}
	written := map[string]*tugv1.Mount{}
	for _, m := range def.GetContainer().GetMounts() {
		switch {
		case m.GetType() == tugv1.MountType_MOUNT_TYPE_VOLUME:
			need(model.Volume(p, m.GetSource()))
		case m.GetType() == tugv1.MountType_MOUNT_TYPE_ANONYMOUS:
			written[volume.Target(m)] = m
		case model.InPersistentDir(m):
			paths = append(paths, &tugv1.PathPlan{Name: m.GetSource(), MustExist: st.DirectoryUsed(m.GetSource(), r.GetNode())})
		}
	}

	slot := replica.Slot{Service: model.SlotOwner(def), Number: r.GetSlot()}
	pins := slices.DeleteFunc(slices.Clone(st.anonymous[slot]), func(pin *tugv1.Pin) bool {
		return !volume.MountedBy(pin, def, r)
	})
	for _, pin := range sorted.Unique(pins, (*tugv1.Pin).GetTarget) {
		m := written[pin.GetTarget()]
		anonymous = append(anonymous, &tugv1.Mount{
			Type: tugv1.MountType_MOUNT_TYPE_VOLUME, Source: pin.GetVolume(), Target: cmp.Or(m.GetTarget(), pin.GetTarget()),
			ReadOnly: m.GetReadOnly(), NoCopy: m.GetNoCopy(),
		})
		need(&tugv1.Volume{Name: pin.GetVolume(), External: pin.GetExternal()})
	}
	return sorted.Unique(anonymous, (*tugv1.Mount).GetTarget), volumes, paths
}
