package ingress

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/net/websocket"
	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/types/known/durationpb"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// A gate holds requests inside a replica.
type gate struct{ reached, open chan struct{} }

func newGate() gate { return gate{make(chan struct{}, 8), make(chan struct{})} }

func (g gate) pass(req *http.Request) {
	g.reached <- struct{}{}
	select {
	case <-g.open:
	case <-req.Context().Done():
	}
}

func (r *rig) gated(id string, g gate) *tugv1.Upstream {
	return r.replica(id, func(w http.ResponseWriter, req *http.Request) {
		g.pass(req)
		_, _ = io.Copy(io.Discard, req.Body)
		fmt.Fprint(w, id)
	})
}

func (r *rig) socketReplica(id string) *tugv1.Upstream {
	return r.replica(id, websocket.Handler(func(ws *websocket.Conn) { _, _ = io.Copy(ws, ws) }).ServeHTTP)
}

// socket opens a WebSocket to a socketReplica. check fails the test if it was cut.
func (r *rig) socket(host string) (check func(), ws *websocket.Conn) {
	conn, err := net.Dial("tcp", r.config.HTTP.String())
	must(r.t, err)
	must(r.t, conn.SetDeadline(time.Now().Add(limit)))
	r.t.Cleanup(func() { _ = conn.Close() })
	config, err := websocket.NewConfig("ws://"+host, "http://"+host)
	must(r.t, err)
	ws, err = websocket.NewClient(config, conn)
	must(r.t, err)
	return func() {
		r.t.Helper()
		var echoed string
		must(r.t, websocket.Message.Send(ws, "ping"))
		must(r.t, websocket.Message.Receive(ws, &echoed))
		want(r.t, echoed, "ping")
	}, ws
}

// silence makes the kernel discard all that reaches a socket, as if its node were cut off.
func silence(t *testing.T, socket syscall.Conn) {
	raw, err := socket.SyscallConn()
	must(t, err)
	must(t, raw.Control(func(fd uintptr) {
		err = unix.SetsockoptSockFprog(int(fd), unix.SOL_SOCKET, unix.SO_ATTACH_FILTER,
			&unix.SockFprog{Len: 1, Filter: &unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K}})
	}))
	must(t, err)
}

func TestOpenRequestsDrain(t *testing.T) {
	r := start(t)
	g := newGate()
	streamer := r.replica("stream", func(w http.ResponseWriter, req *http.Request) {
		w.Header().Set("Content-Length", "2")
		fmt.Fprint(w, "1")
		w.(http.Flusher).Flush()
		g.pass(req)
		fmt.Fprint(w, "2")
	})
	kept, generous := r.gated("kept", g), &tugv1.HttpOptions{ReadTimeout: durationpb.New(time.Hour)}
	r.serve(route("slow.test", r.gated("slow", g)), route("upload.test", r.gated("upload", g)), route("stream.test", streamer),
		with(generous, route("ws.test", r.socketReplica("ws"))), route("idle.test", r.echo("idle")), route("kept.test", kept))

	want(t, r.get("http://idle.test"), "200 idle")
	body, bodyWriter := io.Pipe()
	upload := later(func() string { return r.do("POST", "http://upload.test", body) })
	fmt.Fprint(bodyWriter, "part")
	slow := later(func() string { return r.get("http://slow.test") })
	moved := later(func() string { return r.get("http://kept.test") })
	stream, err := r.client.Get("http://stream.test")
	must(t, err)
	defer stream.Body.Close()
	_, err = io.ReadFull(stream.Body, make([]byte, 1))
	must(t, err)
	check, ws := r.socket("ws.test")
	for range 4 {
		receive(t, g.reached)
	}

	want(t, fmt.Sprint(r.serve(route("renamed.test", kept)).Busy), "[slow stream upload ws]")
	check()
	close(g.open)
	want(t, receive(t, slow), "200 slow")
	want(t, receive(t, moved), "200 kept")
	rest, err := io.ReadAll(stream.Body)
	must(t, err)
	want(t, string(rest), "2")
	r.await("two to drain", func() bool { return fmt.Sprint(r.Status("app").Busy) == "[upload ws]" })
	must(t, bodyWriter.Close())
	want(t, receive(t, upload), "200 upload")
	must(t, ws.Close())
	r.awaitDrained()
}

