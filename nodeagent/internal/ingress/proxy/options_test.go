package proxy

import (
	"bytes"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"google.golang.org/protobuf/encoding/prototext"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// htpasswds holds each file under the name of its only user, whose password is "secret".
var htpasswds = map[string][]byte{"ann": htpasswdOf("ann"), "bob": htpasswdOf("bob"), "damaged": []byte("ann:secret")}

func htpasswdOf(user string) []byte {
	sum := sha1.Sum([]byte("secret"))
	return []byte(user + ":{SHA}" + base64.StdEncoding.EncodeToString(sum[:]))
}

func login(user, password string) string {
	return "Authorization: Basic " + base64.StdEncoding.EncodeToString([]byte(user+":"+password))
}

// plan returns a route of plain.test, unless the text of its Route names a host. A password is that of the secret's name.
func (f *front) plan(text string, replicas ...string) *tugv1.RoutePlan {
	planned := &tugv1.RoutePlan{Service: "web", Route: &tugv1.Route{}}
	f.must(prototext.Unmarshal([]byte(text), planned.Route))
	if planned.Route.Hosts == nil {
		planned.Route.Hosts, planned.Route.Tls = []string{"plain.test"}, tugv1.TlsMode_TLS_MODE_OFF
	}
	planned.HtpasswdId = planned.Route.GetBasicAuth().GetSecret()
	for _, address := range replicas {
		planned.Upstreams = append(planned.Upstreams, &tugv1.Upstream{Id: fmt.Sprintf("%x", sha256.Sum256([]byte(address))), Address: address})
	}
	return planned
}

const secureHost = `hosts: "secure.test" tls: TLS_MODE_CUSTOM `

// serveRoutes also has a pending challenge on each host.
func (f *front) serveRoutes(routes ...*tugv1.RoutePlan) {
	plan := &tugv1.NodePlan{Routes: routes, Htpasswds: htpasswds, Certificates: []*tugv1.Certificate{f.certificate()}}
	for _, planned := range routes {
		plan.Challenges = append(plan.Challenges, &tugv1.Challenge{Host: planned.Route.Hosts[0], Token: "t", KeyAuthorization: "proof"})
	}
	f.table.Set("app", plan)
}

func (f *front) ask(target string, lines ...string) string {
	return f.dial(strangerIP, f.plain).get("plain.test", target, lines...)
}

// An unread response has a body that may never end. Its connection is closed with the test.
type unread struct{ *http.Response }

func (f *front) receive(w *wire, method string) unread {
	f.t.Helper()
	res, err := http.ReadResponse(w.in, &http.Request{Method: method}) //nolint:bodyclose // See unread.
	f.must(err)
	return unread{res}
}

func (f *front) open(w *wire, method, host, target string, lines ...string) unread {
	f.t.Helper()
	return f.receive(w.send(method+" "+target+" HTTP/1.1\r\nHost: "+host+"\r\n"+strings.Join(append(lines, "\r\n"), "\r\n")), method)
}

func (f *front) fetch(method, target string, lines ...string) unread {
	f.t.Helper()
	return f.open(f.dial(strangerIP, f.plain), method, "plain.test", target, lines...)
}

// show lists those of the headers that are there.
func show(header http.Header, names ...string) string {
	var lines []string
	for _, name := range names {
		if values := header.Values(name); values != nil {
			lines = append(lines, name+"="+strings.Join(values, ","))
		}
	}
	return strings.Join(lines, " ")
}

// tell answers with the request's target and some of its headers.
func tell(names ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		r.Header.Set("Host", r.Host)
		fmt.Fprint(w, r.RequestURI, " ", show(r.Header, names...))
	}
}

func crash(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }

