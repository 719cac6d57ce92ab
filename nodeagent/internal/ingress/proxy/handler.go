package proxy

import (
	"context"
	"io"
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/reverseproxy"
	"go.uber.org/zap"
)

const challengePrefix = "/.well-known/acme-challenge/"

// A handler is the only one of both servers.
type handler struct {
	table *Table
	log   *zap.Logger
	proxy *reverseproxy.Handler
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
func (h *handler) Cleanup() error { return h.proxy.Cleanup() }

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request, next caddyhttp.Handler) error {
	host := hostName(r.Host)
	s := h.table.site(host)
	if s == nil {
		return refuse(w, http.StatusNotFound)
	}
	if r.TLS != nil {
		if named := h.table.site(hostName(r.TLS.ServerName)); !s.secure || named == nil || !named.secure {
			return refuse(w, http.StatusMisdirectedRequest)
		}
	}
	if token, ok := strings.CutPrefix(r.URL.Path, challengePrefix); ok && s.challenges[token] != "" {
		w.Header().Set("Content-Type", "text/plain")
		_, err := io.WriteString(w, s.challenges[token])
		return err
	}
	if !clientOf(r).Secure && s.secure && !strings.HasSuffix(host, ".localhost") {
		h.redirect(w, r, host)
		return nil
	}

	x := &exchange{table: h.table, log: h.log, project: s.project, host: host, path: cleanPath(r.URL.Path), header: w.Header()}
	if x.route = s.route(x.path); x.route == nil {
		return refuse(w, http.StatusNotFound)
	}
	if limit := int64(min(x.route.options.GetMaxBodySize(), math.MaxInt64)); limit > 0 {
		if r.ContentLength > limit {
			return refuse(w, http.StatusRequestEntityTooLarge)
		}
		r.Body = http.MaxBytesReader(nil, r.Body, limit)
	}
	if !x.advance() {
		return refuse(w, http.StatusServiceUnavailable)
	}
	defer x.end()

	// net/url would encode a path anew if it holds a character such as "|".
	// An opaque one is written as it is, unless it could pass for a host.
	if raw := r.URL.RawPath; raw != "" && !strings.HasPrefix(raw, "//") && !strings.Contains(raw, " ") {
		r.URL.Opaque = raw
	}
	// The server must not guess a type that the replica left out.
	w.Header()["Content-Type"] = nil
	if err := h.proxy.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), exchangeKey{}, x)), next); err != nil {
		return refuse(w, x.status(err))
	}
	if x.upload != nil && r.ProtoMajor == 1 {
		x.upload.linger(w)
	}
	return nil
}

func (h *handler) redirect(w http.ResponseWriter, r *http.Request, host string) {
	target := *r.URL
	target.Scheme, target.User, target.Host = "https", nil, host
	if port := clientOf(r).httpsPort; port != 443 {
		target.Host += ":" + strconv.Itoa(port)
	}
	w.Header().Set("Location", target.String())
	w.WriteHeader(http.StatusPermanentRedirect)
}

// refuse answers by itself, since Caddy would log an error with the whole request.
func refuse(w http.ResponseWriter, status int) error {
	http.Error(w, strconv.Itoa(status)+" "+http.StatusText(status), status)
	return nil
}
