package proxy

import (
	"net/http"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/tugctl/tug/nodeagent/internal/ingress/origin"
)

// A client is who really sent a request, whatever trusted proxies stand in between.
type client struct {
	origin.Origin
	// httpsPort is the port at which this client reaches HTTPS.
	httpsPort int
	// body limits the stalls of the request's body, if it has one.
	body *caddyhttp.IdleTimeoutReader
}

type clientKey struct{}

// clientOf returns the client of a request that a Server has taken, or of a request derived from it.
func clientOf(r *http.Request) *client { return r.Context().Value(clientKey{}).(*client) }

func (c *client) scheme() string {
	if c.Secure {
		return "https"
	}
	return "http"
}
