package endpoints

import (
	"cmp"
	"maps"
	"path"
	"slices"
	"strings"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/placement/internal/snapshot"
	"github.com/tugctl/tug/placement/internal/sorted"
)

type hostPath struct{ host, path string }

// Route is one host and path, and who takes its requests.
type Route struct {
	Host string
	// These come from the newest release that can serve the route, or failing that the newest that has it.
	Route   *tugv1.Route
	Service string
	Release uint64

	Backends []Backend
	// RedirectTo is set for a host that only redirects.
	RedirectTo string
}

// Backend is a ready container, and the port on which it takes a route's requests.
type Backend struct {
	*tugv1.Container
	Port uint32
}

// Routes returns the routes of every container, and of every service from before a release, by host and path.
// A container serves the routes of its own release, so during a rolling update a changed
// host, path or port takes effect as the new containers get ready.
func Routes(state *snapshot.Project, releases snapshot.Releases, rotation Rotation) []*Route {
	all := map[hostPath]*Route{}
	add := func(def *tugv1.Service, release uint64, ready []*tugv1.Container, onlyIfIdle bool) {
		for _, route := range def.GetRoutes() {
			for _, host := range route.GetHosts() {
				at := hostPath{host, route.GetPath()}
				if all[at] == nil {
					all[at] = &Route{Host: host}
				}
				r := all[at]
				idle := len(r.Backends) == 0
				if onlyIfIdle && !idle {
					continue
				}
				if (idle && len(ready) > 0) || (release > r.Release && (idle || len(ready) > 0)) {
					r.Route, r.Service, r.Release = route, def.GetName(), release
				}
				for _, c := range ready {
					r.Backends = append(r.Backends, Backend{c, route.GetPort()})
				}
			}
		}
	}

	ready := map[string][]*tugv1.Container{}
	for _, c := range state.Containers {
		switch name := c.GetReplica().GetService(); {
		case rotation.IsReady(c):
			ready[name] = append(ready[name], c)
			add(releases.Service(c), c.GetRelease(), []*tugv1.Container{c}, false)
		case c.GetPhase() == tugv1.Phase_PHASE_STARTING:
			add(releases.Service(c), c.GetRelease(), nil, false)
		}
	}
	// A route that a release hands to another service stays with its old one until the new one is ready.
	before := state.Before.Releases
	for _, name := range sorted.Keys(before) {
		add(model.Service(releases[before[name]], name), before[name], ready[name], true)
	}
	// A route that a release adds or removes must not answer with an error while another would serve its requests.
	was, will := routesOf(&state.Before, releases), routesOf(&state.Goal, releases)
	maps.DeleteFunc(all, func(at hostPath, r *Route) bool {
		return len(r.Backends) == 0 && !(was[at] && will[at]) && servedOtherwise(all, at)
	})
	for _, r := range slices.Collect(maps.Values(all)) {
		for _, host := range r.Route.GetRedirectFrom() {
			if at := (hostPath{host, "/"}); all[at] == nil {
				all[at] = &Route{Host: host, Service: r.Service, Release: r.Release, RedirectTo: r.Route.GetHosts()[0], Route: &tugv1.Route{
					Path: "/", Tls: r.Route.GetTls(), CertSecret: r.Route.GetCertSecret(), KeySecret: r.Route.GetKeySecret(),
					Nodes: r.Route.GetNodes(), NoAccessLog: r.Route.GetNoAccessLog(),
				}}
			}
		}
	}
	return slices.SortedFunc(maps.Values(all), func(a, b *Route) int {
		return cmp.Or(strings.Compare(a.Host, b.Host), strings.Compare(a.Route.GetPath(), b.Route.GetPath()))
	})
}

func routesOf(layout *snapshot.Layout, releases snapshot.Releases) map[hostPath]bool {
	all := map[hostPath]bool{}
	for name, release := range layout.Releases {
		for _, route := range model.Service(releases[release], name).GetRoutes() {
			for _, host := range route.GetHosts() {
				all[hostPath{host, route.GetPath()}] = true
			}
		}
	}
	return all
}

// servedOtherwise reports whether the requests for a host and path have a backend under
// a shorter path of that host, or under the wildcard host that covers it.
func servedOtherwise(all map[hostPath]*Route, at hostPath) bool {
	_, parent, _ := strings.Cut(at.host, ".")
	for _, host := range []string{at.host, "*." + parent} {
		for prefix := at.path; ; prefix = path.Dir(prefix) {
			if r := all[hostPath{host, prefix}]; r != nil && len(r.Backends) > 0 {
				return true
			}
			if prefix == path.Dir(prefix) {
				break
			}
		}
	}
	return false
}