// echoTunnel upgrades, and sends back what it gets.
func echoTunnel(w http.ResponseWriter, _ *http.Request) {
	c, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	defer c.Close()
	_, _ = io.WriteString(c, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
	_, _ = io.Copy(c, buffered)
}

func (f *front) openTunnel(target string) (*wire, http.Header) {
	f.t.Helper()
	w := f.dial(strangerIP, f.plain)
	res := f.open(w, "GET", "plain.test", target, "Connection: Upgrade", "Upgrade: websocket", "Accept-Encoding: gzip")
	f.want(res.Status, "101 Switching Protocols")
	return w, res.Header
}

func (f *front) wantEcho(w *wire, message []byte) {
	f.t.Helper()
	go func() { _, _ = w.Write(message) }()
	got := make([]byte, len(message))
	if _, err := io.ReadFull(w.in, got); err != nil || !bytes.Equal(got, message) {
		f.t.Fatalf("a message of %d bytes did not come back whole: %v", len(message), err)
	}
}

func TestARedirectReachesItsEndInOneHop(t *testing.T) {
	f := startFront(t, false, clientTimeouts)
	from := func(text, to string) *tugv1.RoutePlan {
		planned := f.plan(text)
		planned.RedirectTo = to
		return planned
	}
	f.serveRoutes(
		from(``, "off.test"), from(secureHost, "tls.test"), from(`hosts: "www.both.test" tls: TLS_MODE_AUTO serve_plain: true`, "both.test"),
		f.plan(`hosts: "both.test" tls: TLS_MODE_AUTO serve_plain: true`, f.app(tellClient)),
	)
	c := f.dial(strangerIP, f.plain)
	f.want(c.get("plain.test", "/a%2Fb?c=%20&d"), "308 http://off.test/a%2Fb?c=%20&d")
	f.want(c.get("plain.test:8080", "//elsewhere.test/"), "308 http://off.test:8080//elsewhere.test/")
	f.want(c.get("plain.test:80@elsewhere.test", "/"), "400 400 Bad Request: malformed Host header")
	c = f.dial(strangerIP, f.plain)
	f.want(c.get("secure.test", "/x"), fmt.Sprintf("308 https://tls.test:%d/x", f.httpsPort))
	f.want(c.get("secure.test", challengePrefix+"t"), "200 proof")
	f.want(c.get("www.both.test", "/x"), "308 http://both.test/x")
	f.want(c.get("both.test", "/x"), "200 "+strangerIP+" http")
	f.want(f.dial(strangerIP, f.secure).withTLS("secure.test").get("secure.test", "/x"), "308 https://tls.test/x")
	f.want(f.dial(trustedIP, f.plain).get("secure.test", "/x", "X-Forwarded-Proto: https"), "308 https://tls.test/x")
}

func TestAStrippedPathKeepsItsSpelling(t *testing.T) {
	f := startFront(t, false, clientTimeouts)
	app := f.app(tell("X-Forwarded-Prefix"))
	f.serveRoutes(f.plan(`path: "/app" strip_path: true`, app), f.plan(`path: "/v1/" text_prefix: true strip_path: true protocol: ROUTE_PROTOCOL_H2C`, app))
	f.want(f.ask("/app?q=/app", "X-Forwarded-Prefix: /forged"), "200 /?q=/app X-Forwarded-Prefix=/app")
	f.want(f.ask("//%61pp/a%2Fb|c"), "200 /a%2Fb|c X-Forwarded-Prefix=/app")
	f.want(f.ask("/v1/a%2Fb|c"), "200 /a%2Fb|c X-Forwarded-Prefix=/v1")
	f.want(f.ask("/v1"), "404 404 Not Found")
	f.want(f.ask("/app/..;/x"), "400 400 Bad Request")
}

func TestRequestHeadersAreLiteralAndCannotBeForged(t *testing.T) {
	f := startFront(t, false, clientTimeouts)
	f.serveRoutes(f.plan(`request_headers: [
		{name: "Host" value: "inner"}, {name: "User-Agent"}, {name: "X-Debug"}, {name: "X-Real-Ip"}, {name: "X-Role" value: "{env.HOME}"}
	]`, f.app(tell("Host", "X-Forwarded-Host", "User-Agent", "X-Debug", "X_debug", "X-Real-Ip", "X-Role", "X_role"))))
	f.want(f.ask("/", "Connection: X-Role", "X-Role: a", "X_Role: b", "X-Debug: c", "X_Debug: d", "User-Agent: e"),
		"200 / Host=inner X-Forwarded-Host=plain.test X-Role={env.HOME}")
}

func TestResponseHeadersAreOnEveryAnswerOfARoute(t *testing.T) {
	f := startFront(t, false, clientTimeouts)
	const rules = ` response_headers: [{name: "Date"}, {name: "Server"}, {name: "Via"}, {name: "X-Frame-Options" value: "{file./etc/hostname}"}]`
	app := f.app(func(w http.ResponseWriter, _ *http.Request) {
		w.Header()["X-Frame-Options"], w.Header()["Server"] = []string{"a", "b"}, []string{"app"}
		w.WriteHeader(http.StatusEarlyHints)
	})
	f.serveRoutes(
		f.plan(rules, app), f.plan(`path: "/ws"`+rules, f.app(echoTunnel)), f.plan(`path: "/503"`+rules), f.plan(secureHost+rules),
		f.plan(`path: "/502"`+rules, f.app(crash)), f.plan(`path: "/401" basic_auth: {secret: "ann"}`+rules),
	)
	c := f.dial(strangerIP, f.plain)
	f.want(f.open(c, "GET", "plain.test", "/").Status, "103 Early Hints")
	final := f.receive(c, "GET")
	_, upgraded := f.openTunnel("/ws")
	for _, header := range []http.Header{
		final.Header, upgraded, f.open(c, "GET", "secure.test", "/").Header,
		f.fetch("GET", "/503").Header, f.fetch("GET", "/502").Header, f.fetch("GET", "/401").Header,
	} {
		f.want(show(header, "Date", "Server", "Via", "X-Frame-Options"), "X-Frame-Options={file./etc/hostname}")
	}
}

func TestChangingOptionsLosesNoRequestAndCutsNoConnection(t *testing.T) {
	f := startFront(t, false, clientTimeouts)
	// The GETs and the h2c requests of each worker reach a replica of its own, which so needs two connections.
	var peers sync.Map
	app := func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Upgrade") != "" {
			echoTunnel(w, r)
			return
		}
		if r.Method == http.MethodGet {
			peers.Store(r.RemoteAddr, true)
		}
		body, _ := io.ReadAll(r.Body)
		fmt.Fprintf(w, "ok%s", body)
	}
	replicas := []string{f.app(app), f.app(app), f.app(app)}
	change := func(options string) {
		var routes []*tugv1.RoutePlan
		for i, replica := range replicas {
			routes = append(routes, f.plan(fmt.Sprintf(`path: "/%d" %s`, i, options), replica))
		}
		f.serveRoutes(routes...)
	}
	change("")
	tunnel, _ := f.openTunnel("/0")

	var workers sync.WaitGroup
	var stop atomic.Bool
	served := make(chan struct{})
	for i := range replicas {
		c, path := f.dial(strangerIP, f.plain), fmt.Sprint("/", i)
		workers.Go(func() {
			for !stop.Load() {
				f.want(c.get("plain.test", path, login("ann", "secret")), "200 ok")
				f.want(c.send("POST "+path+" HTTP/1.1\r\nHost: plain.test\r\nContent-Length: 1\r\n"+login("ann", "secret")+"\r\n\r\n!").answer(), "200 ok!")
				served <- struct{}{}
			}
		})
	}
	for _, options := range slices.Repeat([]string{
		`basic_auth: {secret: "ann"}`, `allow: "127.0.0.0/8"`, `request_headers: {name: "A" value: "b"}`, `compress: true`,
		`response_headers: {name: "A" value: "b"}`, `strip_path: true`, `sticky: {}`, `protocol: ROUTE_PROTOCOL_H2C`,
		`text_prefix: true`, `serve_plain: true`, `no_access_log: true`,
	}, 5) {
		change(options)
		for range 2 * len(replicas) {
			<-served
		}
		f.wantEcho(tunnel, []byte(options))
	}
	stop.Store(true)
	go func() { workers.Wait(); close(served) }()
	for range served { //nolint:revive // It lets the workers end.
	}
	connections := 0
	for range peers.Range {
		connections++
	}
	// On a busy machine the transport gives up a connection now and then. An option that cut them would cost five each.
	if connections >= (2+5)*len(replicas) {
		t.Errorf("GETs took %d connections to %d replicas", connections, len(replicas))
	}
}