func TestIdleConnectionsEndWithTheirUpstream(t *testing.T) {
	r := start(t)
	var opened atomic.Int32
	closed := make(chan struct{}, 8)
	old := r.echo("a", func(s *httptest.Server) {
		s.Config.ConnState = func(_ net.Conn, state http.ConnState) {
			switch state {
			case http.StateNew:
				opened.Add(1)
			case http.StateClosed:
				closed <- struct{}{}
			}
		}
	})
	for range 3 {
		r.serve(route("a.test", old))
		want(t, r.get("http://a.test"), "200 a")
		want(t, opened.Load(), 1)
	}
	r.serve(route("a.test", &tugv1.Upstream{Id: "heir", Address: old.Address}))
	select {
	case <-closed:
	case <-time.After(limit / 2): // Less than the pool's own idle timeout.
		t.Error("the connection stayed open")
	}
}

func TestDroppingASilentUpstreamMovesItsDials(t *testing.T) {
	r := start(t)
	var plainTCP net.ListenConfig
	plainTCP.SetMultipathTCP(false) // A multipath listener takes no filter.
	listener, err := plainTCP.Listen(t.Context(), "tcp", "127.0.0.1:0")
	must(t, err)
	defer listener.Close()
	silence(t, listener.(*net.TCPListener))
	lost := &tugv1.Upstream{Id: "lost", Address: listener.Addr().String()}
	stays := &tugv1.Upstream{Id: "stays", Address: lost.Address}
	// With retries off, only the drop can move the request.
	r.serve(with(&tugv1.HttpOptions{NextCases: []string{"off"}}, route("a.test", lost)), route("timeout.test", stays))
	answer := later(func() string { return r.post("http://a.test", "body") })
	proc, err := procfs.NewDefaultFS()
	must(t, err)
	for dialling := false; !dialling && len(answer) == 0; {
		sockets, err := proc.NetTCP() //nolint:staticcheck // Netlink is faster, but needs a kernel module.
		must(t, err)
		for _, s := range sockets {
			dialling = dialling || s.St == unix.BPF_TCP_SYN_SENT && s.RemPort == uint64(netip.MustParseAddrPort(lost.Address).Port())
		}
	}
	r.serve(route("a.test", r.echo("new")), route("timeout.test", stays))
	want(t, receive(t, answer), "200 new body")
	want(t, r.get("http://timeout.test"), timedOut)
}

func TestDroppingTellsSilentFromSlow(t *testing.T) {
	r := start(t)
	g, conns := newGate(), make(chan *net.TCPConn, 1)
	lost := r.replica("lost", func(w http.ResponseWriter, req *http.Request) {
		g.reached <- struct{}{}
		hang(w, req)
	}, func(s *httptest.Server) {
		s.Config.ConnContext = func(ctx context.Context, c net.Conn) context.Context {
			conns <- c.(*net.TCPConn)
			return ctx
		}
	})
	r.serve(route("slow.test", r.gated("slow", g)), route("lost.test", lost))
	slow := later(func() string { return r.get("http://slow.test") })
	receive(t, g.reached)
	moved := later(func() string { return r.get("http://lost.test") })
	receive(t, g.reached)
	silence(t, receive(t, conns))

	heir := r.echo("new")
	r.serve(route("slow.test", heir), route("lost.test", heir))
	want(t, receive(t, moved), "200 new")
	close(g.open)
	want(t, receive(t, slow), "200 slow")
	r.awaitDrained()
}

