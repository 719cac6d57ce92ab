package state

import (
	"cmp"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

// Running returns the project that the baseline runs.
func (p *Project) Running() *tugv1.Project { return p.Assemble(p.baselineServices()) }

// Assemble puts a project together from the release that defines each service, by name:
// each service from its own, with what that service uses, and the rest from the newest.
func (p *Project) Assemble(releases map[string]uint64) *tugv1.Project {
	running := &tugv1.Project{Name: p.State.Name}
	volumes, networks := map[string]*tugv1.Volume{}, map[string]*tugv1.Network{}
	paths, secrets := map[string]*tugv1.Path{}, map[string]*tugv1.Secret{}
	services := map[string]*tugv1.Service{}
	for _, number := range slices.Compact(slices.Sorted(maps.Values(releases))) {
		from := p.Definitions[number]
		running.NetworkMode, running.AutoRollback, running.Logins = from.NetworkMode, from.AutoRollback, from.Logins
		running.Backup, running.Preview = from.Backup, from.Preview
		running.SetVariables = Union(running.SetVariables, from.SetVariables)
		for _, s := range from.Services {
			if releases[s.Name] != number {
				continue
			}
			services[s.Name] = withDependenciesIn(s, releases)
			for _, m := range s.Container.Mounts {
				if m.Type == tugv1.MountType_MOUNT_TYPE_VOLUME {
					volumes[m.Source] = model.Volume(from, m.Source)
				} else if i := slices.IndexFunc(from.Paths, func(path *tugv1.Path) bool { return path.Name == m.Source }); i >= 0 {
					paths[m.Source] = from.Paths[i]
				}
			}
			for _, attachment := range s.Container.Networks {
				networks[attachment.Network] = model.Network(from, attachment.Network)
			}
			for _, name := range model.SecretsOf(s) {
				// The oldest version in use, so that a secret counts as rolled out only when all its users have it.
				secrets[name] = cmp.Or(secrets[name], model.Secret(from, name))
			}
		}
	}
	running.Services, running.Volumes, running.Networks = model.InKeyOrder(services), model.InKeyOrder(volumes), model.InKeyOrder(networks)
	running.Paths, running.Secrets = model.InKeyOrder(paths), model.InKeyOrder(secrets)
	return running
}

// withDependenciesIn drops the dependencies on services that do not run.
func withDependenciesIn(s *tugv1.Service, running map[string]uint64) *tugv1.Service {
	absent := func(d *tugv1.Dependency) bool { return running[d.Service] == 0 }
	if slices.ContainsFunc(s.DependsOn, absent) {
		s = proto.CloneOf(s)
		s.DependsOn = slices.DeleteFunc(s.DependsOn, absent)
	}
	return s
}

// Logins returns the user's registry logins, from the newest release that has changed anything.
func (p *Project) Logins() []*tugv1.Login {
	if p.Deploying() {
		return p.Definitions[p.State.Release].GetLogins()
	}
	var newest uint64
	for _, number := range p.State.Services {
		newest = max(newest, number)
	}
	return p.Definitions[newest].GetLogins()
}
