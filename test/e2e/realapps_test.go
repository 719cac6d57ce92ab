package e2e

import (
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/net/websocket"
	"google.golang.org/grpc/codes"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/status"

	"github.com/tugctl/tug/test/hosts"
	"github.com/tugctl/tug/test/internal/cluster"
	"github.com/tugctl/tug/test/internal/images"
)

const realApps = `
x-tls: &tls {tls: custom, cert: cert, key: key}
services:
  web:
    image: django:debian
    command: python3 -m uvicorn shop:application --host 0.0.0.0 --port 8000 --lifespan off --no-access-log
    volumes: ["./shop.py:/srv/shop.py:ro"]
    x-tug:
      replicas: 2
      health: {path: /, port: 8000, host: shop.example.com, expect: [301], timeout: 30s}
      rollout: {strategy: rolling}
      ingress:
        - <<: *tls
          host: shop.example.com
          port: 8000
          redirect_from: [www.shop.example.com]
          compress: true
          headers: {response: {Strict-Transport-Security: max-age=60, Server: ""}}
        - {<<: *tls, host: shop.example.com, path: /admin, port: 8000, basic_auth: STAFF, allow: [10.77.0.4]}
  rpc:
    image: grpc:1
    environment: {VERSION: v1}
    x-tug:
      replicas: 2
      health: {type: tcp, port: 50051}
      rollout: {strategy: rolling}
      ingress: {<<: *tls, host: rpc.example.com, port: 50051, protocol: h2c}
secrets:
  cert: {file: cert.pem}
  key: {file: key.pem}
`

const (
	shopURL  = "https://shop.example.com/"
	loginURL = shopURL + "admin/login/"
)

// The first two hosts are ingress nodes, the third runs HAProxy, and the fourth is the office that may use the admin.
func TestDjangoAndGRPCDirectlyAndBehindHAProxy(t *testing.T) {
	t.Parallel()
	c := cluster.New(t, 4)
	first, second, balancer, office := c.Nodes[0], c.Nodes[1], c.Nodes[2], c.Nodes[3]
	images.Django(t).Load(t, "django:debian", first.Host, second.Host)
	images.GRPC(t).Load(t, "grpc:1", first.Host, second.Host)
	first.Flags = []string{"--ingress", "--proxy-protocol", "--trusted-proxy", balancer.Address.String() + "/32"}
	second.Flags = first.Flags
	c.StartController()
	c.Join(first, second)

	certificate := c.WriteCertificate("shop", "shop.example.com", "www.shop.example.com", "rpc.example.com")
	roots := certificate.Roots
	c.Write("shop", "shop.py", read(t, "testdata/shop.py"))
	must(t, c.TryWith(htpasswd(t, "-B", "staff", "sesame"), "secret", "set", "-p", "shop", "STAFF").Err())
	c.Deploy("shop", realApps)
	haproxy := startHAProxy(t, c, balancer, certificate)

	direct, balanced := newVisitor(t, c, roots, office, first), newVisitor(t, c, roots, office, balancer)
	stranger := newVisitor(t, c, roots, second, balancer)
	for _, way := range []struct {
		name            string
		staff, stranger visitor
		// passesTCP means that the ingress has the client's own connection.
		passesTCP bool
	}{
		{"directly", direct, newVisitor(t, c, roots, second, first), true},
		{"with-the-proxy-protocol", balanced, stranger, true},
		{"with-forwarded-headers", balanced.throughCDN(), stranger.throughCDN(), false},
	} {
		t.Log("Visitors come", way.name)
		way.staff.isRedirected()
		way.staff.getsStaticFiles()
		way.staff.orders()
		way.staff.chats()
		way.staff.logsIn()
		way.stranger.cannotPassFor(way.staff.address)
		way.stranger.isLogged("/" + way.name)
		if way.passesTCP {
			way.staff.callsRPCs()
			way.stranger.cannotSendAProxyHeader(way.staff.address)
		}
	}

	t.Log("A rolling release of the gRPC service loses no call.")
	runs, rpc := c.Runs("shop"), balanced.rpc()
	stop := c.Repeat(slices.Concat(rpc.calls(), direct.rpc().calls())...)
	c.Deploy("shop", edit(realApps, "v1", "v2"))
	stop()
	c.Restarted("shop", runs, "rpc")
	if version, err := rpc.version(); version != "v2" {
		t.Fatalf("after the release, version %q answers (%v)", version, err)
	}

	if output := haproxy.Output(); strings.Contains(output, "DOWN") {
		t.Fatalf("HAProxy took a working node for down:\n%s", output)
	}
	// The idle connections of the visitors so far end with it.
	haproxy.Kill()
	drainBehindHAProxy(t, c, second, startHAProxy(t, c, balancer, certificate), balanced)
}

