package endpoints

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/placement/internal/snapshot"
	"github.com/tugctl/tug/placement/internal/sorted"
)

// This file keeps one rule: a request that a release guards reaches that release's containers only through a guard of
// the same kind. A plan mixes the routes of several releases, and a node may serve only some of them, so neither a
// route's own options nor the order of paths is enough.

// beyond makes a path that only a prefix of text matches: it goes on in the same segment, and is in no route's path.
const beyond = "*"

// A file is the routes that one release declares.
type file struct {
	byHost map[string]*site
	// redirects has the hosts that only redirect.
	redirects map[string]bool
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
	if all.indexed[release] == nil {
		all.indexed[release] = newFile(all.releases[release], release)
	}
	return all.indexed[release]
}

func newFile(p *tugv1.Project, release uint64) *file {
	f := &file{byHost: map[string]*site{}, redirects: map[string]bool{}}
	for _, service := range p.GetServices() {
		for _, route := range service.GetRoutes() {
			for _, host := range route.GetRedirectFrom() {
				f.redirects[host] = true
			}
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
func takesAll(r *Route, at key) bool { return !at.text || model.Matches(r.Route, at.path+beyond) }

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

// match returns the route that takes a request, or nil.
func (f *file) match(host, path string) *Route {
	routes := cmp.Or(f.byHost[host], f.byHost[model.WildcardOver(host)]).covering(key{host: host, path: path})
	if len(routes) == 0 || f.redirects[host] {
		return nil
	}
	return routes[0]
}

// RemovedGuards returns where a file serves requests without a kind of guard that one of some earlier files has for them.
// That is so for a route that loses its guard, one that is gone and leaves its requests to a shorter path or
// a wildcard host, and a new one that takes some of a guarded route's requests. It leaves out the requests that reach the exempt services.
func RemovedGuards(earlier []*tugv1.Project, now *tugv1.Project, exempt ...string) []*tugv1.RemovedGuard {
	removed, after := map[string]*tugv1.RemovedGuard{}, newFile(now, 0)
	for _, p := range earlier {
		before := newFile(p, 0)
		compare := func(host, path, sample string) {
			from, to := before.match(host, sample), after.match(host, sample)
			if from == nil || to == nil || slices.Contains(exempt, to.Service) {
				return
			}
			was, is := from.Route, to.Route
			guard := cmp.Or(removed[host+path], &tugv1.RemovedGuard{Route: host + strings.TrimSuffix(path, "/")})
			if was.GetBasicAuth() != nil && is.GetBasicAuth() == nil {
				guard.Keys = append(guard.Keys, "basic_auth")
			}
			if len(was.GetAllow()) > 0 && len(is.GetAllow()) == 0 {
				guard.Keys = append(guard.Keys, "allow")
			}
			if guard.Keys = sorted.Set(guard.Keys); len(guard.Keys) > 0 {
				removed[host+path] = guard
			}
		}
		for _, f := range []*file{before, after} {
			for host, s := range f.byHost {
				paths := maps.Clone(s.byPath)
				// A host that only one file has is under the other file's wildcard.
				for _, other := range []*file{before, after} {
					if wildcard := other.byHost[model.WildcardOver(host)]; other.byHost[host] == nil && wildcard != nil {
						maps.Insert(paths, maps.All(wildcard.byPath))
					}
				}
				for path := range paths {
					compare(host, path, path)
					compare(host, path, path+beyond)
				}
			}
		}
	}
	return model.InKeyOrder(removed)
}
