package proxy

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"net/http"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/nodeagent/internal/ingress/paths"
)

// A stickyCookie names a client's replica. It depends on the plan alone, so every ingress reads it alike.
type stickyCookie struct{ name, path string }

// cookieOf returns the cookie that a sticky route asks for.
func cookieOf(spec *tugv1.Route) stickyCookie {
	return stickyCookie{
		name: cmp.Or(spec.GetSticky().GetCookie(), "tug_"+token(spec.GetPath())[:8]),
		path: paths.NewPrefix(spec.GetPath(), spec.GetTextPrefix()).Folder(),
	}
}

// A hostCookie is one place in a browser's store of cookies.
type hostCookie struct {
	host string
	stickyCookie
}

// contestedCookies says of each cookie whether routes with different replicas ask for it. That happens because a
// cookie's path cannot end within a segment, as a prefix of text can.
type contestedCookies map[hostCookie]bool

func contestedIn(routes []*tugv1.RoutePlan) contestedCookies {
	contested, last := contestedCookies{}, map[hostCookie]*tugv1.RoutePlan{}
	for _, planned := range routes {
		spec := planned.GetRoute()
		if spec.GetSticky() == nil {
			continue
		}
		for _, host := range spec.GetHosts() {
			at := hostCookie{host, cookieOf(spec)}
			if other := last[at]; other != nil {
				pooled := spec.GetPooled() || other.GetRoute().GetPooled()
				contested[at] = contested[at] || pooled || other.GetService() != planned.GetService()
			}
			last[at] = planned
		}
	}
	return contested
}

// cookieFor returns a cookie that no other route overwrites, or nil if the route is not sticky.
func (c contestedCookies) cookieFor(host string, spec *tugv1.Route) *stickyCookie {
	if spec.GetSticky() == nil {
		return nil
	}
	cookie := cookieOf(spec)
	if spec.GetTextPrefix() && c[hostCookie{host, cookie}] {
		cookie.name += "_" + token(spec.GetPath())[:8]
	}
	return &cookie
}

// token stands for a text without giving it away.
func token(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:8])
}

// stuckTo returns the route's upstream that the request's cookie names, or nil. A route with a shorter path may
// have a cookie of the same name.
func (r *route) stuckTo(req *http.Request) *upstream {
	if r.sticky == nil {
		return nil
	}
	for _, cookie := range req.CookiesNamed(r.sticky.name) {
		for _, u := range r.upstreams {
			if u.token == cookie.Value {
				return u
			}
		}
	}
	return nil
}

// stick ties the client to the replica that has answered, or frees it from one that has failed.
func (x *exchange) stick(header http.Header, status int) {
	cookie := http.Cookie{
		Name: x.route.sticky.name, Path: x.route.sticky.path,
		HttpOnly: true, SameSite: http.SameSiteLaxMode,
		// Where a route serves both, browsers would keep the plain side from replacing a secure cookie.
		Secure: x.client.Secure && !x.route.spec.GetServePlain(),
	}
	switch {
	case x.answerer != nil && x.answerer != x.preferred:
		cookie.Value = x.answerer.token
	case x.answerer == nil && x.preferred != nil && status == http.StatusBadGateway:
		cookie.MaxAge = -1
	default:
		return
	}
	header.Add("Set-Cookie", cookie.String())
}
