package model

import (
	"slices"
	"strings"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// Path returns the project's path of that name, or nil.
func Path(p *tugv1.Project, name string) *tugv1.Path {
	return find(p.GetPaths(), name)
}

// Within reports whether one of a project's paths is another, or lies inside it.
func Within(path, outer string) bool {
	if outer == "." {
		first, _, _ := strings.Cut(path, "/")
		return first != ".." && first != "~"
	}
	rest, ok := strings.CutPrefix(path+"/", outer+"/")
	return ok && !strings.HasPrefix(rest, "../")
}

// Overlap reports whether one of two paths of a project is, or lies within, the other.
func Overlap(a, b string) bool { return Within(a, b) || Within(b, a) }

// PresumedData reports whether a path is recorded as data though, in the releases that are remembered, no file
// declared its kind and no container could write to it. Tug's first release took any missing path for data.
func PresumedData(state *tugv1.ProjectState, releases map[uint64]*tugv1.Project, name string) (presumed bool) {
	if state.GetPaths()[name] != tugv1.PathKind_PATH_KIND_DATA {
		return false
	}
	for _, p := range releases {
		if Path(p, name).GetDeclared() || writesTo(p, name) {
			return false
		}
		presumed = presumed || Path(p, name) != nil
	}
	return presumed
}

func writesTo(p *tugv1.Project, name string) bool {
	return slices.ContainsFunc(p.GetServices(), func(s *tugv1.Service) bool {
		return slices.ContainsFunc(s.GetContainer().GetMounts(), func(m *tugv1.Mount) bool {
			return InPersistentDir(m) && !m.GetReadOnly() && Overlap(m.GetSource(), name)
		})
	})
}
