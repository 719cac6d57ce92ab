package proxy

import (
	"crypto/tls"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"net/url"
	"path"
	"slices"
	"strings"
	"sync/atomic"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// A project is one plan, ready to serve. Only draining changes once it is built.
type project struct {
	serial    string
	removed   bool
	problems  []string
	sites     map[string]*site
	upstreams map[upstreamKey]*upstream
	// routed holds the IDs of upstreams.
	routed map[string]bool
	// draining are the dropped upstreams that may have open requests.
	draining []*upstream
}

// A site is all that is served for one host or wildcard.
type site struct {
	project     string
	secure      bool
	certificate *tls.Certificate
	// challenges maps an ACME token to its answer.
	challenges map[string]string
	// routes has the longest prefix first.
	routes []*route
}

type route struct {
	// prefix has no trailing slash, so the root's is empty.
	prefix      string
	service     string
	maintenance bool
	spec        *tugv1.Route
	options     *tugv1.HttpOptions
	upstreams   []*upstream
	turn        atomic.Uint32
}

// newProject takes over those of the known upstreams that the plan keeps, with
// their connections. What it cannot use becomes a problem, and the rest is served.
func newProject(name string, plan *tugv1.NodePlan, known map[upstreamKey]*upstream, drained func()) *project {
	p := &project{
		serial: plan.GetSerial(), removed: plan == nil,
		sites: map[string]*site{}, upstreams: map[upstreamKey]*upstream{}, routed: map[string]bool{},
	}
	for _, planned := range plan.GetRoutes() {
		for _, host := range planned.GetRoute().GetHosts() {
			if p.sites[host] == nil {
				p.sites[host] = &site{project: name, challenges: map[string]string{}}
			}
			s := p.sites[host]
			s.secure = planned.GetRoute().GetTls() != tugv1.TlsMode_TLS_MODE_OFF
			s.routes = append(s.routes, p.newRoute(host, planned, known, drained))
		}
	}
	for _, s := range p.sites {
		slices.SortStableFunc(s.routes, func(a, b *route) int { return len(b.prefix) - len(a.prefix) })
	}
	for _, c := range plan.GetCertificates() {
		if pair, err := tls.X509KeyPair(c.GetChain(), c.GetKey()); err != nil {
			p.problems = append(p.problems, fmt.Sprintf("the certificate of %s cannot be used: %v", c.GetHost(), err))
		} else if s := p.sites[c.GetHost()]; s != nil {
			s.certificate = &pair
		}
	}
	for _, c := range plan.GetChallenges() {
		if s := p.sites[c.GetHost()]; s != nil {
			s.challenges[c.GetToken()] = c.GetKeyAuthorization()
		}
	}
	return p
}

func (p *project) newRoute(host string, planned *tugv1.RoutePlan, known map[upstreamKey]*upstream, drained func()) *route {
	prefix := planned.GetRoute().GetPath()
	// Requests are matched once decoded. A "%" that starts no escape stands for itself.
	if decoded, err := url.PathUnescape(prefix); err == nil {
		prefix = decoded
	}
	r := &route{
		prefix:      strings.TrimSuffix(cleanPath(prefix), "/"),
		service:     planned.GetService(),
		maintenance: planned.GetRoute().GetMaintenance(),
		spec:        planned.GetRoute(),
		options:     planned.GetRoute().GetHttp(),
	}
	// Starting at the first upstream would favour it when plans change often.
	r.turn.Store(rand.Uint32() >> 1)
	for _, u := range planned.GetUpstreams() {
		// A zone is free text, which must not reach Caddy's placeholders.
		address, err := netip.ParseAddrPort(u.GetAddress())
		if err != nil || address.Addr().Zone() != "" {
			p.problems = append(p.problems, fmt.Sprintf("%s: the address %q is not IP:PORT", r.service, u.GetAddress()))
			continue
		}
		key := upstreamKey{
			host: host, prefix: r.prefix, id: u.GetId(), address: address.String(),
			readTimeout: r.options.GetReadTimeout().AsDuration(), sendTimeout: r.options.GetSendTimeout().AsDuration(),
		}
		if p.upstreams[key] = known[key]; known[key] == nil {
			p.upstreams[key] = newUpstream(key, drained)
		}
		p.routed[key.id] = true
		r.upstreams = append(r.upstreams, p.upstreams[key])
	}
	return r
}

// hostName reduces a Host header or a server name to the form that routes use.
func hostName(host string) string {
	host, _, _ = strings.Cut(host, ":")
	return strings.ToLower(strings.TrimSuffix(host, "."))
}

// cleanPath merges the slashes of a decoded path and resolves its dots, so that
// every spelling of a path takes the same route.
func cleanPath(decoded string) string {
	if !strings.HasPrefix(decoded, "/") {
		decoded = "/" + decoded
	}
	return path.Clean(decoded)
}

// route returns the route for a clean path, or nil.
func (s *site) route(path string) *route {
	for _, r := range s.routes {
		if rest, ok := strings.CutPrefix(path, r.prefix); ok && (rest == "" || rest[0] == '/') {
			return r
		}
	}
	return nil
}

// pick takes the upstreams in turn, leaving out the IDs in tried. One that has
// just failed is a last resort.
func (r *route) pick(tried []string) (lastResort *upstream) {
	// A retry that used up a turn would send every first attempt to the same upstream.
	var step uint32
	if len(tried) == 0 {
		step = 1
	}
	first, n := r.turn.Add(step), uint32(len(r.upstreams))
	for skipped := range n {
		switch u := r.upstreams[(first+skipped)%n]; {
		case slices.Contains(tried, u.id):
		case !u.justFailed():
			r.turn.Add(skipped * step)
			return u
		case lastResort == nil:
			lastResort = u
		}
	}
	return lastResort
}