// The lost node may have had the leading controller, or the only one.
func TestGetsLeaveASilentReplicaThatIsStillRouted(t *testing.T) {
	r := start(t)
	const pooled = 6
	filling, slowly, conns := newGate(), newGate(), make(chan *net.TCPConn, 2*pooled)
	lost := r.replica("lost", func(w http.ResponseWriter, _ *http.Request) {
		filling.reached <- struct{}{}
		<-filling.open
		fmt.Fprint(w, "old")
	}, func(s *httptest.Server) {
		s.Config.ConnContext = func(ctx context.Context, c net.Conn) context.Context {
			conns <- c.(*net.TCPConn)
			return ctx
		}
	})
	off := &tugv1.HttpOptions{NextCases: []string{"off"}}
	slowRoute := route("slow.test", r.gated("slow", slowly), r.gated("slow too", slowly))
	r.serve(with(off, route("a.test", lost)), slowRoute)
	slow := later(func() string { return r.get("http://slow.test") })
	receive(t, slowly.reached)
	var answers []<-chan string
	for range pooled {
		answers = append(answers, later(func() string { return r.get("http://a.test") }))
		receive(t, filling.reached)
	}
	close(filling.open)
	for _, answer := range answers {
		want(t, receive(t, answer), "200 old")
		silence(t, receive(t, conns))
	}

	r.serve(with(off, route("a.test", lost, r.echo("other"))), slowRoute)
	for range 2 { // Each replica has one turn.
		want(t, receive(t, later(func() string { return r.get("http://a.test") })), "200 other")
	}
	close(slowly.open)
	if answer := receive(t, slow); !strings.HasPrefix(answer, "200 slow") || len(slowly.reached) > 0 {
		t.Errorf("a slow request got %q, and was repeated %d times", answer, len(slowly.reached))
	}
}

func TestPostsSurviveAReplicaThatClosesIdleConnections(t *testing.T) {
	r := start(t)
	// The worst case of the race: every close is decided as the next request arrives.
	var used sync.Map
	type connKey struct{}
	r.serve(route("a.test", r.replica("a", func(w http.ResponseWriter, req *http.Request) {
		if _, again := used.LoadOrStore(req.Context().Value(connKey{}), true); again {
			crash(w, req)
		}
		fmt.Fprint(w, "a")
	}, func(s *httptest.Server) {
		s.Config.ConnContext = func(ctx context.Context, c net.Conn) context.Context { return context.WithValue(ctx, connKey{}, c) }
	})))
	for range 10 {
		want(t, r.get("http://a.test"), "200 a")
		want(t, r.post("http://a.test", "body"), "200 a")
		want(t, r.post("http://a.test", ""), "200 a")
	}
}

// load runs keep-alive clients that never retry. await waits for more answers.
func (r *rig) load(host string) (await func(answers int), stop func()) {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	answered := make(chan struct{})
	var clients sync.WaitGroup
	for i := range 8 {
		clients.Go(func() {
			conn, err := net.Dial("tcp", r.config.HTTP.String())
			if err != nil {
				r.t.Error(err)
				return
			}
			defer conn.Close()
			for in := bufio.NewReader(conn); ctx.Err() == nil; {
				method, body := "GET", ""
				if i%2 == 0 {
					method, body = "POST", strings.Repeat("x", 1000*i)
				}
				fmt.Fprintf(conn, "%s / HTTP/1.1\r\nHost: %s\r\nContent-Length: %d\r\n\r\n%s", method, host, len(body), body)
				res, err := http.ReadResponse(in, nil)
				if err != nil {
					r.t.Errorf("%s: %v", method, err)
					return
				}
				text, err := io.ReadAll(res.Body)
				_ = res.Body.Close()
				if err != nil || res.StatusCode != http.StatusOK || !strings.HasSuffix(string(text), " "+body) {
					r.t.Errorf("%s: %s, %.40q, %v", method, res.Status, text, err)
					return
				}
				select {
				case answered <- struct{}{}:
				default:
				}
			}
		})
	}
	stop = func() { cancel(); clients.Wait() }
	r.t.Cleanup(stop)
	return func(answers int) {
		for range answers {
			receive(r.t, answered)
		}
	}, stop
}

func TestRollingUnderLoadLosesNothing(t *testing.T) {
	r := start(t)
	var upstreams []*tugv1.Upstream
	var retired []*atomic.Bool
	add := func() {
		id, gone := strconv.Itoa(len(upstreams)), new(atomic.Bool)
		retired = append(retired, gone)
		upstreams = append(upstreams, r.replica(id, func(w http.ResponseWriter, req *http.Request) {
			body, _ := io.ReadAll(req.Body)
			if gone.Load() {
				t.Errorf("replica %s had a request after it had drained", id)
			}
			fmt.Fprintf(w, "%s %s", id, body)
		}))
	}
	add()
	r.serve(route("a.test", upstreams...))
	await, stop := r.load("a.test")
	for i := range 60 {
		await(20)
		add()
		if slices.Contains(r.serve(route("a.test", upstreams[i+1])).Busy, upstreams[i].Id) {
			r.awaitDrained()
		}
		retired[i].Store(true)
	}
	stop()
}

