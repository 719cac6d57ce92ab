package compose

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"golang.org/x/net/idna"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// A portGuide finds the container port that an x-tug key means.
type portGuide struct {
	// ranges are the TCP ports that the service publishes or exposes.
	ranges    [][2]uint32
	published []*tugv1.Port
}

func newPortGuide(service *tugv1.Service) portGuide {
	return portGuide{ranges: tcpPorts(service), published: service.Ports}
}

// only returns the port to use when p does not name one.
func (g portGuide) only(p place) uint32 {
	if len(g.ranges) == 0 {
		return defaultHTTPPort
	}
	if first := g.ranges[0]; len(g.ranges) > 1 || first[0] != first[1] {
		p.failf("not set, and the service has several TCP ports; name one, such as %d", first[0])
	}
	return g.ranges[0][0]
}

// resolve takes port for a container port, unless it is only known as a host port.
func (g portGuide) resolve(port uint32) uint32 {
	if port == 0 || slices.ContainsFunc(g.ranges, func(r [2]uint32) bool { return r[0] <= port && port <= r[1] }) {
		return port
	}
	for _, p := range g.published {
		if p.Protocol == "tcp" && p.Published <= port && port <= max(p.Published, p.PublishedEnd) {
			return p.Target
		}
	}
	return port
}

func routes(v value, ports portGuide) (routes []*tugv1.Route) {
	for _, item := range v.items() {
		routes = append(routes, route(item, ports)...)
	}
	sortRoutes(routes)
	return routes
}

func sortRoutes(routes []*tugv1.Route) {
	slices.SortStableFunc(routes, func(a, b *tugv1.Route) int {
		return cmp.Or(slices.Compare(a.Hosts, b.Hosts), cmp.Compare(a.Path, b.Path))
	})
}

// route reads one entry. Hosts are kept in order of name, so the host that the file
// lists first gets a route of its own if others redirect to it.
func route(v value, ports portGuide) []*tugv1.Route {
	f := withoutHabits(v).fields("access_log", "allow", "basic_auth", "cert", "compress", "headers", "host", "http", "key", "maintenance",
		"nodes", "path", "port", "protocol", "redirect_from", "sticky", "strip_path", "tls")
	r := &tugv1.Route{
		Hosts: hosts(f["host"]),
		Path:  cmp.Or(strings.TrimRight(f["path"].text(), "/"), "/"),
		Tls: cmp.Or(choice(f["tls"], map[string]tugv1.TlsMode{
			"auto":   tugv1.TlsMode_TLS_MODE_AUTO,
			"off":    tugv1.TlsMode_TLS_MODE_OFF,
			"custom": tugv1.TlsMode_TLS_MODE_CUSTOM,
		}), tugv1.TlsMode_TLS_MODE_AUTO),
		CertSecret:  f["cert"].text(),
		KeySecret:   f["key"].text(),
		Nodes:       f["nodes"].set(),
		Maintenance: f["maintenance"].boolean(),
		Http:        httpOptions(f["http"]),
	}
	if port := f["port"]; port.isSet() {
		r.Port = ports.resolve(port.number())
	} else {
		r.Port = ports.only(port.place)
	}
	readGuards(r, v, f)
	readOptions(r, f)
	redirected := hosts(f["redirect_from"])
	if len(redirected) == 0 || len(r.Hosts) < 2 {
		r.RedirectFrom = redirected
		return []*tugv1.Route{r}
	}
	first := proto.CloneOf(r)
	first.Hosts, first.RedirectFrom = hosts(f["host"].items()[0]), redirected
	r.Hosts = slices.DeleteFunc(r.Hosts, func(host string) bool { return slices.Contains(first.Hosts, host) })
	return []*tugv1.Route{first, r}
}

// hosts leaves a name that cannot be encoded as it is, for validation to refuse.
func hosts(v value) []string {
	hosts := v.set()
	for i, host := range hosts {
		name := strings.TrimPrefix(host, "*.")
		if ascii, err := idna.Lookup.ToASCII(name); err == nil {
			hosts[i] = strings.TrimSuffix(host, name) + strings.TrimSuffix(ascii, ".")
		}
	}
	return sortedSet(hosts)
}

var httpKeys = []string{"max_body_size", "next_cases", "next_timeout", "next_tries", "read_timeout", "send_timeout"}

// habitAdvice answers a key that people know from another proxy, or have put at the wrong depth.
func habitAdvice(key string) string {
	switch {
	case slices.Contains(httpKeys, key):
		return fmt.Sprintf("did you mean %q?", "http."+key)
	case key == "client_max_body_size":
		return `did you mean "http.max_body_size"?`
	case key == "gzip":
		return `did you mean "compress"?`
	case key == "deny":
		return "a route can only list the clients to let in, with allow"
	}
	return ""
}

// withoutHabits reports the keys of a route for which there is habitAdvice, and returns the rest.
func withoutHabits(route value) value {
	m, ok := route.raw.(mapping)
	if !ok {
		return route
	}
	rest := maps.Clone(m)
	for _, key := range slices.Sorted(maps.Keys(m)) {
		if advice := habitAdvice(key); advice != "" {
			route.at(key).failf("unknown key; %s", advice)
			delete(rest, key)
		}
	}
	return value{route.place, rest}
}

func httpOptions(v value) *tugv1.HttpOptions {
	f := v.fields(httpKeys...)
	limit := func(key string) *durationpb.Duration { return unlessEmpty(f[key].duration()) }
	return unlessEmpty(&tugv1.HttpOptions{
		MaxBodySize: f["max_body_size"].size(),
		ReadTimeout: limit("read_timeout"),
		SendTimeout: limit("send_timeout"),
		NextTries:   f["next_tries"].number(),
		NextTimeout: limit("next_timeout"),
		NextCases:   f["next_cases"].set(),
	})
}
