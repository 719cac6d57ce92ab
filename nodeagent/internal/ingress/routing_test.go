package ingress

import (
	"bufio"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

const (
	notFound    = "404 404 Not Found"
	misdirected = "421 421 Misdirected Request"
	badGateway  = "502 502 Bad Gateway"
	unavailable = "503 503 Service Unavailable"
	timedOut    = "504 504 Gateway Timeout"
)

// raw sends a request target that a Go client would tidy.
func (r *rig) raw(host, target string) string {
	conn, err := net.Dial("tcp", r.config.HTTP.String())
	must(r.t, err)
	defer conn.Close()
	fmt.Fprintf(conn, "GET %s HTTP/1.1\r\nHost: %s\r\n\r\n", target, host)
	res, err := http.ReadResponse(bufio.NewReader(conn), nil)
	must(r.t, err)
	defer res.Body.Close()
	body, err := io.ReadAll(res.Body)
	must(r.t, err)
	return fmt.Sprintf("%d %s", res.StatusCode, strings.TrimSpace(string(body)))
}

func TestMatching(t *testing.T) {
	r := start(t)
	named := func(id string) *tugv1.Upstream {
		return r.replica(id, func(w http.ResponseWriter, req *http.Request) { fmt.Fprint(w, id, " ", req.Host, " ", req.RequestURI) })
	}
	closed := route("a.test/closed", named("closed"))
	closed.Route.Maintenance = true
	r.serve(route("a.test", named("root")), route("a.test/api", named("api")), route("a.test/{env.HOME}", named("braces")),
		route("a.test/caf%C3%A9", named("cafe")), route("a.test/empty"), closed,
		route("*.a.test", named("wild")), route("only.a.test/x", named("only")))

	for _, c := range [][3]string{
		{"A.Test.:8080", "/", "root"},
		{"a.test", "/api?x=1;y=%zz", "api"},
		{"a.test", "/api/", "api"},
		{"a.test", "/apiary", "root"},
		{"a.test", "/API", "root"},
		{"a.test", "//api//x", "api"},
		{"a.test", "/x/../api", "api"},
		{"a.test", "/api/%2e%2e/x", "root"},
		{"a.test", "/%61pi/a%2Fb|c", "api"},
		{"a.test", "/{env.HOME}/x", "braces"},
		{"a.test", "/café", "cafe"},
		{"b.a.test", "/api", "wild"},
		{"only.a.test", "/x", "only"},
	} {
		want(t, r.raw(c[0], c[1]), "200 "+c[2]+" "+c[0]+" "+c[1])
	}
	want(t, r.raw("c.b.a.test", "/"), notFound)
	want(t, r.raw("only.a.test", "/"), notFound)
	want(t, r.raw("[::1]:80", "/"), notFound)
	want(t, r.raw("a.test", "/empty"), unavailable)
	want(t, r.raw("a.test", "/./closed/x"), unavailable)
}

func TestProjectsComeAndGo(t *testing.T) {
	r := start(t)
	r.serve(route("a.test", r.echo("old")))
	r.apply("heir", &tugv1.NodePlan{Routes: []*tugv1.RoutePlan{route("a.test", r.echo("new"))}})
	r.Set("app", nil)
	r.await("the removal", func() bool { return r.Status("app").Serial == "" })
	want(t, r.get("http://a.test"), "200 new")
	r.apply("heir", &tugv1.NodePlan{})
	want(t, r.get("http://a.test"), notFound)
}

func TestBadPartsOfAPlanAreNamed(t *testing.T) {
	r := start(t)
	status := r.apply("app", &tugv1.NodePlan{
		Routes: []*tugv1.RoutePlan{route("a.test", r.echo("a"),
			&tugv1.Upstream{Id: "x", Address: "{env.HOME}:80"}, &tugv1.Upstream{Id: "y", Address: "[::1%{env.HOME}]:80"})},
		Certificates: []*tugv1.Certificate{{Host: "a.test", Chain: []byte("junk")}},
	})
	wantIn(t, status.Problem, `"{env.HOME}:80" is not IP:PORT`, `"[::1%{env.HOME}]:80" is not`, "the certificate of a.test cannot be used")
	want(t, r.get("http://a.test"), "200 a")
}

// certificate makes a self-signed one that the rig's client trusts.
func (r *rig) certificate(host string) *tugv1.Certificate {
	public, private, err := ed25519.GenerateKey(nil)
	must(r.t, err)
	template := &x509.Certificate{DNSNames: []string{host}, NotAfter: time.Now().Add(time.Hour)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	must(r.t, err)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	must(r.t, err)
	chain := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
	r.roots.AppendCertsFromPEM(chain)
	return &tugv1.Certificate{Host: host, Chain: chain, Key: pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})}
}

