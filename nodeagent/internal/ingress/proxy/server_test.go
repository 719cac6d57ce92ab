package proxy

import (
	"bufio"
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// brief is a timeout that a test waits for.
const brief = 300 * time.Millisecond

func TestBadRequestsAreRefused(t *testing.T) {
	f := startFront(t, false, clientTimeouts)
	f.route(nil, f.app(tellClient))
	c := f.dial(strangerIP, f.plain)
	f.want(c.get("", "/"), "400 400 Bad Request")
	f.want(c.get("plain.test", `http://plain.test"/`), "400 400 Bad Request")
	f.want(c.send(strings.Repeat("M", 33), " / HTTP/1.1\r\nHost: plain.test\r\n\r\n").answer(), "405 405 Method Not Allowed")
	f.want(c.get("plain.test", "/", "A: "+strings.Repeat("a", 63<<10)), "200 127.0.0.3 http")
	f.want(c.get("plain.test", "/", "A: "+strings.Repeat("a", 80<<10)), "431 431 Request Header Fields Too Large")
}

func TestASlowHeaderEndsItsConnection(t *testing.T) {
	f := startFront(t, true, timeouts{header: brief, stall: forever, idle: forever})
	var slow []*wire
	for _, start := range []string{"", "PROXY TCP4", proxyLine, proxyLine + "GET / HTTP/1.1\r\n", "PRI * HTTP/2.0\r\n"} {
		slow = append(slow, f.dial(trustedIP, f.plain).send(start), f.dial(trustedIP, f.secure).send(start))
	}
	for _, c := range slow {
		_, err := io.Copy(io.Discard, c)
		if isTimeout(err) {
			t.Error("a connection stayed open")
		}
	}
}

func TestAnIdleConnectionEnds(t *testing.T) {
	f := startFront(t, false, timeouts{header: forever, stall: forever, idle: brief})
	c := f.dial(strangerIP, f.plain)
	f.want(c.get("a", healthPath), "200 ok")
	f.want(c.answer(), "no answer")
}

func TestAStallEndsItsRequest(t *testing.T) {
	f := startFront(t, false, timeouts{header: forever, stall: brief, idle: forever})
	ended := make(chan struct{}, 1)
	f.route(nil, f.app(func(w http.ResponseWriter, r *http.Request) {
		_, err := io.Copy(io.Discard, r.Body)
		for chunk := make([]byte, 64<<10); err == nil; {
			_, err = w.Write(chunk)
		}
		ended <- struct{}{}
	}))
	awaitEnd := func(what string) {
		select {
		case <-ended:
		case <-time.After(giveUpAfter):
			t.Fatalf("%s held its replica", what)
		}
	}
	f.dial(strangerIP, f.plain).send("POST / HTTP/1.1\r\nHost: plain.test\r\nContent-Length: 2\r\n\r\na")
	awaitEnd("a stalled body")
	f.dial(strangerIP, f.plain).send("GET / HTTP/1.1\r\nHost: plain.test\r\n\r\n")
	awaitEnd("an unread response")

	client, _ := f.http2(f.plain)
	client.Timeout = 0
	res, err := client.Get("http://plain.test")
	f.must(err)
	defer res.Body.Close()
	awaitEnd("an unread stream")
}

func TestOnlyAnRPCStreamMayBeSilent(t *testing.T) {
	// The header's timeout must not outlive the header either.
	f := startFront(t, false, timeouts{header: 4 * brief, stall: brief, idle: forever})
	f.route(func(r *tugv1.Route) { r.Protocol = tugv1.RouteProtocol_ROUTE_PROTOCOL_H2C },
		f.app(func(w http.ResponseWriter, r *http.Request) {
			control := http.NewResponseController(w)
			_ = control.EnableFullDuplex()
			for in := bufio.NewScanner(r.Body); control.Flush() == nil && in.Scan(); {
				_, _ = io.WriteString(w, in.Text()+"\n")
			}
		}))
	client, _ := f.http2(f.plain)
	open := func(kind string) (io.Writer, *bufio.Reader) {
		body, out := io.Pipe()
		go func() { _, _ = io.WriteString(out, "first\n") }()
		res, err := client.Post("http://plain.test", kind, body)
		f.must(err)
		t.Cleanup(func() { _, _ = out.Close(), res.Body.Close() })
		return out, bufio.NewReader(res.Body)
	}
	out, in := open("application/grpc+proto")
	// Each upload ends after a stall, so together they outlast both timeouts.
	for range 5 {
		_, upload := open("text/plain")
		if _, err := io.Copy(io.Discard, upload); isTimeout(err) {
			t.Fatal("a silent upload stayed open")
		}
	}
	_, err := io.WriteString(out, "second\n")
	f.must(err)
	for _, want := range []string{"first\n", "second\n"} {
		line, _ := in.ReadString('\n')
		f.want(line, want)
	}
}

func TestARetiringServerEndsEachConnectionAfterItsNextResponse(t *testing.T) {
	f := startFront(t, false, clientTimeouts)
	f.route(nil, f.app(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Upgrade") != "" {
			w.Header().Set("Connection", "Upgrade")
			w.Header().Set("Upgrade", "echo")
			w.WriteHeader(http.StatusSwitchingProtocols)
		}
	}))
	idle := f.dial(strangerIP, f.plain)
	f.want(idle.get("plain.test", "/"), "200 ")
	for url, address := range map[string]string{"http://plain.test": f.plain, "https://secure.test": f.secure} {
		client, dials := f.http2(address)
		get := func() string { return summary(client.Get(url)) + "on " + strconv.Itoa(int(dials.Load())) } //nolint:bodyclose // summary does.
		f.retiring.Store(false)
		f.want(get(), "200 on 1")
		f.retiring.Store(true)
		f.want(get(), "200 on 1")
		f.retiring.Store(false)
		f.await("200 on 2", get)
	}
	f.retiring.Store(true)
	f.want(idle.get("plain.test", "/"), "200 ")
	f.want(idle.answer(), "no answer")

	upgraded := f.dial(strangerIP, f.plain).send("GET / HTTP/1.1\r\nHost: plain.test\r\nConnection: Upgrade\r\nUpgrade: echo\r\n\r\n")
	res, err := http.ReadResponse(upgraded.in, nil)
	f.must(err)
	defer res.Body.Close()
	f.want(res.Status+", "+strings.Join(res.Header["Connection"], ","), "101 Switching Protocols, Upgrade")
}
