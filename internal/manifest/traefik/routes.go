package traefik

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/validate"
)

// A table finds the routers that match a request.
type table struct {
	routers map[match][]*router
	// prefixes are, for each host, the paths at which the answer may change.
	prefixes map[string]map[string]bool
}

func (t *translator) newTable(routers []*router) table {
	tab := table{map[match][]*router{}, map[string]map[string]bool{}}
	count := map[scheme]int{}
	for _, r := range routers {
		for _, m := range r.matches {
			if m.host == anyHost && r.service.kind != proxyService && r.pass(m).redirect == nil {
				t.refuse(r.rule, "it matches every host, and a route needs a name; add Host(`example.com`) && to each part of it")
				continue
			}
			tab.routers[m] = append(tab.routers[m], r)
			if tab.prefixes[m.host] == nil {
				tab.prefixes[m.host] = map[string]bool{}
			}
			for _, prefix := range r.prefixesUnder(m.prefix) {
				tab.prefixes[m.host][prefix] = true
				count[r.scheme]++
			}
			if count[r.scheme] > maxMatches {
				t.refuse(r.rule, "with the other rules, %v", errTooManyMatches)
				return table{}
			}
		}
	}
	return tab
}

func (r *router) prefixesUnder(prefix string) []string {
	found := []string{prefix}
	for _, s := range r.steps {
		for _, other := range s.prefixes {
			if other != prefix && strings.HasPrefix(other, prefix) {
				found = append(found, other)
			}
		}
	}
	return found
}

// An answer is what a router does with the requests for one host and path.
type answer struct {
	*passage
	router *router
	// matched is the prefix in the router's rule.
	matched string
}

func (r *router) pass(m match) answer {
	p := &passage{match: m, scheme: r.scheme, request: map[string]string{}, response: map[string]string{}, route: &tugv1.Route{
		Hosts: []string{m.host}, Path: m.prefix, TextPrefix: m.prefix != "/",
		Protocol: r.service.protocol, Sticky: r.service.sticky, NoAccessLog: r.unlogged,
	}}
	for _, s := range r.steps {
		if p.redirect == nil {
			s.apply(p)
		}
	}
	// Labels set this for apps behind TLS, and the ingress does so by itself.
	if r.scheme == secure && p.request["X-Forwarded-Proto"] == "https" {
		delete(p.request, "X-Forwarded-Proto")
	}
	p.route.RequestHeaders, p.route.ResponseHeaders = headerRules(p.request), headerRules(p.response)
	return answer{passage: p, router: r}
}

// serves reports whether the requests reach one of the project's containers.
func (a answer) serves() bool {
	return a.router != nil && a.redirect == nil && a.router.service.kind == appService
}

func (a answer) redirects() bool { return a.router != nil && a.redirect != nil }

// movesHost reports whether the requests are redirected to another host.
func (a answer) movesHost() bool { return a.redirects() && a.redirect.host != a.host }

func (a answer) equal(b answer) bool {
	if a.redirects() || b.redirects() {
		return a.redirects() && b.redirects() && *a.redirect == *b.redirect
	}
	return slices.Equal(a.router.service.backends, b.router.service.backends) && proto.Equal(a.route, b.route)
}

// answer returns that of the router with the highest priority, or none.
func (t *translator) answer(tab table, m match, s scheme) answer {
	var all []answer
	for end := len(m.prefix); end > 0; end-- {
		for _, host := range []string{m.host, anyHost} {
			for _, r := range tab.routers[match{host, m.prefix[:end]}] {
				if r.scheme == s {
					all = append(all, answer{router: r, matched: m.prefix[:end]})
				}
			}
		}
	}
	if len(all) == 0 {
		return answer{}
	}
	slices.SortStableFunc(all, func(a, b answer) int { return cmp.Compare(b.router.priority, a.router.priority) })
	best := all[0]
	best.passage = best.router.pass(m).passage
	for _, other := range all[1:] {
		if other.router != best.router && (!best.serves() || other.router.priority == best.router.priority || len(other.matched) >= len(best.matched)) {
			other.passage = other.router.pass(m).passage
			t.checkRival(best, other)
		}
	}
	if best.router.service.kind != proxyService {
		t.report(&best.reader)
	}
	if best.router.service.kind == noService && !best.redirects() {
		t.refuse(best.router.rule, "the router only blocks %s%s, which a route cannot; "+
			"send it to the app's service with an ipAllowList", m.host, m.prefix)
	}
	return best
}

