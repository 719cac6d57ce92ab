package state

import (
	"slices"

	"google.golang.org/protobuf/proto"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

// withoutClashes makes a valid file of a project whose services are from several releases, given by service. Where two
// releases disagree, the older service loses a route that the newer has, and a dependency that would close a cycle.
func withoutClashes(mixed *tugv1.Project, releases map[string]uint64) *tugv1.Project {
	mixed = proto.CloneOf(mixed)
	for _, older := range mixed.Services {
		for _, newer := range mixed.Services {
			if releases[newer.Name] > releases[older.Name] {
				dropRoutes(older, newer.Routes)
			}
		}
		older.DependsOn = slices.DeleteFunc(slices.Clone(older.DependsOn), func(d *tugv1.Dependency) bool {
			return releases[d.Service] > releases[older.Name] && dependsOn(mixed, d.Service, older.Name, map[string]bool{})
		})
	}
	return mixed
}

func dropRoutes(s *tugv1.Service, taken []*tugv1.Route) {
	without := func(hosts, others []string) []string {
		return slices.DeleteFunc(hosts, func(host string) bool { return slices.Contains(others, host) })
	}
	for _, route := range s.Routes {
		first := route.Hosts[0]
		for _, other := range taken {
			if route.Path == other.Path && !(route.Pooled && other.Pooled) {
				route.Hosts = without(route.Hosts, other.Hosts)
			}
			route.Hosts = without(route.Hosts, other.RedirectFrom)
			route.RedirectFrom = without(without(route.RedirectFrom, other.Hosts), other.RedirectFrom)
		}
		if !slices.Contains(route.Hosts, first) {
			route.RedirectFrom = nil
		}
	}
	s.Routes = slices.DeleteFunc(s.Routes, func(route *tugv1.Route) bool { return len(route.Hosts) == 0 })
}

// dependsOn reports whether a service depends on another, directly or not.
func dependsOn(file *tugv1.Project, name, other string, seen map[string]bool) bool {
	if seen[name] {
		return false
	}
	seen[name] = true
	return slices.ContainsFunc(model.Service(file, name).GetDependsOn(), func(d *tugv1.Dependency) bool {
		return d.Service == other || dependsOn(file, d.Service, other, seen)
	})
}
