package proxy

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/caddyserver/caddy/v2"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/nodeagent/internal/ingress/access"
)

// The tests' clients call from these addresses of loopback.
const (
	trustedIP  = "127.0.0.2"
	strangerIP = "127.0.0.3"
)

// giveUpAfter ends a wait that has failed.
const giveUpAfter = time.Minute

// A front is a Server in the test's own process, which trusts trustedIP.
type front struct {
	*Server
	t             *testing.T
	table         *Table
	dir           string
	plain, secure string
	leaving       atomic.Bool
	poller        atomic.Pointer[Poller]
	retiring      atomic.Bool
}

// provisioning guards Caddy's globals.
var provisioning sync.Mutex

func startFront(t *testing.T, proxyProtocol bool, limits timeouts) *front {
	t.Parallel()
	f := &front{t: t, dir: t.TempDir()}
	recorder := access.NewRecorder(f.dir)
	t.Cleanup(recorder.Close)
	f.table = NewTable(func(string) {}, recorder)
	plain, err := net.Listen("tcp", "127.0.0.1:0")
	f.must(err)
	secure, err := net.Listen("tcp", "127.0.0.1:0")
	f.must(err)
	f.plain, f.secure = plain.Addr().String(), secure.Addr().String()

	provisioning.Lock()
	defer provisioning.Unlock()
	modules, err := caddy.ProvisionContext(&caddy.Config{})
	f.must(err)
	f.Server, err = startServer(modules, Config{
		Table: f.table, Plain: plain, Secure: secure,
		TrustedProxies: []netip.Prefix{netip.MustParsePrefix(trustedIP + "/32")}, ProxyProtocol: proxyProtocol,
		Healthy: func(p Poller) bool { f.poller.Store(&p); return !f.leaving.Load() }, Retiring: f.retiring.Load,
	}, limits)
	f.must(err)
	t.Cleanup(func() { _ = f.http.Close() })
	return f
}

func (f *front) must(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f *front) want(got, want string) {
	f.t.Helper()
	if got != want {
		f.t.Errorf("got %q, want %q", got, want)
	}
}

// app starts a replica that speaks HTTP/1.1 and h2c, and returns its address.
func (f *front) app(handler http.HandlerFunc) string {
	server := httptest.NewUnstartedServer(handler)
	server.Config.Protocols = new(http.Protocols)
	server.Config.Protocols.SetHTTP1(true)
	server.Config.Protocols.SetUnencryptedHTTP2(true)
	server.Start()
	f.t.Cleanup(func() { _ = server.Config.Close() })
	return server.Listener.Addr().String()
}

// certificate returns a new one for secure.test, which the tests' clients do not verify.
func (f *front) certificate() *tugv1.Certificate {
	certificate, err := selfSign()
	f.must(err)
	key, err := x509.MarshalPKCS8PrivateKey(certificate.PrivateKey)
	f.must(err)
	return &tugv1.Certificate{
		Host:  "secure.test",
		Chain: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Certificate[0]}),
		Key:   pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}),
	}
}

// route serves plain.test without TLS and secure.test with it. Both have the options.
func (f *front) route(options func(*tugv1.Route), replicas ...string) {
	plan := &tugv1.NodePlan{Certificates: []*tugv1.Certificate{f.certificate()}}
	for host, mode := range map[string]tugv1.TlsMode{
		"plain.test": tugv1.TlsMode_TLS_MODE_OFF, "secure.test": tugv1.TlsMode_TLS_MODE_CUSTOM,
	} {
		planned := &tugv1.RoutePlan{Service: "web", Route: &tugv1.Route{Hosts: []string{host}, Path: "/", Tls: mode}}
		if options != nil {
			options(planned.Route)
		}
		for _, address := range replicas {
			planned.Upstreams = append(planned.Upstreams, &tugv1.Upstream{Id: address, Address: address})
		}
		plan.Routes = append(plan.Routes, planned)
	}
	f.table.Set("app", plan)
}

// tellClient answers with what an app learns of its client.
func tellClient(w http.ResponseWriter, r *http.Request) {
	_, _ = io.WriteString(w, strings.Join(append(r.Header["X-Forwarded-For"], r.Header["X-Forwarded-Proto"]...), " "))
}

func dialFrom(ip, address string) (net.Conn, error) {
	return (&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(ip)}}).Dial("tcp", address)
}

// A wire is a connection on which a test writes HTTP/1 by hand.
type wire struct {
	net.Conn
	in *bufio.Reader
}

func (f *front) dial(from, address string) *wire {
	c, err := dialFrom(from, address)
	f.must(err)
	f.t.Cleanup(func() { _ = c.Close() })
	f.must(c.SetDeadline(time.Now().Add(giveUpAfter)))
	return &wire{c, bufio.NewReader(c)}
}

// send writes the parts one by one. A failure shows in the answer.
func (w *wire) send(parts ...string) *wire {
	for _, part := range parts {
		_, _ = io.WriteString(w, part)
	}
	return w
}

func (w *wire) withTLS(name string) *wire {
	c := tls.Client(w.Conn, &tls.Config{ServerName: name, InsecureSkipVerify: true})
	return &wire{c, bufio.NewReader(c)}
}

func (w *wire) answer() string { return summary(http.ReadResponse(w.in, nil)) }

func (w *wire) get(host, path string, lines ...string) string {
	return w.send("GET " + path + " HTTP/1.1\r\nHost: " + host + "\r\n" + strings.Join(append(lines, "\r\n"), "\r\n")).answer()
}

// summary returns "STATUS BODY", with any Location, or says why there is no answer.
func summary(res *http.Response, err error) string {
	if isTimeout(err) {
		return "kept waiting"
	} else if err != nil {
		return "no answer"
	}
	defer res.Body.Close()
	body, _ := io.ReadAll(res.Body)
	return fmt.Sprintf("%d %s%s", res.StatusCode, strings.TrimSpace(string(body)), res.Header.Get("Location"))
}

// http2 returns a client that speaks only HTTP/2 to the address, and the count of its connections.
func (f *front) http2(address string) (*http.Client, *atomic.Int32) {
	var dials atomic.Int32
	transport := &http.Transport{
		Protocols: new(http.Protocols), TLSClientConfig: &tls.Config{InsecureSkipVerify: true},
		DialContext: func(context.Context, string, string) (net.Conn, error) {
			dials.Add(1)
			return dialFrom(strangerIP, address)
		},
	}
	transport.Protocols.SetHTTP2(true)
	transport.Protocols.SetUnencryptedHTTP2(true)
	f.t.Cleanup(transport.CloseIdleConnections)
	return &http.Client{Transport: transport, Timeout: giveUpAfter}, &dials
}

// await asks until it gets the answer.
func (f *front) await(want string, ask func() string) {
	f.t.Helper()
	got := ask()
	for end := time.Now().Add(giveUpAfter); got != want && time.Now().Before(end); got = ask() {
		time.Sleep(20 * time.Millisecond)
	}
	f.want(got, want)
}