// checkRival looks at a router that matches the same requests as the best, and loses them.
func (t *translator) checkRival(best, other answer) {
	where := best.host + best.prefix
	switch {
	case best.equal(other):
	case best.router.service.kind == proxyService && !best.redirects() && other.serves():
		t.refuse(best.router.rule, "the router leads to Traefik itself, and without it %s would reach the router %q; "+
			"remove it if that is right", where, other.router.name)
	case best.router.priority == other.router.priority:
		t.refuse(other.router.rule, "the router %q matches %s with the same priority, so Traefik could pick either; "+
			"give the one with the longer path a higher priority", best.router.name, where)
	case !best.serves() || !other.serves() && !other.movesHost():
	case len(other.matched) > len(best.matched):
		t.refuse(other.router.rule, "Traefik gives %s to the router %q for its priority, but here the longest path wins; "+
			"give this router a priority above %d, or remove it", where, best.router.name, best.router.priority)
	default:
		t.note(other.router.rule, "it gets no requests for %s, since the router %q has a higher priority", where, best.router.name)
	}
}

// A site is the answers for one host, in the order of their paths.
type site struct {
	host          string
	plain, secure []answer
	hasTLS        bool
}

func (t *translator) site(tab table, host string) site {
	s := site{host: host}
	prefixes := maps.Clone(tab.prefixes[host])
	maps.Copy(prefixes, tab.prefixes[anyHost])
	for _, prefix := range slices.Sorted(maps.Keys(prefixes)) {
		overTLS := t.answer(tab, match{host, prefix}, secure)
		s.plain, s.secure = append(s.plain, t.answer(tab, match{host, prefix}, plain)), append(s.secure, overTLS)
		s.hasTLS = s.hasTLS || overTLS.serves() || overTLS.redirects()
	}
	return s
}

func (t *translator) addRoutes(routers []*router) {
	tab := t.newTable(routers)
	// Once a router is refused, what the others seem to lack may be only that router.
	isWhole := len(t.result.Refusals) == 0
	first := map[string][]*tugv1.Route{}
	var moved []answer
	for _, host := range slices.Sorted(maps.Keys(tab.prefixes)) {
		if host == anyHost {
			continue
		}
		s := t.site(tab, host)
		if !isWhole {
			continue
		}
		if to := t.movedTo(s); to.router != nil {
			moved = append(moved, to)
			continue
		}
		t.checkPlain(s)
		for i := range s.plain {
			if routes := t.addRoute(s, s.plain[i], s.secure[i]); first[host] == nil {
				first[host] = routes
			}
		}
		if first[host] == nil {
			t.checkUnserved(tab, s)
		}
	}
	for _, a := range moved {
		t.addRedirect(a, first[a.redirect.host])
	}
	t.checkLeftOut(routers, first)
}

// checkPlain refuses a TLS host that serves some of its paths over plain HTTP, and not others.
func (t *translator) checkPlain(s site) {
	served := slices.IndexFunc(s.plain, answer.serves)
	for i, a := range s.secure {
		if served >= 0 && a.serves() && !s.plain[i].serves() {
			t.refuse(s.plain[served].router.rule, "it serves %s over plain HTTP, where %s is not served, and the ingress redirects "+
				"all of a host or none; give this router a redirectScheme", s.host, a.prefix)
		}
	}
}

