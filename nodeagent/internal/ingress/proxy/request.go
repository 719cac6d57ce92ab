package proxy

import (
	"net"
	"net/http"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"golang.org/x/net/http/httpguts"
)

// serve does what every request needs, whatever its route.
func (s *Server) serve(w http.ResponseWriter, r *http.Request) {
	c := s.identify(r)
	if r.ContentLength != 0 {
		c.body = s.timeouts.limitReads(w, r)
		defer c.body.HandlerDone()
	}
	limited := s.timeouts.limitWrites(w, r)
	defer limited.HandlerDone()
	w = &closingWriter{IdleTimeoutWriter: limited, retiring: s.retiring}

	switch {
	case r.URL.Path == healthPath:
		s.health.answer(w, r, c.Addr)
	case len(r.Method) > maxMethodBytes:
		_ = refuse(w, http.StatusMethodNotAllowed)
	// The HTTP server checks only a Host header, and not the host in a request's target or in HTTP/2.
	case !httpguts.ValidHostHeader(r.Host), r.Host == "" && r.ProtoAtLeast(1, 1):
		_ = refuse(w, http.StatusBadRequest)
	default:
		r, done := withClient(r, c)
		defer done()
		if c.body != nil {
			r.Body = c.body
		}
		// The handler has answered by then: its error says only that the client has gone.
		_ = s.routes.ServeHTTP(w, r, noNext)
	}
}

func (s *Server) identify(r *http.Request) client {
	peer := s.proxies.Peer(r.Context().Value(connKey{}).(net.Conn))
	peer.Secure = peer.Secure || r.TLS != nil
	c := client{Origin: s.proxies.Client(peer, r.Header), httpsPort: s.httpsPort}
	// A proxy that takes HTTP on the usual port takes HTTPS on the usual port, whichever the ingress has.
	if c.Proxied && portIn(r.Host) == "" {
		c.httpsPort = 443
	}
	return c
}

// A closingWriter makes a response the last of its connection if the server is retiring. Over HTTP/2, the
// server turns the header into a GOAWAY.
type closingWriter struct {
	*caddyhttp.IdleTimeoutWriter
	retiring func() bool
	answered bool
}

func (w *closingWriter) WriteHeader(status int) {
	if status >= http.StatusOK {
		w.answered = true
		if w.retiring() {
			w.Header().Set("Connection", "close")
		}
	}
	w.IdleTimeoutWriter.WriteHeader(status)
}

func (w *closingWriter) Write(p []byte) (int, error) {
	if !w.answered {
		w.WriteHeader(http.StatusOK)
	}
	return w.IdleTimeoutWriter.Write(p)
}
