package leader

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// Volumes describes a project's data, or with "" every project's.
func (l *Leader) Volumes(project string) (volumes []*tugv1.VolumeStatus, err error) {
	err = l.locked(func() error {
		volumes = l.volumes(project)
		return nil
	})
	return volumes, err
}

func (l *Leader) volumes(name string) []*tugv1.VolumeStatus {
	others := func(p *project) bool { return name != "" && p.State.Name != name }
	return l.volumesOf(slices.DeleteFunc(slices.Collect(maps.Values(l.projects)), others))
}

func (l *Leader) volumesOf(projects []*project) (volumes []*tugv1.VolumeStatus) {
	for _, p := range projects {
		volumes = append(volumes, p.Draft(l.world(p)).Volumes()...)
	}
	slices.SortFunc(volumes, func(a, b *tugv1.VolumeStatus) int {
		return cmp.Or(cmp.Compare(a.Project, b.Project), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Pin.Node, b.Pin.Node))
	})
	return volumes
}

// RemoveVolume forgets some data, or starts its deletion. When it returns, that is in etcd.
func (l *Leader) RemoveVolume(author string, request *tugv1.RemoveVolumeRequest) (volume *tugv1.VolumeStatus, err error) {
	err = l.locked(func() error {
		if volume, err = l.findVolume(request); err != nil {
			return err
		}
		p := l.projects[volume.Project]
		if l.frozen(p) {
			return errFrozen(p)
		}
		draft := p.Draft(l.world(p))
		remove, did := draft.DeleteVolume, "deleted"
		if request.Forget {
			remove, did = draft.ForgetData, "gave up"
		}
		if err := remove(volume.Pin); err != nil {
			return status.Errorf(codes.FailedPrecondition, "%s on %s: %v", volume.Name, volume.Pin.Node, err)
		}
		return l.apply(p, draft, &tugv1.Event{
			Kind: tugv1.EventKind_EVENT_KIND_VOLUME, Author: author, Project: volume.Project, Node: volume.Pin.Node,
			Message: fmt.Sprintf("%s %s on %s", did, volume.Name, volume.Pin.Node),
		})
	})
	return volume, err
}

func (l *Leader) findVolume(request *tugv1.RemoveVolumeRequest) (*tugv1.VolumeStatus, error) {
	found := slices.DeleteFunc(l.volumes(request.Project), func(v *tugv1.VolumeStatus) bool {
		return path.Clean(v.Name) != path.Clean(request.Name) || (request.Node != "" && v.Pin.Node != request.Node)
	})
	switch len(found) {
	case 0:
		return nil, status.Errorf(codes.NotFound, "there is no such volume %q; `tugctl volume ls` lists them", request.Name)
	case 1:
		return found[0], nil
	}
	var choices []string
	for _, v := range found {
		choices = append(choices, fmt.Sprintf("-p %s --node %s", v.Project, v.Pin.Node))
	}
	return nil, status.Errorf(codes.FailedPrecondition, "there are several of the name %q; choose one with %s", request.Name, strings.Join(choices, ", or "))
}
