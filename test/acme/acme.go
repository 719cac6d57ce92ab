// Package acme gives a test a real ACME server, Pebble, with a DNS server of its
// own, on loopback or inside a test host.
//
// Pebble validates at once and accepts every good nonce. Even when told to reuse no
// validation, it reuses one in a hundred, unless it has been Reset. Clients reach it
// through a proxy in the test's process, which counts and can fail their requests.
package acme

import (
	"crypto/tls"
	"crypto/x509"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/netip"
	"net/url"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tugctl/tug/test/hosts"
)

// Options describe a Server.
type Options struct {
	// Host is where the server listens, on the host's Address, and where its
	// validation requests come from. Nil means loopback.
	Host *hosts.Host
	// HTTPPort is the port that validations dial. Zero means 80, and needs a Host.
	HTTPPort int
	// Lifetime is that of issued certificates, in whole seconds. Zero means 90 days.
	Lifetime time.Duration
}

// Server is a running ACME server. Its methods work until its test's cleanup.
type Server struct {
	// DirectoryURL is the ACME directory.
	DirectoryURL string
	// CAFile is a PEM file that holds the trust for the directory's own TLS, and
	// DirectoryRoots is the same as a pool.
	CAFile         string
	DirectoryRoots *x509.CertPool

	t       testing.TB
	options Options
	zone    zone
	pebble  *pebble

	requests, issued atomic.Int64

	mu    sync.Mutex
	roots *x509.CertPool
	fault http.HandlerFunc
}

// Start returns a server that answers, and stops it when the test ends.
func Start(t testing.TB, options Options) *Server {
	t.Helper()
	if options.HTTPPort == 0 {
		if options.Host == nil {
			t.Fatal("an ACME server on loopback needs an HTTPPort that the test owns")
		}
		options.HTTPPort = 80
	}
	s := &Server{t: t, options: options, roots: x509.NewCertPool()}
	s.pebble = newPebble(t, options, s.zone.serve(t, s.listen(loopback)))
	s.Reset()

	address := loopback
	if options.Host != nil {
		address = options.Host.Address
	}
	listener := s.listen(address)
	s.DirectoryURL = "https://" + listener.Addr().String() + "/dir"
	certificate, file := selfSigned(t, address)
	s.CAFile, s.DirectoryRoots = file, x509.NewCertPool()
	s.DirectoryRoots.AddCert(certificate.Leaf)
	front := &http.Server{Handler: s.proxy(), ErrorLog: log.New(s.pebble.log, "", log.LstdFlags)}
	go func() {
		_ = front.Serve(tls.NewListener(listener, &tls.Config{Certificates: []tls.Certificate{certificate}}))
	}()
	t.Cleanup(func() { front.Close() })
	return s
}

// Resolve makes addrs the addresses of name. Pebble dials the first, IPv6 before
// IPv4. A name without addresses does not exist.
func (s *Server) Resolve(name string, addrs ...netip.Addr) {
	s.t.Helper()
	for _, addr := range addrs {
		if s.options.Host == nil && !addr.IsLoopback() {
			s.t.Fatalf("%s: an ACME server on loopback may not dial %s", name, addr)
		}
	}
	s.zone.set(name, addrs)
}

// ResolveTXT makes the server validate DNS challenges against authority.
func (s *Server) ResolveTXT(authority Authority) {
	s.zone.mu.Lock()
	defer s.zone.mu.Unlock()
	s.zone.authority = authority
}

// Roots returns the trust for the certificates that the server has issued.
func (s *Server) Roots() *x509.CertPool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.roots.Clone()
}

// Issued counts the certificates that the server has agreed to issue.
func (s *Server) Issued() int { return int(s.issued.Load()) }

// Replaced counts the certificates that a later one has replaced by name, as in RFC 9773.
func (s *Server) Replaced() int {
	output, err := os.ReadFile(s.pebble.log.Name())
	must(s.t, err)
	return strings.Count(string(output), "has been marked as replaced")
}

// Requests counts the requests that the server has received.
func (s *Server) Requests() int { return int(s.requests.Load()) }

// FailOrders lets fault answer requests for new orders, until it is called with nil.
func (s *Server) FailOrders(fault http.HandlerFunc) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.fault = fault
}

// Reset makes the server forget its accounts and orders and take a new root, as
// if it had been reinstalled. Roots keeps the old one too.
func (s *Server) Reset() {
	s.t.Helper()
	root := s.pebble.restart(s.t)
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.roots.AppendCertsFromPEM(root) {
		s.t.Fatalf("Pebble printed %q for its root", root)
	}
}

var loopback = netip.MustParseAddr("127.0.0.1")

func (s *Server) listen(address netip.Addr) net.Listener {
	s.t.Helper()
	listen := net.Listen
	if s.options.Host != nil {
		listen = s.options.Host.Listen
	}
	listener, err := listen("tcp", netip.AddrPortFrom(address, 0).String())
	must(s.t, err)
	return listener
}

func (s *Server) proxy() http.HandlerFunc {
	proxy := &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(&url.URL{Scheme: "http", Host: s.pebble.address})
			// Pebble builds its URLs from these.
			r.Out.Host = r.In.Host
			r.SetXForwarded()
		},
		ModifyResponse: func(r *http.Response) error {
			if r.StatusCode == http.StatusOK && strings.HasPrefix(r.Request.URL.Path, "/finalize-order/") {
				s.issued.Add(1)
			}
			return nil
		},
		Transport: &http.Transport{DisableKeepAlives: true},
		ErrorLog:  log.New(s.pebble.log, "", log.LstdFlags),
	}
	return func(w http.ResponseWriter, r *http.Request) {
		s.requests.Add(1)
		s.mu.Lock()
		fault := s.fault
		s.mu.Unlock()
		if fault != nil && r.URL.Path == "/order-plz" {
			fault(w, r)
		} else {
			proxy.ServeHTTP(w, r)
		}
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("ACME server: %v", err)
	}
}