// drainBehindHAProxy takes the node that HAProxy calls node2 out of service.
func drainBehindHAProxy(t *testing.T, c *cluster.Cluster, n *cluster.Node, haproxy *hosts.Process, balanced visitor) {
	t.Log("An ingress node is drained and stopped, and HAProxy loses no request.")
	var requests []func() error
	// HAProxy gives connections to the nodes in turn, so both nodes get some.
	for _, v := range []visitor{balanced, balanced, balanced.throughCDN()} {
		requests = append(requests, v.shopRequests()...)
	}
	stop := c.Repeat(slices.Concat(requests, balanced.rpc().calls(), balanced.rpc().calls())...)
	c.Run("node", "drain", n.Name)
	for _, port := range []string{"http", "https", "cdn"} {
		c.AwaitText(haproxy.Output, "Server "+port+"/node2 is DOWN, reason: Layer7 wrong status, code: 503")
	}
	// HAProxy leaves open connections where they are, and a stop could close one just as a request arrives.
	c.Eventually("the clients to leave the drained node", func() error {
		open, err := n.Command(t.Context(), "ss", "--no-header", "--tcp", "state", "established", "sport", "443").Output()
		must(t, err)
		return unless(len(open) == 0, func() string { return string(open) })
	})
	stopIngress(t, c, n)
	for _, request := range requests {
		must(t, request())
	}
	stop()
}

// stopIngress ends a node's agent and then its ingress, as a shutdown does.
func stopIngress(t *testing.T, c *cluster.Cluster, n *cluster.Node) {
	t.Helper()
	pid := n.IngressPid(t)
	n.Agent.Stop()
	must(t, syscall.Kill(pid, syscall.SIGTERM))
	c.Eventually("the ingress to end", func() error {
		// A process that has ended has no program, even before it is reaped.
		if program, err := filepath.EvalSymlinks(fmt.Sprintf("/proc/%d/exe", pid)); err == nil {
			return fmt.Errorf("it still runs %s", program)
		}
		return nil
	})
}

// shopRequests returns a GET on a connection that is kept, a POST on another, and a GET on a new one each time.
func (v visitor) shopRequests() []func() error {
	reader, buyer, passerBy := v.oldBrowser(), v.withOrderForm(v.oldBrowser()), v.oldBrowser().With("Connection", "close")
	return []func() error{
		func() error {
			return reader.Expect(http.MethodGet, shopURL, "", http.StatusOK, "client="+v.address+" ")
		},
		buyer,
		func() error {
			return passerBy.Expect(http.MethodGet, shopURL, "", http.StatusOK, "client="+v.address+" ")
		},
	}
}

// get makes a request that must be answered with this status.
func (v visitor) get(browser *cluster.Browser, url string, status int) cluster.Answer {
	v.t.Helper()
	answer, err := browser.Do(http.MethodGet, url, "")
	must(v.t, err)
	if answer.StatusCode != status {
		v.t.Fatalf("GET %s: got %s %v %q, want %d", url, answer.Status, answer.Header, answer.Text, status)
	}
	return answer
}

// isRedirected follows redirects to the shop's own name over HTTPS, where Django's SECURE_SSL_REDIRECT must add none.
func (v visitor) isRedirected() {
	v.t.Helper()
	const query, arrival = "?q=a%20b", shopURL + "?q=a%20b"
	browser := v.browser().With("api_key", "k1")
	for _, start := range []string{"http://shop.example.com/", "http://www.shop.example.com/", "https://www.shop.example.com/"} {
		if next := v.get(browser, start+query, http.StatusPermanentRedirect).Header.Get("Location"); next != arrival {
			v.t.Fatalf("%s redirects to %s, want %s", start+query, next, arrival)
		}
	}
	page := v.get(browser, arrival, http.StatusOK)
	v.c.Says(page.Text, fmt.Sprintf("client=%s url=%s api_key=k1", v.address, arrival))
	if page.Header.Get("Strict-Transport-Security") != "max-age=60" || page.Header["Server"] != nil {
		v.t.Fatalf("the page has the headers %v", page.Header)
	}
}

func (v visitor) getsStaticFiles() {
	v.t.Helper()
	const file = "static/admin/css/base.css"
	want := read(v.t, "/usr/lib/python3/dist-packages/django/contrib/admin/"+file)
	for _, browser := range []*cluster.Browser{v.browser(), v.oldBrowser()} {
		whole := v.get(browser, shopURL+file, http.StatusOK)
		if !whole.Uncompressed || whole.Text != want {
			v.t.Fatalf("the file has %d bytes of %d, and came compressed: %t", len(whole.Text), len(want), whole.Uncompressed)
		}
		v.get(browser.With("If-None-Match", whole.Header.Get("Etag")), shopURL+file, http.StatusNotModified)
		part := v.get(browser.With("Accept-Encoding", "gzip").With("Range", "bytes=1000-8999"), shopURL+file, http.StatusPartialContent)
		if part.Text != want[1000:9000] {
			v.t.Fatalf("the range has %d bytes, and the headers %v", len(part.Text), part.Header)
		}
	}
}

var csrfField = regexp.MustCompile(`name="csrfmiddlewaretoken" value="(\w+)"`)

