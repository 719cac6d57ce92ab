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

func newStickyCookie(spec *tugv1.Route, prefix paths.Prefix) *stickyCookie {
	if spec.GetSticky() == nil {
		return nil
	}
	return &stickyCookie{name: cmp.Or(spec.GetSticky().GetCookie(), "tug_"+token(spec.GetPath())[:8]), path: prefix.Folder()}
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
