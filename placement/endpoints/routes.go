package endpoints

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"strings"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/placement/internal/snapshot"
	"github.com/tugctl/tug/placement/internal/sorted"
)

// A key is the requests that a route matches.
type key struct {
	host, path string
	// text is set for a prefix of text, which matches more than one of whole segments.
	text bool
}

func keyOf(host string, route *tugv1.Route) key {
	return key{host, route.GetPath(), route.GetTextPrefix() && route.GetPath() != "/"}
}

// Route is one host and path, and who takes its requests.
type Route struct {
	Host string
	// These come from the newest release that can serve the route, or failing that the newest that has it.
	// Route also has the guards that the releases of its backends need.
	Route   *tugv1.Route
	Service string
	Release uint64
	// AuthRelease is the release that holds the route's password file.
	AuthRelease uint64

	Backends []Backend
	// RedirectTo is set for a host that only redirects.
	RedirectTo string
}

// Backend is a ready container, and the port on which it takes a route's requests.
type Backend struct {
	*tugv1.Container
	Port uint32
}

// Routing is a project's routes at one moment.
type Routing struct {
	routes map[key]*Route
	files  files
}

// NewRouting gathers the routes of every container, and of every service from before a release.
// A container serves the routes of its own release, so during a rolling update a changed
// host, path or port takes effect as the new containers get ready.
func NewRouting(state *snapshot.Project, releases snapshot.Releases, rotation Rotation) *Routing {
	all := &Routing{routes: map[key]*Route{}, files: files{releases, map[uint64]*file{}}}
	// active has the definitions whose routes are in the plans.
	active := map[definition]bool{}
	ready := map[string][]*tugv1.Container{}
	for _, c := range state.Containers {
		name := c.GetReplica().GetService()
		var serving []*tugv1.Container
		if rotation.IsReady(c) {
			ready[name], serving = append(ready[name], c), []*tugv1.Container{c}
		} else if c.GetPhase() != tugv1.Phase_PHASE_STARTING {
			continue
		}
		active[definition{name, c.GetRelease()}] = true
		for at, route := range routesOf(releases.Service(c)) {
			all.add(at, route, definition{name, c.GetRelease()}, serving)
		}
	}
	// A route that a release hands to another service stays with its old one until the new one is ready.
	for _, name := range sorted.Keys(state.Before.Releases) {
		def := definition{name, state.Before.Releases[name]}
		active[def] = true
		for at, route := range routesOf(def.in(releases)) {
			if r := all.routes[at]; r == nil || len(r.Backends) == 0 {
				all.add(at, route, def, slices.DeleteFunc(slices.Clone(ready[name]), func(c *tugv1.Container) bool {
					return !all.files.of(c.GetRelease()).mayLend(releases.Service(c), at, route)
				}))
			}
		}
	}
	// A route that a release adds or removes must not answer with an error while another would serve its requests.
	// If it has a guard that is needed, On puts it back.
	was, will := keysOf(&state.Before, releases), keysOf(&state.Goal, releases)
	maps.DeleteFunc(all.routes, func(at key, r *Route) bool {
		return len(r.Backends) == 0 && !(was[at] && will[at]) && all.servedOtherwise(at)
	})
	for _, r := range all.routes {
		all.files.inheritGuards(r)
	}
	all.addRedirects(active, releases)
	return all
}

// A definition is a service in one release.
type definition struct {
	service string
	release uint64
}

func (d definition) in(releases snapshot.Releases) *tugv1.Service {
	return model.Service(releases[d.release], d.service)
}

func (all *Routing) add(at key, route *tugv1.Route, from definition, ready []*tugv1.Container) {
	if all.routes[at] == nil {
		all.routes[at] = &Route{Host: at.host}
	}
	r := all.routes[at]
	if idle := len(r.Backends) == 0; (idle && len(ready) > 0) || (from.release > r.Release && (idle || len(ready) > 0)) {
		r.Route, r.Service, r.Release, r.AuthRelease = route, from.service, from.release, from.release
	}
	for _, c := range ready {
		r.Backends = append(r.Backends, Backend{c, route.GetPort()})
	}
}

