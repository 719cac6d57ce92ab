package volume

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

// MountedBy reports whether a replica of the service mounts a pin's data. It does so only on the pin's node.
func MountedBy(pin *tugv1.Pin, s *tugv1.Service, r *tugv1.Replica) bool {
	return pin.GetNode() == r.GetNode() && MountedBySlot(pin, s, r.GetSlot())
}

// MountedBySlot reports whether a slot of the service would mount a pin's data, if it ran on the pin's node.
func MountedBySlot(pin *tugv1.Pin, s *tugv1.Service, slot uint32) bool {
	mounts := s.GetContainer().GetMounts()
	owner := pin.GetService() == model.SlotOwner(s) && pin.GetSlot() == slot
	switch KindOf(pin) {
	case Named:
		return slices.ContainsFunc(mounts, func(m *tugv1.Mount) bool {
			return m.GetType() == tugv1.MountType_MOUNT_TYPE_VOLUME && m.GetSource() == pin.GetVolume()
		})
	case Anonymous:
		return owner && keepsAnonymous(s, pin.GetTarget())
	case HostPaths:
		return owner && model.HasData(s)
	case Directory:
		return slices.ContainsFunc(mounts, func(m *tugv1.Mount) bool {
			return model.InPersistentDir(m) && m.GetSource() == pin.GetPath()
		})
	}
	return false
}

// keepsAnonymous reports whether a service's slots keep an anonymous volume under a target. An image's VOLUME is kept
// only if the service does not roll, since two containers would otherwise write to it, and has no volumes_from.
func keepsAnonymous(s *tugv1.Service, target string) bool {
	spec := s.GetContainer()
	if model.Covers(spec, target) {
		return false
	}
	if slices.ContainsFunc(spec.GetMounts(), func(m *tugv1.Mount) bool { return Target(m) == target }) {
		return true
	}
	return !TargetIsName(target) && !s.GetRollout().GetRolling() && len(spec.GetVolumesFrom()) == 0
}

// Target returns what a slot knows an anonymous mount's volume by: its name if it has one, else its path.
func Target(m *tugv1.Mount) string {
	if m.GetType() == tugv1.MountType_MOUNT_TYPE_ANONYMOUS && m.GetSource() != "" {
		return m.GetSource()
	}
	return m.GetTarget()
}

// TargetAt is [Target] for the volume at a path, which may come from the image and so have no mount in the spec.
func TargetAt(spec *tugv1.ContainerSpec, path string) string {
	for _, m := range spec.GetMounts() {
		if m.GetTarget() == path {
			return Target(m)
		}
	}
	return path
}

// TargetIsName reports whether an anonymous volume's target is a name, and not a path.
func TargetIsName(target string) bool { return target != "" && !strings.HasPrefix(target, "/") }

// AnonymousName returns the name in Docker that Tug gives to a slot's anonymous volume.
func AnonymousName(project, service string, slot uint32, target string) string {
	sum := sha256.Sum256([]byte(project + "/" + service + "/" + target))
	if TargetIsName(target) {
		return fmt.Sprintf("tug_%s_%s_%d_%s_%x", project, service, slot, target, sum[:4])
	}
	return fmt.Sprintf("tug_%s_%s_%d_%x", project, service, slot, sum[:4])
}
