package proxy

import (
	"crypto/rand"
	"io"
	"net"
	"strings"
	"testing"
)

func TestATunnelCarriesMessagesOfAnySizeAndAHalfClose(t *testing.T) {
	f := startFront(t, false, clientTimeouts)
	app := f.app(echoTunnel)
	for _, options := range []string{``, `protocol: ROUTE_PROTOCOL_H2C compress: true http: {read_timeout: {seconds: 60}}`} {
		f.serveRoutes(f.plan(options, app))
		tunnel, _ := f.openTunnel("/")
		for _, size := range []int{1, 1 << 10, 1, 1 << 20, 1<<10 + 1} {
			message := make([]byte, size)
			_, _ = rand.Read(message)
			f.wantEcho(tunnel, message)
		}
		f.must(tunnel.send("last").Conn.(*net.TCPConn).CloseWrite())
		rest, err := io.ReadAll(tunnel.in)
		f.must(err)
		f.want(string(rest), "last")
	}
}

func TestAStoppingIngressSaysGoodbyeOnAWebSocket(t *testing.T) {
	f := startFront(t, false, clientTimeouts)
	f.serveRoutes(f.plan(``, f.app(echoTunnel)))
	c := f.dial(strangerIP, f.plain).send("GET / HTTP/1.1\r\nHost: plain.test\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\nearly")
	f.want(c.answer(), "101 ")
	early, err := c.in.Peek(len("early"))
	f.must(err)
	f.want(string(early), "early")
	f.Stop()
	rest, _ := io.ReadAll(c.in)
	if !strings.HasPrefix(string(rest), "early\x88\x02\x03\xe9") {
		t.Errorf("got %q", rest)
	}
}

func TestAReplicaCannotSwitchToAProtocolUnasked(t *testing.T) {
	f := startFront(t, false, clientTimeouts)
	f.serveRoutes(f.plan(``, f.app(echoTunnel)))
	f.want(f.ask("/"), "502 502 Bad Gateway")
	f.want(f.ask("/", "Connection: Upgrade", "Upgrade: other"), "502 502 Bad Gateway")
}