func TestNoGetFailsWhenANodeIsLost(t *testing.T) {
	r := start(t)
	conns := make(chan *net.TCPConn, 10)
	track := func(s *httptest.Server) {
		s.Config.ConnContext = func(ctx context.Context, c net.Conn) context.Context {
			conns <- c.(*net.TCPConn)
			return ctx
		}
	}
	g := newGate()
	lost := r.replica("lost", func(w http.ResponseWriter, req *http.Request) {
		if req.URL.Path == "/hang" {
			g.reached <- struct{}{}
			hang(w, req)
		}
		fmt.Fprint(w, "old")
	}, track)
	// With retries off, only the drop can move a request.
	off := &tugv1.HttpOptions{NextCases: []string{"off"}}
	serve := func(u *tugv1.Upstream) {
		// With an ID of its own, it has connections of its own.
		twin := &tugv1.Upstream{Id: u.Id + "-twin", Address: u.Address}
		r.serve(with(off, route("kept.test", u)), with(off, route("fresh.test", twin)))
	}
	serve(lost)
	want(t, r.get("http://kept.test"), "200 old")
	pooled := receive(t, conns)
	silence(t, pooled)
	fresh := later(func() string { return r.get("http://fresh.test/hang") })
	receive(t, g.reached)
	silence(t, receive(t, conns))
	kept := later(func() string { return r.get("http://kept.test") })
	proc, err := procfs.NewDefaultFS()
	must(t, err)
	for unheard := false; !unheard && len(kept) == 0; time.Sleep(pollEvery) {
		sockets, err := proc.NetTCP() //nolint:staticcheck // Netlink is faster, but needs a kernel module.
		must(t, err)
		for _, s := range sockets {
			unheard = unheard || s.TxQueue > 0 && s.LocalPort == uint64(pooled.RemoteAddr().(*net.TCPAddr).Port)
		}
	}
	time.Sleep(2 * time.Second) // A controller takes longer still to notice. A pass does not depend on it.
	serve(r.echo("other"))
	want(t, receive(t, kept), "200 other")
	want(t, receive(t, fresh), "200 other")

	t.Log("the address passes to a new container, with no plan between: its kernel resets the old connection")
	serve(lost)
	want(t, r.get("http://kept.test"), "200 old")
	stale := receive(t, conns)
	raw, err := stale.SyscallConn()
	must(t, err)
	// A socket in repair mode closes without a word.
	must(t, raw.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_REPAIR, 1) }))
	if err != nil {
		t.Skipf("cannot make a connection vanish: %v", err)
	}
	must(t, stale.Close())
	want(t, r.get("http://kept.test"), "200 old")
}

func TestASharedConnectionToALostNodeIsGivenUp(t *testing.T) {
	r := start(t)
	conns := make(chan *net.TCPConn, 1)
	h2c := func(s *httptest.Server) {
		s.Config.Protocols = new(http.Protocols)
		s.Config.Protocols.SetUnencryptedHTTP2(true)
	}
	lost := r.echo("lost", h2c, func(s *httptest.Server) {
		s.Config.ConnContext = func(ctx context.Context, c net.Conn) context.Context {
			conns <- c.(*net.TCPConn)
			return ctx
		}
	})
	other := r.echo("other", h2c)
	serve := func(upstreams ...*tugv1.Upstream) {
		plan := route("a.test", upstreams...)
		plan.Route.Protocol = tugv1.RouteProtocol_ROUTE_PROTOCOL_H2C
		r.serve(plan)
	}
	serve(lost)
	want(t, r.post("http://a.test", "one"), "200 lost one")
	silence(t, receive(t, conns))

	serve(lost, other)
	// Each replica has one turn. The POST that was sent may have been acted on, so it is not repeated.
	answers := r.post("http://a.test", "two") + r.post("http://a.test", "two")
	wantIn(t, answers, timedOut, "200 other two")
}
