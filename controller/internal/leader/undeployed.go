package leader

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/tugctl/tug/controller/internal/rollout"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/placement"
)

// UndeployedOneOff is OneOff for a service that only request.Project has, such as one behind a profile. The service
// passes the checks of a deploy. platform is that of the chosen node.
func (l *Leader) UndeployedOneOff(name, service string, request rollout.Request, dryRun bool) (o placement.OneOff, platform string, err error) {
	err = l.withProject(name, func(p *project) error {
		if len(p.State.Settled.GetReleases()) == 0 || p.State.Removed {
			return status.Errorf(codes.FailedPrecondition, "%s runs nothing; deploy it first", name)
		} else if l.frozen(p) {
			return errFrozen(p)
		}
		logins := slices.Concat(request.Project.Logins, p.Logins())
		joined, notices, err := withService(p.Running(), request.Project, service)
		if err != nil {
			return status.Error(codes.FailedPrecondition, err.Error())
		}
		if request.Project, err = bind(joined, l.secrets[name]); err != nil {
			return err
		}
		if err := l.confine(p, request, dryRun); err != nil {
			return err
		}
		// It is placed as if the next release had added it with no replica.
		state, definitions, next := proto.CloneOf(p.State), maps.Clone(p.Definitions), p.State.Release+1
		state.Settled.Releases[service], definitions[next] = next, request.Project
		if o, err = placement.PlaceOneOff(l.cluster, state, definitions, p.Reports, service, 0); errors.Is(err, placement.ErrNeverRan) {
			return status.Error(codes.FailedPrecondition, errOwnData(service, "a volume").Error())
		} else if err != nil {
			return status.Error(codes.FailedPrecondition, err.Error())
		}
		o.Notices, platform = append(notices, o.Notices...), model.Platform(l.nodes[o.Node].record.Node)
		l.addLogins(o.Plan, logins)
		layout := &tugv1.Layout{Replicas: []*tugv1.Replica{{Service: service, Node: o.Node}}}
		return l.checkLevels(request.Project, p.Newest(), layout, func() map[string]*tugv1.NodePlan { return nil })
	})
	return o, platform, err
}

func errOwnData(service, what string) error {
	return fmt.Errorf("%s mounts %s that no deployed service has, so nothing would record where its data went; "+
		"deploy it once, with --profile if it has one", service, what)
}

// withService returns what runs, with one more service from a file. Whatever they share stays as it is deployed, so
// that a one-off container changes no volume, network or lasting folder. The result is yet to be validated.
func withService(running, file *tugv1.Project, name string) (joined *tugv1.Project, notices []string, err error) {
	s := proto.CloneOf(model.Service(file, name))
	switch {
	case model.Service(running, name) != nil:
		return nil, nil, fmt.Errorf("%s has just been deployed; run it again", name)
	case s.GetContainer() == nil:
		return nil, nil, fmt.Errorf("the definition has no service %.63q", name)
	}
	s.Ports, s.Routes, s.Rollout = nil, nil, nil
	s.DependsOn = slices.DeleteFunc(s.DependsOn, func(d *tugv1.Dependency) bool {
		if model.Service(running, d.Service) == nil {
			notices = append(notices, fmt.Sprintf("%s depends on %s, which is not deployed, and is not started for it", name, d.Service))
		}
		return !slices.Contains(model.SharesWith(s.Container), d.Service)
	})
	joined = proto.CloneOf(running)
	for i, m := range s.Container.Mounts {
		if m.Type == tugv1.MountType_MOUNT_TYPE_VOLUME {
			joined.Volumes = withNamed(joined.Volumes, file.Volumes, m.Source)
			continue
		}
		if model.InLastingFolder(m) {
			if s.Container.Mounts[i] = asDeployed(running, m); s.Container.Mounts[i] == nil {
				return nil, nil, errOwnData(name, "the writable path "+m.Source)
			}
		}
		joined.Paths = withNamed(joined.Paths, file.Paths, m.Source)
	}
	for _, a := range s.Container.Networks {
		joined.Networks = withNamed(joined.Networks, file.Networks, a.Network)
	}
	for _, secret := range model.SecretsOf(s) {
		joined.Secrets = withNamed(joined.Secrets, file.Secrets, secret)
	}
	joined.Services, joined.Logins = withNamed(joined.Services, []*tugv1.Service{s}, name), file.Logins
	return joined, notices, nil
}

// asDeployed returns a mount of a lasting folder with the content that runs, or nil if no service has that folder.
func asDeployed(running *tugv1.Project, m *tugv1.Mount) *tugv1.Mount {
	for _, s := range running.Services {
		for _, other := range s.Container.Mounts {
			if other.Source == m.Source && model.InLastingFolder(other) {
				m.Type, m.Tree, m.Lasting = other.Type, other.Tree, other.Lasting
				return m
			}
		}
	}
	return nil
}

// withNamed adds the item of a name, if from has it, to a list in name order that lacks it.
func withNamed[T interface{ GetName() string }](list, from []T, name string) []T {
	at, present := slices.BinarySearchFunc(list, name, func(item T, name string) int { return strings.Compare(item.GetName(), name) })
	if i := slices.IndexFunc(from, func(item T) bool { return item.GetName() == name }); !present && i >= 0 {
		return slices.Insert(list, at, from[i])
	}
	return list
}
