package e2e

import (
	"bufio"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/tugctl/tug/test/internal/cluster"
	"github.com/tugctl/tug/test/internal/images"
)

// withOptions gives the same options to a route of the test app and to that of a gRPC service.
const withOptions = `
x-tls: &tls {tls: custom, cert: cert, key: key}
x-options: &options {%s}
services:
  web:
    image: app:1
    x-tug:
      replicas: 2
      ingress:
        - {<<: [*tls, *options], host: site.example.com, path: /v1, port: 80, %s}
        - {<<: [*tls, *options], host: site.example.com, port: 80, %s}
  rpc:
    image: grpc:1
    environment: {VERSION: v1}
    x-tug:
      replicas: 2
      ingress: {<<: [*tls, *options], host: rpc.example.com, port: 50051, protocol: h2c}
secrets:
  cert: {file: cert.pem}
  key: {file: key.pem}
  few: {file: few.htpasswd}
  more: {file: more.htpasswd}
`

const optionsURL = "https://site.example.com/v1/page"

// An optionStep is a deploy, and how a request shows that it has taken effect.
type optionStep struct {
	// all has the options of every route. Those of prefix and root are for one route of the test app.
	all, prefix, root string
	check             func() error
}

func TestChangingEachOptionUnderLoadLosesNothing(t *testing.T) {
	t.Parallel()
	c := cluster.New(t, 2)
	server, client := c.Nodes[0], c.Nodes[1]
	images.GRPC(t).Load(t, "grpc:1", server.Host)
	server.Flags = []string{"--ingress"}
	c.StartController()
	c.Join(server)
	roots := c.WriteCertificate("site", "*.example.com").Roots
	c.Write("site", "few.htpasswd", htpasswd(t, "-m", "staff", "sesame"))
	c.Write("site", "more.htpasswd", htpasswd(t, "-B", "staff", "sesame")+htpasswd(t, "-s", "guest", "please"))
	c.Deploy("site", fmt.Sprintf(withOptions, "", "", ""))
	runs := c.Runs("site")

	// The load comes from an address and with a password that every step lets in.
	staff, password := newVisitor(t, c, roots, client, server), basicAuth("staff", "sesame")
	rpc := staff.rpc("authorization", password)
	streams := append(staff.openAppStreams(), rpc.openStream(t))
	stop := c.Repeat(slices.Concat(streams, rpc.calls(),
		staff.browser().With("Authorization", password).AppRequests(optionsURL),
		staff.oldBrowser().With("Authorization", password).AppRequests(optionsURL))...)
	for _, step := range optionSteps(c, staff, newVisitor(t, c, roots, server, server)) {
		c.Deploy("site", fmt.Sprintf(withOptions, step.all, step.prefix, step.root))
		if err := step.check(); err != nil {
			t.Fatalf("with {%s}, {%s} and {%s}: %v", step.all, step.prefix, step.root, err)
		}
	}
	stop()
	for _, stillOpen := range streams {
		must(t, stillOpen())
	}
	c.Restarted("site", runs)
}

