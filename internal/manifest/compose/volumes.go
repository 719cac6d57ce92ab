package compose

import (
	"cmp"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/compose-spec/compose-go/v2/types"
	"google.golang.org/protobuf/proto"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

func (c *converter) volume(v value, key string) *tugv1.Volume {
	p, m := v.place, v.mapping()
	checkKeys(p, m, volumeKeys, composeKeys()["volumes"]["*"])
	config := decode[types.VolumeConfig](p, "volumes", m)
	volume := &tugv1.Volume{
		Name:       cmp.Or(config.Name, "tug_"+c.project.Name+"_"+key),
		Key:        key,
		Driver:     config.Driver,
		DriverOpts: config.DriverOpts,
		Labels:     config.Labels,
		External:   bool(config.External),
	}
	if volume.External {
		volume.Name = cmp.Or(config.Name, key)
	}
	if device := config.DriverOpts["device"]; config.DriverOpts["o"] == "bind" && device != "" && !c.nodePaths[device] {
		p.at("driver_opts.device").failf("the relative path %q is not supported yet; use an absolute path on the node", c.asWritten(device))
	}
	volumeExtension(value{p.at("x-tug"), m["x-tug"]}, volume)
	return volume
}

// asWritten undoes compose-go's resolving of a path inside the project's folder.
func (c *converter) asWritten(resolved string) string {
	relative, err := filepath.Rel(c.src.projectDir(), resolved)
	switch {
	case err != nil || !filepath.IsLocal(relative):
		return resolved
	case relative == ".":
		return relative
	}
	return "./" + filepath.ToSlash(relative)
}

func (c *converter) mounts(p place, configs []types.ServiceVolumeConfig) (mounts []*tugv1.Mount) {
	for _, config := range configs {
		if m := c.mount(p, config); m != nil {
			mounts = append(mounts, m)
		}
	}
	slices.SortStableFunc(mounts, func(a, b *tugv1.Mount) int { return strings.Compare(a.Target, b.Target) })
	return mounts
}

// mount returns nil for an entry that it refuses.
func (c *converter) mount(p place, v types.ServiceVolumeConfig) *tugv1.Mount {
	m := &tugv1.Mount{Source: v.Source, Target: path.Clean(v.Target), ReadOnly: v.ReadOnly}
	bind, volume, tmpfs := cmp.Or(v.Bind, &types.ServiceVolumeBind{}), cmp.Or(v.Volume, &types.ServiceVolumeVolume{}), cmp.Or(v.Tmpfs, &types.ServiceVolumeTmpfs{})
	switch v.Type {
	case types.VolumeTypeVolume:
		if v.Source == "" {
			p.failf("the anonymous volume on %q is not supported yet; give it a name, and declare it under the top-level volumes", v.Target)
			return nil
		}
		m.Type, m.Source = tugv1.MountType_MOUNT_TYPE_VOLUME, c.use(p, v.Source)
		m.NoCopy, m.Subpath = volume.NoCopy, volume.Subpath
		if m.Source == "" {
			return nil
		}
	case types.VolumeTypeBind:
		if !c.nodePaths[v.Source] {
			p.failf("the bind mount of %q, a path on this machine, is not supported yet; use a named volume, or an absolute path on the node", c.asWritten(v.Source))
			return nil
		}
		m.Type, m.Source = tugv1.MountType_MOUNT_TYPE_BIND, path.Clean(v.Source)
		m.CreateHostPath, m.Propagation, m.Selinux = bool(bind.CreateHostPath), bind.Propagation, bind.SELinux
	case types.VolumeTypeTmpfs:
		m.Type = tugv1.MountType_MOUNT_TYPE_TMPFS
		m.TmpfsSize, m.TmpfsMode = int64(tmpfs.Size), tmpfs.Mode
	default:
		p.failf("the type %q is not supported yet; use volume, bind or tmpfs", v.Type)
		return nil
	}

	misplaced := func(kind string, set bool) {
		if set && kind != v.Type {
			p.at(kind).ignored("the mount on " + m.Target + " is a " + v.Type + " mount")
		}
	}
	misplaced(types.VolumeTypeBind, v.Bind != nil)
	misplaced(types.VolumeTypeVolume, volume.NoCopy || volume.Subpath != "")
	misplaced(types.VolumeTypeTmpfs, v.Tmpfs != nil)
	return m
}

// use lists a volume in the project and returns its name in Docker, or nothing
// if it is not declared.
func (c *converter) use(p place, key string) string {
	volume := c.declared[key]
	if volume == nil {
		p.failf("the volume %q is not declared; add it to the top-level volumes", key)
		return ""
	}
	first := cmp.Or(c.mounted[volume.Name], volume)
	c.mounted[volume.Name] = first
	if first != volume {
		twin := proto.CloneOf(volume)
		twin.Key = first.Key
		if !proto.Equal(twin, first) {
			p.failf("the volumes %q and %q are both %q in Docker, but differ; define them alike, or rename one", first.Key, key, volume.Name)
		}
	}
	return volume.Name
}
