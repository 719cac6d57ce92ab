// Package partial makes the project of a deploy that names services: those services from the file, and all else as it
// runs. It does no I/O.
package partial

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

// Select returns, in name order, the named services of a file, the jobs that they wait for, and what they need that
// the running project lacks. running may be nil.
func Select(file, running *tugv1.Project, names []string) ([]string, error) {
	for _, name := range names {
		if model.Service(file, name) == nil {
			return nil, fmt.Errorf("the file has no service %.63q; it has %s", name, strings.Join(serviceNames(file), ", "))
		}
	}
	selected := map[string]bool{}
	for queue := slices.Clone(names); len(queue) > 0; queue = queue[1:] {
		if selected[queue[0]] {
			continue
		}
		selected[queue[0]] = true
		queue = append(queue, model.SlotOwner(model.Service(file, queue[0])))
		for _, name := range model.Needs(model.Service(file, queue[0])) {
			if s := model.Service(file, name); s != nil && (model.IsJob(s) || model.Service(running, name) == nil) {
				queue = append(queue, name)
			}
		}
	}
	return slices.Sorted(maps.Keys(selected)), nil
}

func serviceNames(p *tugv1.Project) (names []string) {
	for _, s := range p.GetServices() {
		names = append(names, s.Name)
	}
	return names
}

// Merge returns the running project with the selected services of a file. What another service uses too stays as it
// runs. The result shares memory with neither, and is yet to be validated. running may be nil.
func Merge(file, running *tugv1.Project, selected []string) (*tugv1.Project, error) {
	merged := proto.CloneOf(cmp.Or(running, file))
	file = proto.CloneOf(file)
	// A hook goes with its service, also one that the file no longer has.
	isSelected := func(s *tugv1.Service) bool { return slices.Contains(selected, model.SlotOwner(s)) }
	var others []*tugv1.Service
	if running != nil {
		others = slices.DeleteFunc(merged.Services, isSelected)
	}
	taken := slices.DeleteFunc(file.Services, func(s *tugv1.Service) bool { return !isSelected(s) })
	if err := checkFolders(taken, others); err != nil {
		return nil, err
	}

	merged.Services = slices.SortedFunc(slices.Values(slices.Concat(others, taken)), func(a, b *tugv1.Service) int {
		return strings.Compare(a.Name, b.Name)
	})
	ours, theirs := usedBy(taken), usedBy(others)
	merged.Volumes = combine(file.Volumes, ours.volumes, merged.Volumes, theirs.volumes)
	merged.Networks = combine(file.Networks, ours.networks, merged.Networks, theirs.networks)
	merged.Paths = combine(file.Paths, ours.paths, merged.Paths, theirs.paths)
	merged.Secrets = combine(file.Secrets, ours.secrets, merged.Secrets, theirs.secrets)
	// A stored secret that stays as it runs has a version, which the file's services cannot know.
	for _, s := range taken {
		for name := range s.Container.Secrets {
			s.Container.Secrets[name] = model.Secret(merged, name).GetVersion()
		}
	}
	logins := map[string]*tugv1.Login{}
	for _, login := range slices.Concat(merged.Logins, file.Logins) {
		logins[login.Registry] = login
	}
	merged.Logins = model.InKeyOrder(logins)
	merged.SetVariables = slices.Compact(slices.Sorted(slices.Values(slices.Concat(merged.SetVariables, file.SetVariables))))
	merged.BlankVariables = file.BlankVariables
	model.SetKinds(merged)
	return merged, nil
}

// uses has the names of what some services use.
type uses struct{ volumes, networks, paths, secrets map[string]bool }

func usedBy(services []*tugv1.Service) uses {
	u := uses{map[string]bool{}, map[string]bool{}, map[string]bool{}, map[string]bool{}}
	for _, s := range services {
		for _, m := range s.Container.Mounts {
			if m.Type == tugv1.MountType_MOUNT_TYPE_VOLUME {
				u.volumes[m.Source] = true
			} else {
				u.paths[m.Source] = true
			}
		}
		for _, a := range s.Container.Networks {
			u.networks[a.Network] = true
		}
		for _, name := range model.SecretsOf(s) {
			u.secrets[name] = true
		}
	}
	return u
}

type named interface {
	proto.Message
	GetName() string
}

// combine returns, in name order, the running items that the other services use, and the file's that only the selected do.
func combine[T named](file []T, ours map[string]bool, running []T, theirs map[string]bool) []T {
	byName := map[string]T{}
	for _, item := range file {
		if ours[item.GetName()] {
			byName[item.GetName()] = item
		}
	}
	for _, item := range running {
		if theirs[item.GetName()] {
			byName[item.GetName()] = item
		}
	}
	return model.InKeyOrder(byName)
}

// checkFolders refuses to ship other files into a persistent directory that a service which is left out mounts.
func checkFolders(taken, others []*tugv1.Service) error {
	shipped := map[[2]string]bool{}
	users := map[string]string{}
	for _, s := range others {
		for _, m := range s.Container.Mounts {
			if model.InPersistentDir(m) {
				shipped[[2]string{m.Source, m.Tree}], users[m.Source] = true, s.Name
			}
		}
	}
	var problems []error
	for _, s := range taken {
		for _, m := range s.Container.Mounts {
			if !m.Lasting || shipped[[2]string{m.Source, m.Tree}] {
				continue
			}
			for _, folder := range slices.Sorted(maps.Keys(users)) {
				if overlaps := model.Within(folder, m.Source) || model.Within(m.Source, folder); overlaps && !unchanged(m, folder, shipped) {
					problems = append(problems, fmt.Errorf("%s would change the files in ./%s, which %s mounts too; name %[3]s as well",
						s.Name, folder, users[folder]))
				}
			}
		}
	}
	return errors.Join(problems...)
}

// unchanged reports whether a folder is data inside a shipped mount, which a release leaves alone.
func unchanged(m *tugv1.Mount, folder string, shipped map[[2]string]bool) bool {
	return folder != m.Source && model.Within(folder, m.Source) && shipped[[2]string{folder, ""}]
}
