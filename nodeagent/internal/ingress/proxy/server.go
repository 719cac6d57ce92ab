package proxy

import (
	"context"
	"crypto/tls"
	"log"
	"net"
	"net/http"
	"net/netip"
	"time"

	"github.com/caddyserver/caddy/v2"

	"github.com/tugctl/tug/nodeagent/internal/ingress/origin"
)

// Grace is the longest that open requests delay a stop.
const Grace = 5 * time.Second

// Config says what a Server serves, and to whom.
type Config struct {
	// Dir is the folder of its log.
	Dir   string
	Table *Table
	// Plain and Secure are TCP listeners, for HTTP and HTTPS. The server closes them.
	Plain, Secure net.Listener
	// TrustedProxies may say who their clients are.
	TrustedProxies []netip.Prefix
	// ProxyProtocol lets them say so with the PROXY protocol too.
	ProxyProtocol bool
	// Healthy is told of each poll of the health path, and by whom. If it says no, the poll fails.
	Healthy func(Poller) bool
	// Retiring is asked before each response. If it says yes, the connection ends after that response. No idle
	// connection is closed early, since a request may be on its way.
	Retiring func() bool
}

// A Server takes clients' connections, and hands their requests to the routes.
type Server struct {
	routes    *handler
	health    health
	proxies   origin.Proxies
	timeouts  timeouts
	httpsPort int
	retiring  func() bool
	http      *http.Server
}

// Start serves until Stop. Caddy is global, so a process can call it only once.
func Start(config Config) (*Server, error) {
	modules, err := loadCaddy(config.Dir)
	if err != nil {
		return nil, err
	}
	return startServer(modules, config, clientTimeouts)
}

func startServer(modules caddy.Context, config Config, limits timeouts) (*Server, error) {
	s := &Server{
		routes: &handler{table: config.Table}, health: health{replicas: config.Table.replicaAddresses, healthy: config.Healthy},
		proxies: config.TrustedProxies, timeouts: limits, httpsPort: config.Secure.Addr().(*net.TCPAddr).Port,
		retiring: config.Retiring,
	}
	if err := s.routes.Provision(modules); err != nil {
		return nil, err
	}
	s.http = &http.Server{
		Handler: http.HandlerFunc(s.serve), Protocols: new(http.Protocols),
		MaxHeaderBytes: maxHeaderBytes, ReadHeaderTimeout: limits.header, IdleTimeout: limits.idle,
		HTTP2:       &http.HTTP2Config{WriteByteTimeout: limits.stall},
		ConnContext: withConn,
		ErrorLog:    log.New(panicLog{modules.Logger()}, "", 0),
	}
	s.http.Protocols.SetHTTP1(true)
	s.http.Protocols.SetHTTP2(true)
	s.http.Protocols.SetUnencryptedHTTP2(true)

	plain, secure := config.Plain, config.Secure
	if config.ProxyProtocol {
		plain, secure = s.proxies.Listen(plain), s.proxies.Listen(secure)
	}
	// Serve outlasts a lack of file descriptors, and ends when its listener is closed.
	go func() { _ = s.http.Serve(plain) }()
	go func() { _ = s.http.Serve(tls.NewListener(secure, newTLSConfig(config.Table))) }()
	return s, nil
}

type connKey struct{}

// withConn puts the connection beneath any TLS into the context of its requests.
func withConn(ctx context.Context, c net.Conn) context.Context {
	if secured, ok := c.(*tls.Conn); ok {
		c = secured.NetConn()
	}
	return context.WithValue(ctx, connKey{}, c)
}

// Stop closes the listeners, WebSockets and idle connections, and gives open requests Grace to end.
func (s *Server) Stop() {
	ctx, cancel := context.WithTimeout(context.Background(), Grace)
	defer cancel()
	// Saying goodbye blocks on a WebSocket whose client does not read.
	saidGoodbye := make(chan struct{})
	go func() { _ = s.routes.Cleanup(); close(saidGoodbye) }()
	_ = s.http.Shutdown(ctx)
	select {
	case <-saidGoodbye:
	case <-ctx.Done():
	}
	_ = s.http.Close()
}