// withOrderForm fetches the form, and returns what submits it.
func (v visitor) withOrderForm(browser *cluster.Browser) (submit func() error) {
	v.t.Helper()
	form := v.get(browser, shopURL+"order", http.StatusOK)
	token, cookies := csrfField.FindStringSubmatch(form.Text), form.Cookies()
	if token == nil || len(cookies) != 1 || !cookies[0].Secure {
		v.t.Fatalf("the form is %q, with the cookies %v", form.Text, cookies)
	}
	browser = browser.With("Cookie", cookies[0].Name+"="+cookies[0].Value).With("Referer", shopURL+"order").
		With("Content-Type", "application/x-www-form-urlencoded")
	return func() error {
		return browser.Expect(http.MethodPost, shopURL+"order", "item=rope&csrfmiddlewaretoken="+token[1], http.StatusOK, "ordered rope")
	}
}

// orders relies on Django's CSRF check, which compares the Referer with the scheme and the host that it is told of.
func (v visitor) orders() {
	v.t.Helper()
	must(v.t, v.withOrderForm(v.browser())())
	if err := v.withOrderForm(v.browser().With("Referer", "http://shop.example.com/"))(); err == nil || !strings.Contains(err.Error(), "403") {
		v.t.Fatalf("Django takes a form from a plain page, as if it were not behind TLS: %v", err)
	}
}

func (v visitor) chats() {
	v.t.Helper()
	socket, _ := v.webSocket("shop.example.com", "/chat")
	defer socket.Close()
	for _, text := range []string{"hello", strings.Repeat("long ", 20_000)} {
		var reply string
		must(v.t, websocket.Message.Send(socket, text))
		must(v.t, websocket.Message.Receive(socket, &reply))
		if reply != v.address+" said "+text {
			v.t.Fatalf("the chat replies %.60q to %.60q", reply, text)
		}
	}
}

func (v visitor) logsIn() {
	v.t.Helper()
	browser := v.browser()
	for _, path := range []string{"admin/login/", "%61dmin/login/", "admin%2Flogin/"} {
		v.c.Says(v.get(browser, shopURL+path, http.StatusUnauthorized).Header.Get("Www-Authenticate"), "Basic")
	}
	v.get(browser.With("Authorization", basicAuth("staff", "wrong")), loginURL, http.StatusUnauthorized)
	v.c.Says(v.get(browser.With("Authorization", basicAuth("staff", "sesame")), loginURL, http.StatusOK).Text, "Django administration")
}

// claiming returns a browser that has the staff's password, and says in every usual way that it has another address.
func (v visitor) claiming(address string) *cluster.Browser {
	return v.browser().With("Authorization", basicAuth("staff", "sesame")).With("X-Forwarded-For", address).
		With("X_Forwarded_For", address).With("X-Real-Ip", address).With("Forwarded", "for="+address)
}

func (v visitor) cannotPassFor(address string) {
	v.t.Helper()
	browser := v.claiming(address)
	v.c.Says(v.get(browser, shopURL, http.StatusOK).Text, "client="+v.address+" ")
	v.get(browser, loginURL, http.StatusForbidden)
	v.get(browser.With("X-Forwarded-Proto", "https"), "http://shop.example.com/", http.StatusPermanentRedirect)
}

func (v visitor) cannotSendAProxyHeader(address string) {
	v.t.Helper()
	conn, err := v.dial(v.t.Context(), "tcp", ":80")
	must(v.t, err)
	defer conn.Close()
	_, err = fmt.Fprintf(conn, "PROXY TCP4 %s 10.77.0.1 1234 80\r\nGET / HTTP/1.0\r\nHost: shop.example.com\r\n\r\n", address)
	must(v.t, err)
	// A refusal may also reset the connection.
	if answer, _ := io.ReadAll(conn); len(answer) > 0 && !strings.HasPrefix(string(answer), "HTTP/1.1 400 ") {
		v.t.Fatalf("a client's own PROXY header is answered with %q", answer)
	}
}

// isLogged asks for a path that no one else does, and looks for it in the access log.
func (v visitor) isLogged(path string) {
	v.t.Helper()
	v.get(v.claiming("203.0.113.9"), "https://shop.example.com"+path+"?token=private", http.StatusNotFound)
	v.c.Eventually("the access log to have "+path, func() error {
		log := v.c.Run("logs", "--access", "-p", "shop").Stdout
		for line := range strings.Lines(log) {
			if strings.Contains(line, path) {
				v.c.Says(line, v.address, "shop.example.com", "404", "web-")
				if strings.Contains(log, "private") || strings.Contains(log, "203.0.113.9") {
					v.t.Fatalf("the log has a query's value or a forged address:\n%s", log)
				}
				return nil
			}
		}
		return fmt.Errorf("so far it is:\n%s", log)
	})
}

func (v visitor) callsRPCs() {
	v.t.Helper()
	rpc := v.rpc("x-forwarded-for", "203.0.113.9")
	for _, call := range rpc.calls() {
		must(v.t, call())
	}
	_, err := rpc.UnaryCall(rpc.ctx, &pb.SimpleRequest{ResponseStatus: &pb.EchoStatus{Code: int32(codes.NotFound), Message: "no rope"}})
	if got := status.Convert(err); got.Code() != codes.NotFound || got.Message() != "no rope" {
		v.t.Fatalf("the service's error arrives as %v", err)
	}
}