func secure(plan *tugv1.RoutePlan) *tugv1.RoutePlan {
	plan.Route.Tls = tugv1.TlsMode_TLS_MODE_AUTO
	return plan
}

func TestTLS(t *testing.T) {
	r := start(t)
	a := r.echo("a")
	routes := []*tugv1.RoutePlan{
		secure(route("a.test", a)), secure(route("*.w.test", a)), secure(route("new.test", a)),
		secure(route("app.localhost", a)), route("off.test", a),
	}
	r.apply("app", &tugv1.NodePlan{
		Routes:       routes,
		Certificates: []*tugv1.Certificate{r.certificate("a.test"), r.certificate("*.w.test"), r.certificate("app.localhost"), r.certificate("off.test")},
		Challenges:   []*tugv1.Challenge{{Host: "new.test", Token: "token", KeyAuthorization: "token.{env.HOME}"}},
	})

	want(t, r.post("https://a.test", "body"), "200 a body")
	want(t, r.get("https://x.w.test"), "200 a")
	want(t, r.get("http://a.test:17080//p%2Fq?r=s"), "308 https://a.test:17443//p%2Fq?r=s")
	want(t, r.get("http://app.localhost"), "200 a")
	want(t, r.get("https://app.localhost"), "200 a")
	want(t, r.get("http://new.test/.well-known/acme-challenge/token"), "200 token.{env.HOME}")
	wantIn(t, r.get("http://a.test/.well-known/acme-challenge/token"), "308 ")
	want(t, r.get("http://off.test/.well-known/acme-challenge/own"), "200 a")
	for _, host := range []string{"new.test", "off.test", "unknown.test"} {
		wantIn(t, r.get("https://"+host), "remote error: tls")
	}
	want(t, r.get("https://a.test", withHost("x.w.test")), "200 a")
	want(t, r.get("https://a.test", withHost("off.test")), misdirected)

	renewed := r.certificate("a.test")
	r.apply("app", &tugv1.NodePlan{Routes: routes, Certificates: []*tugv1.Certificate{renewed}})
	r.client.CloseIdleConnections()
	res, err := r.client.Get("https://a.test")
	must(t, err)
	defer res.Body.Close()
	want(t, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: res.TLS.PeerCertificates[0].Raw})), string(renewed.Chain))
	want(t, res.Proto, "HTTP/2.0")

	// The connection is still open when its name stops being a TLS host.
	r.serve(route("a.test", a), secure(route("new.test", a)))
	want(t, r.get("https://a.test", withHost("new.test")), misdirected)

	quic, err := net.ListenPacket("udp", r.config.HTTPS.String())
	must(t, err)
	must(t, quic.Close())
}

func TestForwardedHeadersCannotBeSpoofed(t *testing.T) {
	r := start(t)
	names := []string{"X-Forwarded-For", "X-Forwarded-Proto", "X-Forwarded-Host", "X-Real-Ip", "Forwarded", "X_forwarded_for"}
	mirror := r.replica("a", func(w http.ResponseWriter, req *http.Request) {
		for _, name := range names {
			fmt.Fprint(w, req.Header[name])
		}
	})
	r.apply("app", &tugv1.NodePlan{
		Routes:       []*tugv1.RoutePlan{secure(route("a.localhost", mirror))},
		Certificates: []*tugv1.Certificate{r.certificate("a.localhost")},
	})
	for _, scheme := range []string{"http", "https"} {
		want(t, r.get(scheme+"://a.localhost", func(req *http.Request) {
			for _, name := range names {
				req.Header.Set(name, "forged")
			}
		}), "200 [127.0.0.1]["+scheme+"][a.localhost][127.0.0.1][][]")
	}
}
