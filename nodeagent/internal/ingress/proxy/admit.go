package proxy

import (
	"net/http"
	"strconv"
	"strings"

	"github.com/tugctl/tug/nodeagent/internal/ingress/paths"
)

const challengePrefix = "/.well-known/acme-challenge/"

// An admission is what one site has decided about a request. It holds only while the site is in force.
type admission struct {
	site *site
	// route is nil if none matches.
	route *route
	// target is the path that a replica gets.
	target paths.Path
	// guards are the routes whose guards the request must pass.
	guards []*route
	// user is the one whose password was checked, if any was.
	user string
	// reply has a status if the ingress answers by itself.
	reply reply
}

// admit decides about the request by the rules of a site.
func (x *exchange) admit(s *site) {
	x.admission = admission{site: s, route: s.routes.Match(x.path), target: x.path}
	if x.visit.Route = s.unrouted; x.route != nil {
		x.visit.Route = x.route.access
	}
	x.reply = x.decide()
}

func (x *exchange) decide() reply {
	r, s := x.request, x.site
	if r.TLS != nil {
		if named := x.table.site(hostName(r.TLS.ServerName)); !s.secure || named == nil || !named.secure {
			return reply{status: http.StatusMisdirectedRequest}
		}
	}
	if token, ok := strings.CutPrefix(r.URL.Path, challengePrefix); ok && s.challenges[token] != "" {
		return reply{status: http.StatusOK, text: s.challenges[token]}
	}
	// A target such as "http:admin" has no path to match, though a replica might find one.
	if r.URL.Opaque != "" || !isPlainHost(r.Host) {
		return reply{status: http.StatusBadRequest}
	}
	if s.redirectTo != "" {
		final := x.table.site(s.redirectTo)
		if final == nil {
			final = s
		}
		next := final.routes.Match(x.path)
		x.visit.Unlogged = next != nil && next.spec.GetNoAccessLog()
		return x.redirect(s.redirectTo, x.needsTLS(s.redirectTo, final, next))
	}
	if x.needsTLS(x.host, s, x.route) {
		return x.redirect(x.host, true)
	}
	if x.route == nil {
		return reply{status: http.StatusNotFound}
	}

	x.guards = s.routes.Guards(x.path)
	if x.route.spec.GetStripPath() {
		var ok bool
		if x.target, ok = x.path.Strip(x.route.prefix); !ok {
			return reply{status: http.StatusBadRequest}
		}
		x.guards = append(x.guards, x.route.guardsBehind(x.target)...)
	}
	if refusal := x.passGuards(); refusal.status != 0 {
		return refusal
	}
	if limit := x.route.maxBodySize(); limit > 0 && r.ContentLength > limit {
		return reply{status: http.StatusRequestEntityTooLarge}
	}
	return reply{}
}

// needsTLS reports whether the client must come back over HTTPS for a route, which may be nil.
func (x *exchange) needsTLS(host string, s *site, r *route) bool {
	return !x.client.Secure && s.secure && !strings.HasSuffix(host, ".localhost") && (r == nil || !r.spec.GetServePlain())
}

// redirect keeps the path and query. The location always names its host, so no path can pass for one.
func (x *exchange) redirect(host string, toTLS bool) reply {
	scheme, port := x.client.scheme(), portIn(x.request.Host)
	if toTLS {
		scheme, port = "https", strconv.Itoa(x.client.httpsPort)
	}
	if port != "" && (scheme != "https" || port != "443") {
		host += ":" + port
	}
	target := *x.request.URL
	target.Scheme, target.User, target.Host = scheme, nil, host
	return reply{status: http.StatusPermanentRedirect, location: target.String()}
}
