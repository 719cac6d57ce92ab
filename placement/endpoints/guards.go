package endpoints

import (
	"cmp"
	"slices"

	"google.golang.org/protobuf/proto"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/placement/internal/snapshot"
	"github.com/tugctl/tug/placement/internal/sorted"
)

// This file keeps one rule: a request that a release guards reaches that release's containers only through a guard of
// the same kind. A plan mixes the routes of several releases, and a node may serve only some of them, so neither a
// route's own options nor the order of paths is enough.

// A file is the routes that one release declares.
type file struct {
	byHost map[string]*site
	// guarded has the routes with a guard, one for each host, in the file's order.
	guarded []*Route
}

// A site is the routes of one host, by path.
type site struct {
	byPath  map[string][]*Route
	guarded bool
}

// files indexes releases as they are asked for.
type files struct {
	releases snapshot.Releases
	indexed  map[uint64]*file
}

func (all files) of(release uint64) *file {
	if f := all.indexed[release]; f != nil {
		return f
	}
	f := &file{byHost: map[string]*site{}}
	for _, service := range all.releases[release].GetServices() {
		for _, route := range service.GetRoutes() {
			for _, host := range route.GetHosts() {
				r := &Route{Host: host, Route: route, Service: service.GetName(), Release: release, AuthRelease: release}
				s := cmp.Or(f.byHost[host], &site{byPath: map[string][]*Route{}})
				f.byHost[host], s.byPath[route.GetPath()] = s, append(s.byPath[route.GetPath()], r)
				if model.Guarded(route) {
					s.guarded, f.guarded = true, append(f.guarded, r)
				}
			}
		}
	}
	all.indexed[release] = f
	return f
}

// covering returns the routes that would take requests for a key, the one that wins first.
// For a prefix of text, those that take only some of them come before the first that takes all.
func (s *site) covering(at key) (routes []*Route) {
	for end := len(at.path); s != nil && end > 0; end-- {
		for _, r := range s.byPath[at.path[:end]] {
			if model.Matches(r.Route, at.path) {
				routes = append(routes, r)
			}
		}
	}
	return routes
}

// takesAll reports whether a route that covers a key's path takes every request of that key.
func takesAll(r *Route, at key) bool { return !at.text || model.Matches(r.Route, at.path+"x") }

// mayLend reports whether a container of a release may serve a route that its service had before that release.
func (f *file) mayLend(def *tugv1.Service, at key, old *tugv1.Route) bool {
	// The ingress looks no further than a host that has routes, so it would pass over the wildcard's guards.
	if wildcard := f.byHost[model.WildcardOver(at.host)]; f.byHost[at.host] == nil && wildcard != nil && wildcard.guarded {
		return false
	}
	if model.Guarded(old) || !slices.ContainsFunc(def.GetRoutes(), model.Guarded) {
		return true
	}
	own := f.byHost[at.host].covering(at)
	i := slices.IndexFunc(own, func(r *Route) bool { return r.Service == def.GetName() })
	return i >= 0 && !model.Guarded(own[i].Route)
}

// inheritGuards gives a route each kind of guard that it lacks, and that the release of one of its backends has
// for its requests. So a guard that a release removes stays until the last old container has left the route.
func (all files) inheritGuards(r *Route) {
	at := keyOf(r.Host, r.Route)
	for _, release := range slices.Backward(r.backendReleases()) {
		for _, other := range all.of(release).byHost[r.Host].covering(at) {
			auth := r.Route.GetBasicAuth() == nil && other.Route.GetBasicAuth() != nil
			allow := len(r.Route.GetAllow()) == 0 && len(other.Route.GetAllow()) > 0
			if auth || allow {
				r.Route = proto.CloneOf(r.Route)
			}
			if auth {
				r.Route.BasicAuth, r.AuthRelease = other.Route.GetBasicAuth(), release
			}
			if allow {
				r.Route.Allow = other.Route.GetAllow()
			}
			if takesAll(other, at) {
				break
			}
		}
	}
}

func (r *Route) backendReleases() (releases []uint64) {
	for _, b := range r.Backends {
		releases = append(releases, b.GetRelease())
	}
	slices.Sort(releases)
	return slices.Compact(releases)
}

// missingGuards returns the guarded routes that must be added to some, because their requests
// would otherwise fall to a shorter path or a wildcard host, and there reach the release that guards them.
func (all files) missingGuards(routes []*Route) (missing []*Route) {
	type served struct {
		host string
		// path is empty for any.
		path    string
		release uint64
	}
	present, reaches, releases := map[key]bool{}, map[served]bool{}, map[uint64]bool{}
	for _, r := range routes {
		present[keyOf(r.Host, r.Route)] = true
		for _, b := range r.Backends {
			release := b.GetRelease()
			releases[release] = true
			reaches[served{r.Host, r.Route.GetPath(), release}], reaches[served{host: r.Host, release: release}] = true, true
		}
	}
	for _, release := range slices.Backward(sorted.Keys(releases)) {
		for _, r := range all.of(release).guarded {
			at := keyOf(r.Host, r.Route)
			// The wildcard gets all of a host's requests, whatever their path, if the host has no route.
			wildcard := model.WildcardOver(at.host)
			exposed := wildcard != at.host && reaches[served{host: wildcard, release: release}]
			for end := len(at.path); end > 0 && !exposed; end-- {
				exposed = reaches[served{at.host, at.path[:end], release}]
			}
			if exposed && !present[at] {
				present[at], missing = true, append(missing, r)
			}
		}
	}
	return missing
}
