package proxy

import (
	"context"
	"net/http"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/reverseproxy"
	"go.uber.org/zap"

	"github.com/tugctl/tug/internal/htpasswd"
	"github.com/tugctl/tug/nodeagent/internal/ingress/access"
	"github.com/tugctl/tug/nodeagent/internal/ingress/paths"
	"github.com/tugctl/tug/nodeagent/internal/ingress/tunnel"
)

// A handler serves the routes of a table.
type handler struct {
	table     *Table
	log       *zap.Logger
	proxy     *reverseproxy.Handler
	passwords htpasswd.Queue
	tunnels   tunnel.Set
}

// Provision is called once.
func (h *handler) Provision(ctx caddy.Context) error {
	h.log = ctx.Logger()
	h.proxy = &reverseproxy.Handler{
		DynamicUpstreams: attempts{},
		Transport:        attempts{},
		// Responses of unknown length are flushed at once. For the rest, this
		// lets a short one leave in a single write.
		FlushInterval: caddy.Duration(10 * time.Millisecond),
	}
	return h.proxy.Provision(ctx)
}

// Cleanup says goodbye on open WebSockets.
func (h *handler) Cleanup() error {
	h.tunnels.SayGoodbye()
	return h.proxy.Cleanup()
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request, next caddyhttp.Handler) error {
	host := hostName(r.Host)
	s := h.table.site(host)
	if s == nil {
		return reply{status: http.StatusNotFound}.write(w, r)
	}
	x := &exchange{handler: h, request: r, client: clientOf(r), host: host, path: paths.Of(r.URL)}
	x.visit = access.Begin(w, r, x.client.Addr)
	defer x.visit.End()
	x.response = response{ResponseWriter: x.visit, exchange: x}
	defer x.end()
	w = &x.response

	x.admit(s)
	if !x.advance() {
		return x.reply.write(w, r)
	}
	out := r.WithContext(context.WithValue(r.Context(), exchangeKey{}, x))
	if limit := x.route.maxBodySize(); limit > 0 {
		out.Body = http.MaxBytesReader(nil, r.Body, limit)
	}
	// The server must not guess a type that the replica left out.
	w.Header()["Content-Type"] = nil
	err := h.proxy.ServeHTTP(w, out, next)
	if x.upgraded != nil {
		defer x.upgraded.Body.Close()
		if t := x.openTunnel(x.upgraded); t != nil {
			h.tunnels.Run(t)
		}
		return nil
	}
	if err != nil {
		return x.failure(err).write(w, r)
	}
	err = x.response.finish()
	if x.upload != nil && r.ProtoMajor == 1 {
		x.upload.linger(w)
	}
	return err
}
