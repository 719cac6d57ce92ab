package proxy

import (
	"cmp"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/tugctl/tug/internal/htpasswd"
)

// A guard says who may use a route.
type guard struct {
	// closedWith is the status that every client gets, unless it is zero.
	closedWith int
	// allow has the only clients to serve, unless it is empty.
	allow []netip.Prefix
	// users is nil unless the route asks for a password.
	users *htpasswd.File
}

// refusal returns the status for a client that may not come in, whatever its password, or else zero.
func (g *guard) refusal(client netip.Addr) int {
	if len(g.allow) > 0 && !slices.ContainsFunc(g.allow, func(p netip.Prefix) bool { return p.Contains(client) }) {
		return http.StatusForbidden
	}
	return g.closedWith
}

func (g *guard) exists() bool { return g.closedWith != 0 || len(g.allow) > 0 || g.users != nil }

// passGuards returns the refusal, if any. Addresses come first, so that a stranger can try no password.
func (x *exchange) passGuards() reply {
	for _, r := range x.guards {
		if x.needsTLS(x.host, x.site, r) {
			return x.redirect(x.host, true)
		}
		if status := r.guard.refusal(x.client.Addr); status != 0 {
			return reply{status: status}
		}
	}
	for _, r := range x.guards {
		if r.guard.users == nil {
			continue
		}
		user, password, right := x.request.BasicAuth()
		if right {
			var err error
			if right, err = x.passwords.Check(x.request.Context(), x.client.Addr, r.guard.users, user, password); err != nil {
				return reply{status: http.StatusTooManyRequests}
			}
		}
		if !right {
			realm := quoteEscapes.Replace(cmp.Or(r.spec.GetBasicAuth().GetRealm(), x.host))
			return reply{status: http.StatusUnauthorized, authenticate: `Basic realm="` + realm + `", charset="UTF-8"`}
		}
		x.user = user
	}
	return reply{}
}

var quoteEscapes = strings.NewReplacer(`\`, `\\`, `"`, `\"`)
