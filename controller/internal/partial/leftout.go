package partial

import (
	"slices"

	"google.golang.org/protobuf/proto"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

// LeftOut names all in which a file differs from the result of Merge. It cannot tell whether a build would differ.
func LeftOut(file, merged *tugv1.Project) (names []string) {
	for _, s := range file.Services {
		if kept := model.Service(merged, s.Name); kept == nil {
			names = append(names, s.Name+" (new)")
		} else if pushed := isPushed(merged, kept); !proto.Equal(settingsOf(s, pushed), settingsOf(kept, pushed)) {
			names = append(names, s.Name)
		}
	}
	for _, s := range merged.Services {
		if model.Service(file, s.Name) == nil {
			names = append(names, s.Name+" (removed)")
		}
	}
	written := slices.DeleteFunc(slices.Clone(file.Secrets), (*tugv1.Secret).GetStored)
	names = slices.Concat(names, differing("volume ", file.Volumes, merged.Volumes),
		differing("network ", file.Networks, merged.Networks), differing("secret ", written, merged.Secrets))
	if !proto.Equal(projectSettings(file), projectSettings(merged)) {
		names = append(names, "the project's x-tug")
	}
	return names
}

// isPushed reports whether a service runs an image that was built for its project, and pushed to a registry.
func isPushed(p *tugv1.Project, s *tugv1.Service) bool {
	return slices.ContainsFunc(p.Services, func(built *tugv1.Service) bool {
		return built.BuildKey != "" && len(built.Deliveries) == 0 && built.Container.Image == s.Container.Image
	})
}

// settingsOf returns a service without what a build, a push, or the controller, adds to a file.
func settingsOf(s *tugv1.Service, pushed bool) *tugv1.Service {
	s = proto.CloneOf(s)
	if pushed {
		s.Container.Image, s.PullPolicy = "", tugv1.PullPolicy_PULL_POLICY_UNSPECIFIED
	}
	s.Deliveries, s.BuildKey, s.EnvFiles = nil, "", nil
	for name := range s.Container.Secrets {
		s.Container.Secrets[name] = 0
	}
	return s
}

func projectSettings(p *tugv1.Project) *tugv1.Project {
	return &tugv1.Project{NetworkMode: p.NetworkMode, AutoRollback: p.AutoRollback, Backup: p.Backup, Preview: p.Preview}
}

func differing[T named](kind string, file, merged []T) (names []string) {
	kept := map[string]T{}
	for _, item := range merged {
		kept[item.GetName()] = item
	}
	for _, item := range file {
		if other, found := kept[item.GetName()]; found && !proto.Equal(item, other) {
			names = append(names, kind+item.GetName())
		}
	}
	return names
}
