package proxy

import (
	"crypto/rand"
	"errors"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestATunnelCarriesMessagesOfAnySizeAndAHalfClose(t *testing.T) {
	f := startFront(t, false, clientTimeouts)
	app := f.app(echoTunnel)
	for _, options := range []string{``, `protocol: ROUTE_PROTOCOL_H2C compress: true http: {read_timeout: {seconds: 60}}`} {
		f.serveRoutes(f.plan(options, app))
		tunnel, _ := f.openTunnel("/")
		for _, size := range []int{1, idleBufferSize, 1, 1 << 20, idleBufferSize + 1} {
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

// sizes notes the size of each write.
type sizes []int

func (s *sizes) Write(p []byte) (int, error) {
	*s = append(*s, len(p))
	return len(p), nil
}

func TestATunnelHasALargeBufferOnlyWhileItIsBusy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		go func() {
			defer far.Close()
			for _, pause := range []time.Duration{0, 0, time.Hour} {
				time.Sleep(pause)
				_, _ = far.Write(make([]byte, 5*idleBufferSize))
			}
		}()
		var got sizes
		err := (&tunnelEnd{ReadWriteCloser: near, conn: near}).copyTo(&got)
		if want := (sizes{1 << 10, 4 << 10, 5 << 10, 1 << 10, 4 << 10}); !errors.Is(err, io.EOF) || !slices.Equal(got, want) {
			t.Errorf("got writes of %v and %v, want %v", got, err, want)
		}
	})
}

// A halfPipe takes a half-close, and does nothing about it.
type halfPipe struct{ net.Conn }

func (halfPipe) CloseWrite() error { return nil }

func TestAClientCannotHoldATunnelThatItsReplicaHasEnded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, fromClient := net.Pipe()
		replica, fromReplica := net.Pipe()
		defer client.Close()
		_ = replica.Close()
		ended := make(chan struct{})
		go func() {
			defer close(ended)
			new(tunnels).run(&tunnel{
				client: tunnelEnd{halfPipe{fromClient}, fromClient}, replica: tunnelEnd{halfPipe{fromReplica}, fromReplica},
			})
		}()
		select {
		case <-ended:
		case <-time.After(time.Hour):
			t.Error("the tunnel is still open")
		}
	})
}
