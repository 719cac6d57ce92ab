package proxy

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/netip"
	"slices"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/htpasswd"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/nodeagent/internal/ingress/access"
	"github.com/tugctl/tug/nodeagent/internal/ingress/paths"
)

// A project is one plan, ready to serve. Only draining changes once it is built.
type project struct {
	serial    string
	removed   bool
	problems  []string
	sites     map[string]*site
	upstreams map[upstreamKey]*upstream
	// passwords holds the htpasswd files by their IDs, which follow from their text.
	passwords map[string]*htpasswd.File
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
	// redirectTo is the host that all requests are sent to, if any.
	redirectTo string
	routes     paths.Set[*route]
	// reserved are the headers that no client may send, because of the project's guards.
	reserved []string
	// unrouted records the requests that no route takes.
	unrouted *access.Route
}

// A builder makes a project from a plan.
type builder struct {
	*project
	plan *tugv1.NodePlan
	// old lends the upstreams that the plan keeps, with their connections, and the passwords that are remembered.
	old      *project
	recorded *access.Project
	drained  func()
	cookies  contestedCookies
	// unstripped holds each route's field of that name.
	unstripped map[backend]*paths.Set[*route]
}

// A backend is a server as one host leads to it.
type backend struct {
	host, service string
	port          uint32
}

// newProject reports what it cannot use as a problem, and serves the rest.
func newProject(name string, plan *tugv1.NodePlan, old *project, recorded *access.Project, drained func()) *project {
	p := &project{
		serial: plan.GetSerial(), removed: plan == nil, sites: map[string]*site{},
		upstreams: map[upstreamKey]*upstream{}, passwords: map[string]*htpasswd.File{}, routed: map[string]bool{},
	}
	b := builder{
		project: p, plan: plan, old: old, recorded: recorded, drained: drained,
		cookies: contestedIn(plan.GetRoutes()), unstripped: map[backend]*paths.Set[*route]{},
	}
	reserved := reservedBy(plan.GetRoutes())
	for _, planned := range plan.GetRoutes() {
		for _, host := range planned.GetRoute().GetHosts() {
			if p.sites[host] == nil {
				p.sites[host] = &site{project: name, challenges: map[string]string{}, reserved: reserved, unrouted: recorded.Unrouted(host)}
			}
			s, r := p.sites[host], b.newRoute(host, planned)
			s.secure, s.redirectTo = r.spec.GetTls() != tugv1.TlsMode_TLS_MODE_OFF, planned.GetRedirectTo()
			s.routes.Add(r.prefix, r, r.guard.exists())
		}
	}
	for _, c := range plan.GetCertificates() {
		if pair, err := tls.X509KeyPair(c.GetChain(), c.GetKey()); err != nil {
			b.problemf("the certificate of %s cannot be used: %v", c.GetHost(), err)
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

// reservedBy looks at all the routes, since an open one may lead to the same service as a guarded one.
func reservedBy(routes []*tugv1.RoutePlan) (headers []string) {
	for _, planned := range routes {
		if planned.GetRoute().GetBasicAuth() != nil {
			return slices.Concat(pathOverrides, []string{userHeader})
		}
		if model.Guarded(planned.GetRoute()) {
			headers = pathOverrides
		}
	}
	return headers
}

func (b *builder) problemf(format string, args ...any) {
	if problem := fmt.Sprintf(format, args...); !slices.Contains(b.problems, problem) {
		b.problems = append(b.problems, problem)
	}
}

func (b *builder) newRoute(host string, planned *tugv1.RoutePlan) *route {
	spec := planned.GetRoute()
	prefix := paths.NewPrefix(spec.GetPath(), spec.GetTextPrefix())
	r := &route{
		spec: spec, prefix: prefix, service: planned.GetService(), access: b.recorded.Route(host, planned),
		guard: b.newGuard(planned), sticky: b.cookies.cookieFor(host, spec),
	}
	server := backend{host: host, service: r.service, port: spec.GetPort()}
	if b.unstripped[server] == nil {
		b.unstripped[server] = &paths.Set[*route]{}
	}
	if r.unstripped = b.unstripped[server]; !spec.GetStripPath() || prefix == (paths.Prefix{}) {
		r.unstripped.Add(prefix, r, r.guard.exists())
	}
	// Starting at the first upstream would favour it when plans change often.
	r.turn.Store(rand.Uint32() >> 1)
	for _, u := range planned.GetUpstreams() {
		// A zone is free text, which must not reach Caddy's placeholders.
		address, err := netip.ParseAddrPort(u.GetAddress())
		if err != nil || address.Addr().Zone() != "" {
			b.problemf("%s: the address %q is not IP:PORT", r.service, u.GetAddress())
			continue
		}
		r.upstreams = append(r.upstreams, b.upstream(upstreamKey{
			id: u.GetId(), replica: u.GetReplica(), address: address.String(),
			readTimeout: spec.GetHttp().GetReadTimeout().AsDuration(), sendTimeout: spec.GetHttp().GetSendTimeout().AsDuration(),
		}))
	}
	return r
}

func (b *builder) upstream(key upstreamKey) *upstream {
	if b.upstreams[key] == nil {
		b.upstreams[key] = b.old.upstreams[key]
	}
	if b.upstreams[key] == nil {
		b.upstreams[key] = newUpstream(key, b.drained)
	}
	b.routed[key.id] = true
	return b.upstreams[key]
}

func (b *builder) newGuard(planned *tugv1.RoutePlan) (g guard) {
	if planned.GetClosed() {
		return guard{closedWith: http.StatusNotFound}
	}
	for _, text := range planned.GetRoute().GetAllow() {
		prefix, err := netip.ParsePrefix(text)
		if err != nil {
			b.problemf("%s: a route lets no one in, because %q in its allow list is not a CIDR prefix", planned.GetService(), text)
			return guard{closedWith: http.StatusForbidden}
		}
		g.allow = append(g.allow, prefix)
	}
	auth := planned.GetRoute().GetBasicAuth()
	if auth == nil {
		return g
	}
	id := planned.GetHtpasswdId()
	if g.users = cmp.Or(b.passwords[id], b.old.passwords[id]); g.users == nil {
		var err error
		if g.users, err = htpasswd.Parse(b.plan.GetHtpasswds()[id]); err != nil {
			b.problemf("%s: a route lets no one in, because the secret %q cannot be used: %v", planned.GetService(), auth.GetSecret(), err)
			return guard{closedWith: http.StatusForbidden}
		}
	}
	b.passwords[id] = g.users
	return g
}
