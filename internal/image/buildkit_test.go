package image

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/compose-spec/compose-go/v2/types"
	"github.com/docker/docker/api"
)

// http2Splitter hands connections that open with HTTP/2 to a function, and accepts the rest.
type http2Splitter struct {
	net.Listener
	http2 func(net.Conn)
}

type peekedConn struct {
	net.Conn
	content io.Reader
}

func (c peekedConn) Read(p []byte) (int, error) { return c.content.Read(p) }

func (l http2Splitter) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		content := bufio.NewReader(conn)
		if start, _ := content.Peek(3); string(start) != "PRI" {
			return peekedConn{conn, content}, nil
		}
		go l.http2(peekedConn{conn, content})
	}
}

// nativeGRPC puts the machine's BuildKit behind a socket like that of API 1.53, and behind one that passes only HTTP/1.1.
func (m machine) nativeGRPC(t *testing.T) {
	for _, passesHTTP2 := range []bool{true, false} {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		must(t, err)
		proxy := m.proxy().(*httputil.ReverseProxy)
		proxy.ModifyResponse = func(r *http.Response) error {
			r.Header.Set("Api-Version", nativeGRPC)
			return nil
		}
		var deprecated atomic.Int32
		serve(t, http2Splitter{listener, func(conn net.Conn) {
			defer conn.Close()
			if !passesHTTP2 {
				return
			}
			if daemon, err := m.Docker.DialHijack(t.Context(), "/grpc", "h2c", nil); err == nil {
				defer daemon.Close()
				go io.Copy(conn, daemon) //nolint:errcheck // It ends with either side.
				_, _ = io.Copy(daemon, conn)
			}
		}}, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/grpc" || r.URL.Path == "/session" {
				deprecated.Add(1)
			}
			r.URL.Path = strings.TrimPrefix(r.URL.Path, "/v"+api.DefaultVersion)
			proxy.ServeHTTP(w, r)
		}))
		d := open(t, "DOCKER_HOST=tcp://"+listener.Addr().String())
		ref := mustBuild(t, d, shop(t, "file", "sent"), types.BuildConfig{DockerfileInline: "FROM scratch\nCOPY file /"})
		if got := filesOf(t, open(t, m.variable), ref)["file"]; got != "sent" || (deprecated.Load() == 0) != passesHTTP2 {
			t.Errorf("with HTTP/2 %v, the image has %q after %d deprecated calls", passesHTTP2, got, deprecated.Load())
		}
	}
}
