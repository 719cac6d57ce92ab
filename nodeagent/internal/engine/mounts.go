package engine

import (
	"fmt"
	"os"
	"strings"

	"github.com/docker/docker/api/types/mount"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// mounts divides mounts between Docker's two notations. Like Compose it prefers
// the short one, which alone can relabel, and create a host path on any daemon.
func (d *Daemon) mounts(all []*tugv1.Mount) (short []string, long []mount.Mount, err error) {
	for _, m := range all {
		if !fitsShortNotation(m) {
			converted, err := d.longMount(m)
			if err != nil {
				return nil, nil, fmt.Errorf("mount %s: %w", m.GetTarget(), err)
			}
			long = append(long, converted)
			continue
		}
		if m.GetType() == tugv1.MountType_MOUNT_TYPE_BIND && !m.GetCreateHostPath() {
			// This notation would create it.
			if _, err := os.Stat(m.GetSource()); os.IsNotExist(err) {
				return nil, nil, fmt.Errorf("mount %s: %s does not exist on the node", m.GetTarget(), m.GetSource())
			}
		}
		short = append(short, shortMount(m))
	}
	return short, long, nil
}

func fitsShortNotation(m *tugv1.Mount) bool {
	if strings.Contains(m.GetSource()+m.GetTarget(), ":") {
		return false
	}
	switch m.GetType() {
	case tugv1.MountType_MOUNT_TYPE_VOLUME:
		return !m.GetNoCopy() && m.GetSubpath() == ""
	case tugv1.MountType_MOUNT_TYPE_BIND:
		return m.GetCreateHostPath() || m.GetSelinux() != ""
	default:
		return false
	}
}

func shortMount(m *tugv1.Mount) string {
	options := "rw"
	if m.GetReadOnly() {
		options = "ro"
	}
	for _, option := range []string{m.GetSelinux(), m.GetPropagation()} {
		if option != "" {
			options += "," + option
		}
	}
	return m.GetSource() + ":" + m.GetTarget() + ":" + options
}

func (d *Daemon) longMount(m *tugv1.Mount) (mount.Mount, error) {
	long := mount.Mount{Source: m.GetSource(), Target: m.GetTarget(), ReadOnly: m.GetReadOnly()}
	switch m.GetType() {
	case tugv1.MountType_MOUNT_TYPE_VOLUME:
		if m.GetSubpath() != "" && !d.speaks(apiSubpath) {
			return long, d.tooOld("a volume's subpath", 26)
		}
		long.Type = mount.TypeVolume
		long.VolumeOptions = &mount.VolumeOptions{NoCopy: m.GetNoCopy(), Subpath: m.GetSubpath()}
	case tugv1.MountType_MOUNT_TYPE_BIND:
		if m.GetSelinux() != "" {
			return long, fmt.Errorf("%s cannot be relabelled for SELinux, since a path has a colon in it", m.GetSource())
		}
		long.Type = mount.TypeBind
		long.BindOptions = &mount.BindOptions{
			Propagation:      mount.Propagation(m.GetPropagation()),
			CreateMountpoint: m.GetCreateHostPath() && d.speaks(apiCreateMountpoint),
		}
	case tugv1.MountType_MOUNT_TYPE_TMPFS:
		long.Type = mount.TypeTmpfs
		long.TmpfsOptions = &mount.TmpfsOptions{SizeBytes: m.GetTmpfsSize(), Mode: os.FileMode(m.GetTmpfsMode())}
	default:
		return long, fmt.Errorf("this agent does not know the type %v; upgrade tugd", m.GetType())
	}
	return long, nil
}
