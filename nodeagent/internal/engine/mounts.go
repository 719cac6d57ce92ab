package engine

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/docker/docker/api/types/mount"
	"google.golang.org/protobuf/proto"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

// HostsPath is where a container finds its hosts file.
const HostsPath = "/etc/hosts"

// nodeMounts returns all of a container's mounts, each with its source on the node.
func (r Recipe) nodeMounts(daemon security) ([]*tugv1.Mount, error) {
	spec, unmatched := r.Plan.GetSpec(), slices.Clone(r.Plan.GetAnonymous())
	var all []*tugv1.Mount
	for _, written := range spec.GetMounts() {
		m := proto.CloneOf(written)
		switch m.GetType() {
		case tugv1.MountType_MOUNT_TYPE_SHIPPED, tugv1.MountType_MOUNT_TYPE_DATA:
			// Docker must never put an empty folder in the place of one that is missing.
			m.Type, m.Source, m.CreateHostPath = tugv1.MountType_MOUNT_TYPE_BIND, r.Paths[m.GetTarget()], false
			daemon.label(m)
		case tugv1.MountType_MOUNT_TYPE_BIND:
			if r.Plan.GetBindsMustExist() && model.HoldsData(m) {
				if _, err := os.Stat(m.GetSource()); os.IsNotExist(err) {
					return nil, fmt.Errorf("%s has held data and is missing from the node; "+
						"use `tugctl restore`, put it back, or start empty with `tugctl volume rm --forget %s.%d`",
						m.GetSource(), r.Plan.GetKey().GetService(), r.Plan.GetKey().GetSlot())
				}
				m.CreateHostPath = false
			}
		case tugv1.MountType_MOUNT_TYPE_SECRET:
			m.Type, m.Source, m.CreateHostPath, m.ReadOnly = tugv1.MountType_MOUNT_TYPE_BIND, r.Paths[m.GetTarget()], false, true
			daemon.label(m)
		case tugv1.MountType_MOUNT_TYPE_ANONYMOUS:
			i := slices.IndexFunc(unmatched, func(a *tugv1.Mount) bool { return a.GetTarget() == m.GetTarget() })
			if i < 0 {
				return nil, fmt.Errorf("mount %s: the plan names no volume for it", m.GetTarget())
			}
			m.Source, m.NoCopy = unmatched[i].GetSource(), m.GetNoCopy() || unmatched[i].GetNoCopy()
			unmatched = slices.Delete(unmatched, i, i+1)
		}
		all = append(all, m)
	}
	for _, m := range unmatched {
		all = append(all, &tugv1.Mount{
			Type: tugv1.MountType_MOUNT_TYPE_ANONYMOUS, Source: m.GetSource(), Target: m.GetTarget(), NoCopy: m.GetNoCopy(),
		})
	}
	if r.HostsFile != "" {
		// Docker's own is writable too, and some entrypoints add to it.
		hosts := &tugv1.Mount{Type: tugv1.MountType_MOUNT_TYPE_BIND, Source: r.HostsFile, Target: HostsPath, ReadOnly: spec.GetReadOnly()}
		daemon.label(hosts)
		all = append(all, hosts)
	}
	return all, nil
}

func isVolume(m *tugv1.Mount) bool {
	return m.GetType() == tugv1.MountType_MOUNT_TYPE_VOLUME || m.GetType() == tugv1.MountType_MOUNT_TYPE_ANONYMOUS
}

// createHostPaths makes the folders that an older daemon makes only in the short notation.
func (d *Daemon) createHostPaths(all []*tugv1.Mount) error {
	for _, m := range all {
		createsHostPath := m.GetType() == tugv1.MountType_MOUNT_TYPE_BIND && m.GetCreateHostPath()
		if !createsHostPath || fitsShortNotation(m) || d.speaks(apiCreateMountpoint) {
			continue
		}
		if _, err := os.Stat(m.GetSource()); os.IsNotExist(err) {
			if err := os.MkdirAll(m.GetSource(), 0o755); err != nil {
				return fmt.Errorf("mount %s: %w", m.GetTarget(), err)
			}
		}
	}
	return nil
}

// mounts divides mounts between Docker's two notations. Like Compose it prefers
// the short one, which alone can relabel, and create a host path on any daemon.
func (d *Daemon) mounts(r Recipe) (short []string, long []mount.Mount, err error) {
	all, err := r.nodeMounts(d.security)
	for _, m := range all {
		if !fitsShortNotation(m) {
			converted, err := d.longMount(m)
			if err != nil {
				return nil, nil, fmt.Errorf("mount %s: %w", m.GetTarget(), err)
			}
			long = append(long, converted)
			continue
		}
		// This notation would create it.
		if err := CheckSource(m); err != nil {
			return nil, nil, err
		}
		short = append(short, shortMount(m))
	}
	return short, long, err
}

// CheckSource refuses a mount of an absolute path that is missing, and is not to be created.
func CheckSource(m *tugv1.Mount) error {
	if m.GetType() != tugv1.MountType_MOUNT_TYPE_BIND || m.GetCreateHostPath() {
		return nil
	}
	if _, err := os.Stat(m.GetSource()); os.IsNotExist(err) {
		return fmt.Errorf("mount %s: %s does not exist on the node", m.GetTarget(), m.GetSource())
	}
	return nil
}

func fitsShortNotation(m *tugv1.Mount) bool {
	if strings.Contains(m.GetSource()+m.GetTarget(), ":") {
		return false
	}
	switch m.GetType() {
	case tugv1.MountType_MOUNT_TYPE_VOLUME:
		return !m.GetNoCopy() && m.GetSubpath() == ""
	case tugv1.MountType_MOUNT_TYPE_BIND:
		return m.GetRecursive() == "" && (m.GetSelinux() != "" || m.GetCreateHostPath() && m.GetPropagation() == "")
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
	case tugv1.MountType_MOUNT_TYPE_VOLUME, tugv1.MountType_MOUNT_TYPE_ANONYMOUS:
		if m.GetSubpath() != "" && !d.speaks(apiSubpath) {
			return long, d.tooOld("a volume's subpath", 26)
		}
		long.Type = mount.TypeVolume
		long.VolumeOptions = &mount.VolumeOptions{NoCopy: m.GetNoCopy(), Subpath: m.GetSubpath()}
	case tugv1.MountType_MOUNT_TYPE_BIND:
		if m.GetSelinux() != "" {
			return long, fmt.Errorf("%s cannot be relabelled for SELinux, "+
				"since a path has a colon in it or `recursive` is set", m.GetSource())
		}
		if m.GetRecursive() == "readonly" && !d.speaks(apiRecursive) {
			return long, d.tooOld("recursive: readonly", 25)
		}
		long.Type = mount.TypeBind
		long.BindOptions = &mount.BindOptions{
			Propagation:            mount.Propagation(m.GetPropagation()),
			CreateMountpoint:       m.GetCreateHostPath() && d.speaks(apiCreateMountpoint),
			NonRecursive:           m.GetRecursive() == "disabled",
			ReadOnlyNonRecursive:   m.GetRecursive() == "writable",
			ReadOnlyForceRecursive: m.GetRecursive() == "readonly",
		}
	case tugv1.MountType_MOUNT_TYPE_TMPFS:
		long.Type = mount.TypeTmpfs
		long.TmpfsOptions = &mount.TmpfsOptions{SizeBytes: m.GetTmpfsSize(), Mode: os.FileMode(m.GetTmpfsMode())}
	default:
		return long, fmt.Errorf("this agent does not know the type %v; upgrade tugd", m.GetType())
	}
	return long, nil
}