// addRedirects adds the hosts that redirect to a route, as long as the definition that names them gives that route its
// options. Where one release serves a host and another redirects it, the newer wins, unless it has no replica yet.
// So two releases never send clients back and forth.
func (all *Routing) addRedirects(active map[definition]bool, releases snapshot.Releases) {
	byHost := map[string][]*Route{}
	for _, r := range all.routes {
		byHost[r.Host] = append(byHost[r.Host], r)
	}
	redirected, targets := map[string]bool{}, map[string]bool{}
	for _, def := range slices.SortedFunc(maps.Keys(active), func(a, b definition) int {
		return cmp.Or(cmp.Compare(b.release, a.release), strings.Compare(a.service, b.service))
	}) {
		for _, route := range def.in(releases).GetRoutes() {
			if len(route.GetRedirectFrom()) == 0 {
				continue
			}
			to := all.routes[keyOf(route.GetHosts()[0], route)]
			if to == nil || to.Release != def.release || redirected[to.Host] {
				continue
			}
			wins := func(r *Route) bool { return len(r.Backends) > 0 && (r.Release > def.release || len(to.Backends) == 0) }
			for _, host := range route.GetRedirectFrom() {
				if redirected[host] || targets[host] || slices.ContainsFunc(byHost[host], wins) {
					continue
				}
				for _, r := range byHost[host] {
					delete(all.routes, keyOf(host, r.Route))
				}
				redirected[host], targets[to.Host] = true, true
				all.routes[key{host: host, path: "/"}] = &Route{
					Host: host, Route: redirectOf(route), Service: def.service, Release: def.release, RedirectTo: to.Host,
				}
			}
		}
	}
}

// redirectOf returns what a host that redirects takes from its route.
func redirectOf(route *tugv1.Route) *tugv1.Route {
	return &tugv1.Route{
		Path: "/", Tls: route.GetTls(), CertSecret: route.GetCertSecret(), KeySecret: route.GetKeySecret(),
		Nodes: route.GetNodes(), NoAccessLog: route.GetNoAccessLog(), ServePlain: route.GetServePlain(),
	}
}

// On returns the routes that an ingress node gets, by host and path. Besides those that it serves, they are the
// guarded routes that keep requests from the others. Those have no backends, and may be for other nodes only.
func (all *Routing) On(node string) []*Route {
	var routes []*Route
	for _, r := range all.routes {
		if model.ServedOn(r.Route, node) {
			routes = append(routes, r)
		}
	}
	routes = append(routes, all.files.missingGuards(routes)...)
	// Of two routes with one path, that of whole segments is the closer match.
	order := map[bool]int{true: 1}
	slices.SortFunc(routes, func(a, b *Route) int {
		x, y := keyOf(a.Host, a.Route), keyOf(b.Host, b.Route)
		return cmp.Or(strings.Compare(x.host, y.host), strings.Compare(x.path, y.path), order[x.text]-order[y.text])
	})
	return routes
}

// routesOf yields each route of a service once for each host.
func routesOf(service *tugv1.Service) iter.Seq2[key, *tugv1.Route] {
	return func(yield func(key, *tugv1.Route) bool) {
		for _, route := range service.GetRoutes() {
			for _, host := range route.GetHosts() {
				if !yield(keyOf(host, route), route) {
					return
				}
			}
		}
	}
}

func keysOf(layout *snapshot.Layout, releases snapshot.Releases) map[key]bool {
	all := map[key]bool{}
	for name, release := range layout.Releases {
		for at := range routesOf(model.Service(releases[release], name)) {
			all[at] = true
		}
	}
	return all
}

// servedOtherwise reports whether the requests for a host and path have a backend under
// a shorter path of that host, or under the wildcard host that covers it.
func (all *Routing) servedOtherwise(at key) bool {
	for _, host := range []string{at.host, model.WildcardOver(at.host)} {
		for end := len(at.path); end > 0; end-- {
			for _, text := range []bool{false, true} {
				r := all.routes[key{host, at.path[:end], text}]
				if r != nil && len(r.Backends) > 0 && model.Matches(r.Route, at.path) {
					return true
				}
			}
		}
	}
	return false
}