// addRoute adds the route for one host and path to each of its containers.
func (t *translator) addRoute(s site, overHTTP, overTLS answer) (routes []*tugv1.Route) {
	a := overTLS
	switch {
	case overTLS.redirects():
		t.refuse(overTLS.router.rule, "it redirects HTTPS to HTTP, which the ingress cannot; remove that middleware")
		return nil
	case overHTTP.serves() && !s.hasTLS:
		a, overHTTP.route.Tls = overHTTP, tugv1.TlsMode_TLS_MODE_OFF
		if a.router.mayHaveTLS && !strings.HasSuffix(s.host, ".localhost") {
			t.refuse(a.router.rule, "Traefik's own configuration may give it TLS, and is not in this project; "+
				"set traefik.http.routers.%s.entrypoints to websecure, or to web for plain HTTP", a.router.name)
		}
	case overHTTP.serves() && (!overTLS.serves() || !sameOverBoth(overHTTP, overTLS)):
		t.refuse(overHTTP.router.rule, "HTTP and HTTPS differ for %s%s, and one route serves both; "+
			"give its routers the same service and middlewares, or this one a redirectScheme", s.host, overHTTP.prefix)
		return nil
	case overHTTP.redirects() && !s.hasTLS && slices.ContainsFunc(s.plain, answer.serves):
		// Without a route of their own, these requests could reach that of a shorter path.
		t.refuseUnserved(overHTTP.router, overHTTP.match)
		return nil
	case overTLS.serves():
		a.route.Tls, a.route.ServePlain = tugv1.TlsMode_TLS_MODE_AUTO, overHTTP.serves()
	default:
		return nil
	}
	for _, b := range a.router.service.backends {
		route := proto.CloneOf(a.route)
		route.Port, route.Pooled = b.port, len(a.router.service.backends) > 1
		if err := validate.Route(route); err != nil {
			for line := range strings.Lines(err.Error()) {
				t.refuse(a.router.rule, "the router's route is not valid: %s", strings.TrimSpace(line))
			}
		}
		t.result.Routes[b.container], routes = append(t.result.Routes[b.container], route), append(routes, route)
	}
	return routes
}

// sameOverBoth disregards HSTS, as browsers do over HTTP.
func sameOverBoth(overHTTP, overTLS answer) bool {
	if value, ok := overTLS.response[hstsHeader]; ok {
		overHTTP.response[hstsHeader] = value
		overHTTP.route.ResponseHeaders = headerRules(overHTTP.response)
	}
	return overHTTP.equal(overTLS)
}

// movedTo returns the answer that redirects a host to another, or none.
func (t *translator) movedTo(s site) answer {
	all := slices.Concat(s.secure, s.plain)
	i := slices.IndexFunc(all, answer.movesHost)
	if i < 0 {
		return answer{}
	}
	to := all[i]
	if to.prefix != "/" || slices.ContainsFunc(all, func(a answer) bool { return a.serves() || a.movesHost() && a.redirect.host != to.redirect.host }) {
		t.refuse(to.router.rule, "only some requests for %s are redirected to %s, and the ingress redirects a whole host; "+
			"give all of its routers that redirect", s.host, to.redirect.host)
	}
	return to
}

func (t *translator) addRedirect(a answer, routes []*tugv1.Route) {
	switch {
	case len(routes) == 0:
		t.refuse(a.router.rule, "it redirects to %s, which no router serves; the ingress redirects only to a host with a route", a.redirect.host)
	case routes[0].Tls == tugv1.TlsMode_TLS_MODE_OFF && (a.scheme == secure || a.redirect.scheme == secure):
		t.refuse(a.router.rule, "its redirect uses HTTPS, which %s lacks; give the router of that host TLS", a.redirect.host)
	}
	for _, route := range routes {
		route.RedirectFrom = append(route.RedirectFrom, a.host)
	}
}

// checkUnserved refuses a host that is only redirected to HTTPS, where nothing answers.
func (t *translator) checkUnserved(tab table, s site) {
	for i, a := range s.plain {
		if !a.redirects() || s.secure[i].router != nil {
			continue
		}
		for _, r := range tab.routers[a.match] {
			if r.service.kind == appService {
				t.refuseUnserved(r, a.match)
			}
		}
	}
}

func (t *translator) refuseUnserved(r *router, m match) {
	t.refuse(r.rule, "%s%s is redirected to HTTPS, where no router serves it; give it a router with tls=true", m.host, m.prefix)
}

// checkLeftOut looks at what gave no route.
func (t *translator) checkLeftOut(routers []*router, served map[string][]*tugv1.Route) {
	for _, r := range routers {
		if len(r.matches) > 0 {
			continue
		}
		for _, word := range strings.FieldsFunc(strings.ToLower(r.rule.value), func(c rune) bool { return c == '`' || c == '"' }) {
			if served[word] != nil {
				t.refuse(r.rule, "the router leads to Traefik itself, and without it more of %s would reach the app; remove it if that is right", word)
			}
		}
	}
	for _, label := range t.withoutRouter {
		if len(t.result.Routes[label.container]) == 0 && (t.Proxy == nil || label.container != t.Proxy.Name) && len(t.result.Refusals) == 0 {
			t.refuse(label, "no router leads to this service, and Traefik's default rule is not kept; "+
				"add traefik.http.routers.NAME.rule, or remove this label")
		}
	}
}
