package ingress

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/nodeagent/internal/ingress/access"
)

// accessLog follows the log of the project "app" until it has n entries, and returns them sorted.
func (r *rig) accessLog(n int) (lines []string) {
	ctx, cancel := context.WithTimeout(r.t.Context(), limit)
	defer cancel()
	reader := access.Reader{Dir: r.config.Dir, IsTooOld: func() bool { return false }}
	order := &tugv1.AccessLogOrder{Project: "app", Options: &tugv1.LogsOptions{Follow: true}}
	_ = reader.Send(ctx, order, func(part *tugv1.SendAccessLogRequest) error {
		for _, e := range part.GetEntries() {
			line := fmt.Sprintf("%s%s %d %s", e.GetHost(), e.GetPath(), e.GetStatus(), e.GetReplica())
			if e.GrpcStatus != nil {
				line += fmt.Sprint(" grpc=", e.GetGrpcStatus())
			}
			if e.GetAborted() {
				line += " aborted"
			}
			lines = append(lines, strings.TrimSpace(line))
		}
		if len(lines) >= n {
			cancel()
		}
		return nil
	})
	slices.Sort(lines)
	return lines
}

func TestEveryKindOfAnswerIsLoggedWithTheAgentStopped(t *testing.T) {
	r := start(t)
	arrived := make(chan struct{})
	app := r.replica("a", func(w http.ResponseWriter, req *http.Request) {
		switch req.URL.Path {
		case "/app/left":
			close(arrived)
			<-req.Context().Done()
		case "/app/cut":
			_, _ = io.WriteString(w, "half")
			_ = http.NewResponseController(w).Flush()
			panic(http.ErrAbortHandler)
		case "/app/socket":
			conn, _, _ := http.NewResponseController(w).Hijack()
			_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
			_ = conn.Close()
		case "/grpc":
			w.Header().Set("Content-Type", "application/grpc")
			_, _ = io.WriteString(w, "message")
			w.Header().Set(http.TrailerPrefix+"Grpc-Status", "13")
		}
	}, func(s *httptest.Server) {
		s.Config.Protocols = &http.Protocols{}
		s.Config.Protocols.SetHTTP1(true)
		s.Config.Protocols.SetUnencryptedHTTP2(true)
	})
	dead := r.refusing("b")
	app.Replica, dead.Replica = "web-1", "web-2"
	quiet, private, stripped := route("a.test/quiet", app), route("a.test/private", app), route("a.test/stripped", app)
	quiet.Route.NoAccessLog, private.Route.Allow, stripped.Route.StripPath = true, []string{"192.0.2.0/24"}, true
	grpc, www := route("a.test/grpc", app), route("www.a.test")
	grpc.Route.Protocol, www.RedirectTo = tugv1.RouteProtocol_ROUTE_PROTOCOL_H2C, "a.test"
	r.serve(route("a.test/app", app), route("a.test/dead", dead), route("a.test/empty"), quiet, private, stripped, grpc, www)
	r.leave()

	r.get("http://a.test/quiet")
	r.get("http://unknown.test/")
	for _, path := range []string{"app?token=secret", "app/cut", "dead", "empty", "private", "stripped/x", "grpc", "other"} {
		r.post("http://A.test:80/"+path, "")
	}
	r.get("http://www.a.test/")
	open := func(request string) net.Conn {
		conn, err := net.Dial("tcp", r.config.HTTP.String())
		must(t, err)
		_, err = io.WriteString(conn, request+"\r\nHost: a.test\r\n\r\n")
		must(t, err)
		return conn
	}
	leaving := open("GET /app/left HTTP/1.1")
	receive(t, arrived)
	must(t, leaving.Close())
	socket := open("GET /app/socket HTTP/1.1\r\nConnection: Upgrade\r\nUpgrade: websocket")
	switched, err := http.ReadResponse(bufio.NewReader(socket), nil)
	must(t, err)
	must(t, switched.Body.Close())
	must(t, socket.Close())

	want(t, strings.Join(r.accessLog(11), "\n"), `a.test/app/cut 200 web-1 aborted
a.test/app/left 499 web-1
a.test/app/socket 101 web-1
a.test/app?token= 200 web-1
a.test/dead 502 web-2
a.test/empty 503
a.test/grpc 200 web-1 grpc=13
a.test/other 404
a.test/private 403
a.test/stripped/x 200 web-1
www.a.test/ 308`)
}

func TestBothProcessesOfAnUpgradeWriteToOneLog(t *testing.T) {
	r := start(t)
	r.serve(route("a.test", r.echo("a")), route("ws.test", r.socketReplica("ws")))
	_, socket := r.socket("ws.test")
	r.get("http://a.test/before")
	r.client.CloseIdleConnections()
	followed := later(func() string { return strings.Join(r.accessLog(3), "\n") })

	r.changeFlags()
	r.awaitTakeover()
	r.get("http://a.test/during")
	must(t, socket.Close())
	want(t, receive(t, followed), "a.test/before 200\na.test/during 200\nws.test/ 101")
}