// optionSteps turn each option on, alter it if it has a value, and turn it off.
func optionSteps(c *cluster.Cluster, staff, stranger visitor) []optionStep {
	browser := staff.browser()
	answers := func(b *cluster.Browser, url string, status int, text string) func() error {
		return func() error { return b.Expect(http.MethodGet, url, "", status, text) }
	}
	shows := func(url, want string, aspect func(cluster.Answer) string) func() error {
		return func() error {
			answer, err := browser.Do(http.MethodGet, url, "")
			if err == nil && aspect(answer) != want {
				return fmt.Errorf("got %q, want %q, from %s %v", aspect(answer), want, answer.Status, answer.Header)
			}
			return err
		}
	}
	shape := func(a cluster.Answer) string { return a.Header.Get("X-Shape") }
	location := func(a cluster.Answer) string { return a.Header.Get("Location") }
	compressed := func(a cluster.Answer) string { return fmt.Sprint(a.Uncompressed) }
	cookies := func(a cluster.Answer) string { return fmt.Sprint(len(a.Cookies())) }
	const home = "https://site.example.com/"
	guest := browser.With("Authorization", basicAuth("guest", "please"))
	// The app gives the path back, so its answer is long enough to compress.
	longURL := optionsURL + strings.Repeat("/long", 400)

	return []optionStep{
		{root: "redirect_from: [www.example.com]", check: shows("https://www.example.com/", home, location)},
		{root: "redirect_from: [old.example.com]", check: shows("https://old.example.com/", home, location)},
		{check: answers(browser, "http://old.example.com/", http.StatusNotFound, "")},

		{all: "basic_auth: few", check: answers(guest, optionsURL, http.StatusUnauthorized, "")},
		{all: "basic_auth: more", check: answers(guest, optionsURL, http.StatusOK, "")},
		{check: answers(browser, optionsURL, http.StatusOK, "")},

		{all: "allow: [10.77.0.0/24]", check: answers(stranger.browser(), optionsURL, http.StatusOK, "")},
		{all: "allow: [10.77.0.2]", check: answers(stranger.browser(), optionsURL, http.StatusForbidden, "")},
		{check: answers(stranger.browser(), optionsURL, http.StatusOK, "")},

		{all: "headers: {request: {X-Shape: round}, response: {X-Shape: round}}", check: shows(optionsURL, "round", shape)},
		{all: "headers: {response: {X-Shape: square}}", check: shows(optionsURL, "square", shape)},
		{check: shows(optionsURL, "", shape)},

		{all: "compress: true", check: shows(longURL, "true", compressed)},
		{check: shows(longURL, "false", compressed)},

		{prefix: "strip_path: true", check: answers(browser, optionsURL, http.StatusOK, `"path":"/page"`)},
		{check: answers(browser, optionsURL, http.StatusOK, `"path":"/v1/page"`)},

		{all: "sticky: true", check: shows(optionsURL, "1", cookies)},
		{check: shows(optionsURL, "0", cookies)},

		{prefix: "protocol: h2c", root: "protocol: h2c", check: answers(browser, optionsURL, http.StatusOK, `"proto":"HTTP/2.0"`)},
		{check: answers(browser, optionsURL, http.StatusOK, `"proto":"HTTP/1.1"`)},

		{all: "access_log: false", check: answers(browser, optionsURL+"/unlogged", http.StatusOK, "")},
		{check: func() error {
			if err := answers(browser, optionsURL+"/logged", http.StatusOK, "")(); err != nil {
				return err
			}
			log := func() string { return c.Run("logs", "--access", "-p", "site").Stdout }
			if c.AwaitText(log, "/logged"); strings.Contains(log(), "/unlogged") {
				return errors.New("the access log has a request that was made while it was off")
			}
			return nil
		}},
	}
}

// openAppStreams opens a WebSocket and a long response of the test app. Each function uses one of them a little more.
func (v visitor) openAppStreams() []func() error {
	v.t.Helper()
	// The app echoes bytes, not frames.
	_, socket := v.webSocket("site.example.com", "/echo")
	transport := &http.Transport{DialContext: v.dial, TLSClientConfig: &tls.Config{RootCAs: v.roots}}
	response, err := (&http.Client{Transport: transport}).Get("https://site.example.com/stream?n=100000") //nolint:bodyclose // The cleanup does.
	must(v.t, err)
	v.t.Cleanup(func() { _ = response.Body.Close() })
	lines, count := bufio.NewReader(response.Body), 0
	return []func() error{
		func() error {
			back := make([]byte, len("ping"))
			_, _ = io.WriteString(socket, "ping")
			if _, err := io.ReadFull(socket, back); string(back) != "ping" {
				return fmt.Errorf("the WebSocket gave %q: %w", back, err)
			}
			return nil
		},
		func() error {
			count++
			if line, err := lines.ReadString('\n'); line != fmt.Sprintln("line", count) {
				return fmt.Errorf("line %d of the long response is %q: %w", count, line, err)
			}
			return nil
		},
	}
}

// openStream opens a bidirectional stream, and returns what uses it once more.
func (r rpcClient) openStream(t *testing.T) func() error {
	t.Helper()
	stream, err := r.FullDuplexCall(r.ctx)
	must(t, err)
	must(t, echoPayload(stream))
	return func() error { return echoPayload(stream) }
}
