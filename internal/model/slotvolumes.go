package model

import (
	"strings"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// PinTarget returns what a slot knows an anonymous mount's volume by: its name if it has one, else its path.
func PinTarget(m *tugv1.Mount) string {
	if m.GetType() == tugv1.MountType_MOUNT_TYPE_ANONYMOUS && m.GetSource() != "" {
		return m.GetSource()
	}
	return m.GetTarget()
}

// PinTargetAt is PinTarget for the volume at a path, which only the image may ask for.
func PinTargetAt(spec *tugv1.ContainerSpec, path string) string {
	for _, m := range spec.GetMounts() {
		if m.GetTarget() == path {
			return PinTarget(m)
		}
	}
	return path
}

// IsVolumeName reports whether a pin's target is a name, and not a path.
func IsVolumeName(target string) bool { return target != "" && !strings.HasPrefix(target, "/") }
