package proxy

import (
	"crypto/rand"
	"io"
	"net"
	"slices"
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
		_, err := io.Copy(&got, &tunnelEnd{Conn: near, stream: near})
		if want := (sizes{1 << 10, 4 << 10, 5 << 10, 1 << 10, 4 << 10}); err != nil || !slices.Equal(got, want) {
			t.Errorf("got writes of %v and %v, want %v", got, err, want)
		}
	})
}
