package cluster

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// StartWithIngress returns a cluster of n nodes, of which the first few run the ingress.
func StartWithIngress(t testing.TB, n, ingresses int) *Cluster {
	t.Helper()
	c := New(t, n)
	for _, node := range c.Nodes[:ingresses] {
		node.Flags = []string{"--ingress"}
	}
	c.StartController()
	c.Join(c.Nodes...)
	return c
}

// IngressPid returns the id of the node's ingress process.
func (n *Node) IngressPid(t testing.TB) int {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(n.AgentDir, "ingress", "pid"))
	must(t, err)
	pid, err := strconv.Atoi(strings.TrimSpace(string(text)))
	must(t, err)
	return pid
}

// A Dial connects to the port of an address on one host, whatever name the address has.
type Dial = func(ctx context.Context, network, address string) (net.Conn, error)

// DialVia connects from the last host to an ingress node.
func (c *Cluster) DialVia(ingress *Node) Dial { return c.Nodes[len(c.Nodes)-1].DialTo(ingress) }

// DialTo connects from the host to another.
func (n *Node) DialTo(server *Node) Dial {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		_, port, err := net.SplitHostPort(address)
		if err != nil {
			return nil, err
		}
		return n.DialContext(ctx, network, net.JoinHostPort(server.Address.String(), port))
	}
}

// Browser is an HTTP client for which every name leads to one ingress node. It
// keeps connections alive, and follows no redirect.
type Browser struct {
	ctx       context.Context
	transport *http.Transport
	header    http.Header
}

// Browser returns a client of an ingress node. config may be nil.
func (c *Cluster) Browser(ingress *Node, config *tls.Config) *Browser {
	return c.BrowserVia(c.DialVia(ingress), config)
}

// BrowserVia is Browser with any way to connect. It offers HTTP/2, unless config names its own protocols.
func (c *Cluster) BrowserVia(dial Dial, config *tls.Config) *Browser {
	transport := &http.Transport{
		DialContext:           dial,
		TLSClientConfig:       config.Clone(),
		ForceAttemptHTTP2:     config == nil || config.NextProtos == nil,
		ResponseHeaderTimeout: Patience,
	}
	c.t.Cleanup(transport.CloseIdleConnections)
	return &Browser{ctx: c.t.Context(), transport: transport}
}

// BrowserFrom is Browser for plain HTTP from any host. It gives up on a silent ingress after timeout.
func (c *Cluster) BrowserFrom(from, ingress *Node, timeout time.Duration) *Browser {
	dial := func(ctx context.Context, network, _ string) (net.Conn, error) {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		return from.DialContext(ctx, network, net.JoinHostPort(ingress.Address.String(), "80"))
	}
	transport := &http.Transport{DialContext: dial, ResponseHeaderTimeout: timeout}
	c.t.Cleanup(transport.CloseIdleConnections)
	return &Browser{ctx: c.t.Context(), transport: transport}
}

// With returns a browser with the same connections that also sends a header, spelled as it is here.
func (b *Browser) With(name, value string) *Browser {
	header := http.Header{name: {value}}
	maps.Copy(header, b.header)
	return &Browser{ctx: b.ctx, transport: b.transport, header: header}
}

// Close ends the connections that the browser keeps alive.
func (b *Browser) Close() { b.transport.CloseIdleConnections() }

// Answer is a response, read to its end.
type Answer struct {
	*http.Response
	Text string
}

// Do makes one attempt at a request.
func (b *Browser) Do(method, url, body string) (Answer, error) {
	// net/http never repeats a request whose body it cannot rewind, so even a GET gets one.
	request, err := http.NewRequestWithContext(b.ctx, method, url, io.NopCloser(strings.NewReader(body)))
	if err != nil {
		return Answer{}, err
	}
	request.ContentLength = int64(len(body))
	maps.Copy(request.Header, b.header)
	response, err := b.transport.RoundTrip(request)
	if err != nil {
		return Answer{}, err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	return Answer{Response: response, Text: string(text)}, err
}

// Expect is nil if a request gets this status, and an answer with this text in it.
func (b *Browser) Expect(method, url, body string, status int, text string) error {
	answer, err := b.Do(method, url, body)
	if err == nil && (answer.StatusCode != status || !strings.Contains(answer.Text, text)) {
		return fmt.Errorf("%s %s: got %s %q, want %d and %q", method, url, answer.Status, answer.Text, status, text)
	}
	return err
}

const (
	// loadPause leaves the machine's cores to the cluster.
	loadPause = 20 * time.Millisecond
	// loadLimit ends a load that its test has not stopped.
	loadLimit = 10 * time.Minute
)

// Load keeps GETs, POSTs and slow requests going to a URL through each of these
// ingress nodes. The returned function stops it, and fails the test if a request was lost.
func (c *Cluster) Load(url string, ingresses ...*Node) (stop func()) {
	var requests []func() error
	for _, ingress := range ingresses {
		requests = append(requests, c.Browser(ingress, nil).AppRequests(url)...)
	}
	return c.Repeat(requests...)
}

// AppRequests returns a GET, a POST and a slow request to a URL of test/app.
func (b *Browser) AppRequests(url string) (requests []func() error) {
	for _, kind := range []struct{ method, query, body string }{
		{http.MethodGet, "", ""},
		{http.MethodPost, "", strings.Repeat("x", 4096)},
		{http.MethodPost, "?sleep=700ms", "slow"},
	} {
		// With connections of its own, each kind keeps using the one that it has.
		own := &Browser{ctx: b.ctx, transport: b.transport.Clone(), header: b.header}
		context.AfterFunc(b.ctx, own.Close)
		want := fmt.Sprintf(`"body_length":%d`, len(kind.body))
		requests = append(requests, func() error { return own.Expect(kind.method, url+kind.query, kind.body, http.StatusOK, want) })
	}
	return requests
}

// Repeat makes each request again and again, all at once. The returned function stops that, and fails the test if
// any request failed.
func (c *Cluster) Repeat(requests ...func() error) (stop func()) {
	ctx, cancel := context.WithTimeout(c.t.Context(), loadLimit)
	var clients sync.WaitGroup
	var sent, lost atomic.Int64
	var first atomic.Pointer[error]
	for _, request := range requests {
		clients.Go(func() {
			for ; ctx.Err() == nil; time.Sleep(loadPause) {
				sent.Add(1)
				if err := request(); err != nil {
					lost.Add(1)
					first.CompareAndSwap(nil, &err)
				}
			}
		})
	}
	c.t.Cleanup(clients.Wait)
	return func() {
		c.t.Helper()
		cancel()
		clients.Wait()
		if err := first.Load(); err != nil {
			c.t.Fatalf("%d of %d requests were lost; the first: %v", lost.Load(), sent.Load(), *err)
		}
		c.t.Logf("0 of %d requests were lost", sent.Load())
	}
}
