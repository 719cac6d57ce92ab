package release

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/tugctl/tug/controller/internal/state"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/english"
)

// shownValues is how many addresses, headers or nodes an option of a route lists.
const shownValues = 4

// routeKey names what one service does for a host and a path. Services share a host and a path only in a pool.
type routeKey struct{ host, path, service string }

// hostRoute is a route without its hosts, or else a redirect.
type hostRoute struct {
	route      *tugv1.Route
	redirectTo string
}

// routeChanges compares a file's routes with the baseline's.
func routeChanges(d *state.Draft, file *tugv1.Project) []*tugv1.RouteChange {
	var running []*tugv1.Service
	for name := range d.Baseline().Releases {
		running = append(running, d.BaselineService(name))
	}
	return compareRoutes(running, file.GetServices())
}

func compareRoutes(before, after []*tugv1.Service) (changes []*tugv1.RouteChange) {
	was, now := routesByHost(before), routesByHost(after)
	all := maps.Clone(was)
	maps.Copy(all, now)
	for _, key := range slices.SortedFunc(maps.Keys(all), func(a, b routeKey) int {
		return cmp.Or(cmp.Compare(a.host, b.host), cmp.Compare(a.path, b.path), cmp.Compare(a.service, b.service))
	}) {
		old, existed := was[key]
		next, exists := now[key]
		if existed && exists && old.redirectTo == next.redirectTo && proto.Equal(old.route, next.route) {
			continue
		}
		change := &tugv1.RouteChange{
			Route: key.host + strings.TrimSuffix(key.path, "/"), Service: key.service, Added: !existed, Removed: !exists,
			RedirectTo: next.redirectTo, Port: next.route.GetPort(), Options: routeOptions(next.route),
		}
		changes = append(changes, change)
	}
	return changes
}

func routesByHost(services []*tugv1.Service) map[routeKey]hostRoute {
	routes := map[routeKey]hostRoute{}
	for _, service := range services {
		for _, r := range service.GetRoutes() {
			bare := proto.CloneOf(r)
			bare.Hosts, bare.RedirectFrom = nil, nil
			for _, host := range r.Hosts {
				routes[routeKey{host, r.Path, service.Name}] = hostRoute{route: bare}
			}
			for _, host := range r.RedirectFrom {
				routes[routeKey{host, "/", service.Name}] = hostRoute{redirectTo: r.Hosts[0]}
			}
		}
	}
	return routes
}

// routeOptions leaves out the values of headers, which may be tokens.
func routeOptions(r *tugv1.Route) (options []string) {
	add := func(isSet bool, option string) {
		if isSet {
			options = append(options, option)
		}
	}
	list := func(key string, values []string) { add(len(values) > 0, key+": "+english.List(values, shownValues)) }
	add(r.GetBasicAuth() != nil, "basic_auth")
	list("allow", r.GetAllow())
	add(r.GetTls() == tugv1.TlsMode_TLS_MODE_OFF, "tls: off")
	add(r.GetTls() == tugv1.TlsMode_TLS_MODE_CUSTOM, "tls: custom")
	add(r.GetServePlain(), "also over plain HTTP")
	list("nodes", r.GetNodes())
	add(r.GetMaintenance(), "maintenance")
	add(r.GetStripPath(), "strip_path")
	add(r.GetCompress(), "compress")
	add(r.GetSticky() != nil, "sticky")
	add(r.GetProtocol() == tugv1.RouteProtocol_ROUTE_PROTOCOL_H2C, "protocol: h2c")
	list("headers.request", headerNames(r.GetRequestHeaders()))
	list("headers.response", headerNames(r.GetResponseHeaders()))
	add(r.GetHttp() != nil, "http options")
	add(r.GetNoAccessLog(), "access_log: false")
	return options
}

func headerNames(rules []*tugv1.HeaderRule) (names []string) {
	for _, rule := range rules {
		if rule.Value == "" {
			names = append(names, "no "+rule.Name)
		} else {
			names = append(names, rule.Name)
		}
	}
	return names
}
