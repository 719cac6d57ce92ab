package dump

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

// isolate returns the plan of a slot's scratch container, which has the copies in place of the data. It reaches no
// network, no other container and nothing of the node, and can write to nothing that outlasts it but the copies.
func isolate(project string, plan *tugv1.NodePlan, service string, slot uint32, copies []Copy) (*tugv1.NodePlan, error) {
	i := slices.IndexFunc(plan.GetScratch(), func(p *tugv1.NodePlan) bool {
		return len(p.GetContainers()) == 1 && inSlot(service, slot)(p.GetContainers()[0])
	})
	if i < 0 {
		return nil, &SetupError{fmt.Errorf("the node's plan does not say how to start %s", service)}
	}
	scratch := proto.CloneOf(plan.GetScratch()[i])
	scratch.Project, scratch.Networks, scratch.Volumes, scratch.Paths = project, nil, nil, nil
	c := scratch.GetContainers()[0]
	mounts, err := scratchMounts(c, copies)
	if err != nil {
		return nil, err
	}
	c.Ports, c.LocalPorts, c.Endpoints, c.Anonymous, c.Gpus, c.BindsMustExist = nil, nil, nil, nil, nil, false

	spec := c.GetSpec()
	spec.Mounts, spec.VolumesFrom = mounts, nil
	spec.NetworkMode, spec.MacAddress, spec.Networks, spec.ExternalLinks = "none", "", nil, nil
	spec.Pid, spec.Ipc, spec.Uts, spec.Cgroup, spec.Privileged = "", "", "", "", false
	spec.Devices, spec.DeviceCgroupRules, spec.DeviceRequests = nil, nil, nil
	spec.PostStart, spec.PreStop = nil, nil
	maps.DeleteFunc(spec.Sysctls, func(name, _ string) bool { return strings.Contains(name, ".eth") })
	// Servers and health checks look up their own names.
	spec.Hostname = cmp.Or(spec.GetHostname(), service)
	c.ExtraHosts = []*tugv1.HostEntry{{Name: spec.GetHostname(), Address: loopback}, {Name: service, Address: loopback}}
	if spec.GetHealthcheck() == nil {
		spec.Healthcheck = &tugv1.Healthcheck{}
	}
	spec.Healthcheck.Interval, spec.Healthcheck.StartPeriod = durationpb.New(time.Second), durationpb.New(time.Millisecond)
	spec.Healthcheck.StartInterval = nil
	return scratch, nil
}

func scratchMounts(c *tugv1.ContainerPlan, copies []Copy) (mounts []*tugv1.Mount, err error) {
	used := false
	for _, m := range mountsOf(c) {
		i := slices.IndexFunc(copies, func(spare Copy) bool { _, ok := within(m, spare.Place); return ok })
		if i < 0 {
			mounts = append(mounts, standIns(m)...)
			continue
		}
		below, _ := within(m, copies[i].Place)
		source, err := inside(copies[i].Path, below)
		if err != nil {
			return nil, fmt.Errorf("mount %s: %w", m.GetTarget(), err)
		}
		used = true
		mounts = append(mounts, &tugv1.Mount{
			Type: tugv1.MountType_MOUNT_TYPE_BIND, Source: source, Target: m.GetTarget(), ReadOnly: m.GetReadOnly(),
			NoCopy: m.GetNoCopy() || m.GetType() != tugv1.MountType_MOUNT_TYPE_VOLUME,
		})
	}
	if len(copies) > 0 && !used {
		return nil, fmt.Errorf("%s does not mount that data", c.GetKey().GetService())
	}
	return mounts, nil
}

// mountsOf returns copies of all a container's mounts, with each anonymous volume as the named volume that it is.
func mountsOf(c *tugv1.ContainerPlan) (mounts []*tugv1.Mount) {
	for _, m := range c.GetSpec().GetMounts() {
		mounts = append(mounts, proto.CloneOf(m))
	}
	for _, a := range c.GetAnonymous() {
		i := slices.IndexFunc(mounts, func(m *tugv1.Mount) bool { return m.GetTarget() == a.GetTarget() })
		if i < 0 {
			i, mounts = len(mounts), append(mounts, &tugv1.Mount{Target: a.GetTarget()})
		}
		mounts[i].Type, mounts[i].Source = tugv1.MountType_MOUNT_TYPE_VOLUME, a.GetSource()
	}
	return mounts
}

// within returns the part of a place that a mount shows, which is "." for all of it.
func within(m *tugv1.Mount, place *tugv1.DataPlace) (below string, ok bool) {
	var outer string
	switch {
	case m.GetType() == tugv1.MountType_MOUNT_TYPE_VOLUME:
		return path.Clean(m.GetSubpath()), m.GetSource() == place.GetVolume()
	case m.GetType() == tugv1.MountType_MOUNT_TYPE_BIND:
		outer = place.GetHostPath()
	case model.InPersistentDir(m):
		outer = place.GetPath()
	}
	if outer == "" || !model.Within(path.Clean(m.GetSource()), path.Clean(outer)) {
		return "", false
	}
	below, err := filepath.Rel(outer, m.GetSource())
	return below, err == nil
}

// inside returns the path of something in a copy, and makes it as a folder if it is missing. A restored link must not
// lead the mount out of the copy.
func inside(copyPath, below string) (string, error) {
	if below == "." {
		return copyPath, nil
	}
	root, err := os.OpenRoot(copyPath)
	if err != nil {
		return "", err
	}
	defer root.Close()
	if _, err = root.Stat(below); os.IsNotExist(err) {
		err = root.MkdirAll(below, 0o755)
	}
	return filepath.Join(copyPath, below), err
}

// standIns returns what a scratch container gets for a mount of which there is no copy: what the service only reads
// stays, what it writes to starts empty, and a socket or a device is left out.
func standIns(m *tugv1.Mount) []*tugv1.Mount {
	stays := m.GetReadOnly() || model.Within(m.GetTarget(), "/etc")
	switch m.GetType() {
	case tugv1.MountType_MOUNT_TYPE_TMPFS, tugv1.MountType_MOUNT_TYPE_SECRET:
		return []*tugv1.Mount{m}
	case tugv1.MountType_MOUNT_TYPE_SHIPPED:
		// It then gets a copy of the release's files to itself.
		m.Lasting = false
		return []*tugv1.Mount{m}
	case tugv1.MountType_MOUNT_TYPE_BIND:
		info, err := os.Stat(m.GetSource())
		if err == nil && !info.IsDir() && !info.Mode().IsRegular() || err != nil && stays {
			return nil
		}
		stays = err == nil && (stays || !info.IsDir()) && !hasSockets(m.GetSource(), info.IsDir())
	case tugv1.MountType_MOUNT_TYPE_ANONYMOUS:
		stays = false
	}
	if !stays {
		return []*tugv1.Mount{{Type: tugv1.MountType_MOUNT_TYPE_ANONYMOUS, Target: m.GetTarget(), NoCopy: m.GetNoCopy()}}
	}
	// What is mounted inside a read-only bind mount would be writable.
	return []*tugv1.Mount{{
		Type: m.GetType(), Source: m.GetSource(), Target: m.GetTarget(), Subpath: m.GetSubpath(),
		ReadOnly: true, NoCopy: true, Recursive: "disabled",
	}}
}

// hasSockets reports whether a folder of the node is a way to its programs, even if it is read-only.
func hasSockets(source string, isFolder bool) bool {
	return isFolder && (model.Within(source, "/run") || model.Within(source, "/var/run"))
}
