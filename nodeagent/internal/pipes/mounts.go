package pipes

import (
	"fmt"
	"path"
	"slices"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/nodeagent/internal/engine"
)

// mountRules says where in a container a copy may write, and what will become of it there.
type mountRules struct {
	container *engine.Entrance
	spec      *tugv1.ContainerSpec
	notify    func(string)
	// noted has the kinds of notice that have been given, as their formats.
	noted []string
}

func (r *mountRules) admit(resolved string) error {
	m, planned := r.mountOf(resolved)
	shipped := planned.GetType() == tugv1.MountType_MOUNT_TYPE_SHIPPED
	switch {
	case planned.GetType() == tugv1.MountType_MOUNT_TYPE_SECRET:
		return fmt.Errorf("%s is a secret; change it with `tugctl secret set`", m.Destination)
	case shipped && (!planned.GetLasting() || !m.RW || m.Destination == resolved):
		return fmt.Errorf("%s is shipped with the release; change it in the project's folder, and deploy", m.Destination)
	case !m.RW && m.Destination == "/":
		return fmt.Errorf("%s is in no volume, and the service has `read_only`", resolved)
	case !m.RW:
		return fmt.Errorf("%s is mounted read-only", m.Destination)
	case m.Destination == resolved:
		return fmt.Errorf("%s is a mounted file, which cannot be replaced; write to it through `tugctl exec`", resolved)
	case shipped:
		r.note("%s also holds shipped files; a deploy that changes a file which you have replaced needs --overwrite", m.Destination)
	case m.Type == mount.TypeTmpfs:
		r.note("%s is in memory, so it goes when the container stops", resolved)
	case m.Destination == "/" || m.Type == mount.TypeVolume && planned == nil && model.IsScratch(m.Destination):
		r.note("%s is not in a volume, so it goes with the next deploy or restart that replaces the container", resolved)
	}
	return nil
}

func (r *mountRules) note(format, path string) {
	if !slices.Contains(r.noted, format) {
		r.noted = append(r.noted, format)
		r.notify(fmt.Sprintf(format, path))
	}
}

// mountOf returns the innermost mount around a path, and what the service's file says of that mount, if anything.
func (r *mountRules) mountOf(resolved string) (container.MountPoint, *tugv1.Mount) {
	found := container.MountPoint{Destination: "/", RW: !r.container.ReadOnly}
	consider := func(m container.MountPoint) {
		if m.Destination = path.Clean(m.Destination); len(m.Destination) > len(found.Destination) && model.Within(resolved, m.Destination) {
			found = m
		}
	}
	for _, m := range r.container.Mounts {
		consider(m)
	}
	// Docker lists neither its own tmpfs nor those of the `tmpfs` key.
	consider(container.MountPoint{Type: mount.TypeTmpfs, Destination: "/dev", RW: true})
	for target := range r.spec.GetTmpfs() {
		consider(container.MountPoint{Type: mount.TypeTmpfs, Destination: target, RW: true})
	}
	for _, m := range r.spec.GetMounts() {
		if path.Clean(m.GetTarget()) == found.Destination {
			return found, m
		}
	}
	return found, nil
}
