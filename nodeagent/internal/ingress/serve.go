package ingress

import (
	"bufio"
	"context"
	"net"
	"net/netip"
	"sync"
	"time"

	"google.golang.org/protobuf/encoding/protodelim"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/compat"
	"github.com/tugctl/tug/internal/wait"
	"github.com/tugctl/tug/nodeagent/internal/ingress/access"
	"github.com/tugctl/tug/nodeagent/internal/ingress/proxy"
)

// Serve is the ingress process, and can run only once in it. It gets its
// settings from dir, and serves until ctx ends; open requests then get a few
// seconds. Clients wait in the listen queue until a supervisor has sent every route.
func Serve(ctx context.Context, dir string) error {
	f := folder(dir)
	release, err := f.Claim()
	if err != nil {
		return err
	}
	defer release()
	settings, err := readSettings(f)
	if err != nil {
		return err
	}
	plain, secure, err := settings.listen()
	if err != nil {
		return err
	}
	defer plain.Close()
	defer secure.Close()
	control, err := f.Listen()
	if err != nil {
		return err
	}
	defer control.Close()
	defer context.AfterFunc(ctx, func() { _ = control.Close() })()

	recorder := access.NewRecorder(dir)
	defer recorder.Close()
	srv := &server{recorder: recorder, unreported: newPending(), synced: make(chan struct{}, 1), serving: make(chan struct{})}
	srv.table = proxy.NewTable(srv.unreported.add)
	go srv.accept(ctx, control)
	select {
	case <-ctx.Done():
		return nil
	case <-srv.synced:
	}
	front, err := proxy.Start(proxy.Config{
		Dir: dir, Table: srv.table, Plain: plain, Secure: secure,
		TrustedProxies: settings.TrustedProxies, ProxyProtocol: settings.ProxyProtocol,
		Healthy: func(netip.Addr) bool { return ctx.Err() == nil }, Retiring: func() bool { return ctx.Err() != nil },
	})
	if err != nil {
		return err
	}
	close(srv.serving)
	go recorder.ServeCounts(ctx)
	<-ctx.Done()
	front.Stop()
	return nil
}

// A server is the process's end of the control socket.
type server struct {
	table      *proxy.Table
	recorder   *access.Recorder
	unreported *pending
	// synced gets a value at an end marker. serving is closed once Caddy runs.
	synced, serving chan struct{}
}

// accept obeys one supervisor at a time, the newest, until ctx ends.
func (s *server) accept(ctx context.Context, control net.Listener) {
	var session sync.WaitGroup
	end := func() {}
	for ctx.Err() == nil {
		conn, err := control.Accept()
		if err != nil {
			// Clients may have used up the file descriptors for a moment.
			time.Sleep(firstPause)
			continue
		}
		end()
		session.Wait()
		ctx, cancel := context.WithCancel(ctx)
		end = cancel
		context.AfterFunc(ctx, func() { _ = conn.Close() })
		session.Go(func() { defer cancel(); s.handleControl(conn) })
		session.Go(func() { defer cancel(); s.report(ctx, conn) })
	}
	end()
}

func (s *server) handleControl(conn net.Conn) {
	stale := map[string]bool{}
	for _, project := range s.table.Projects() {
		stale[project] = true
	}
	for in := bufio.NewReader(conn); ; {
		order := &tugv1.SessionResponse{}
		if wire.UnmarshalFrom(in, order) != nil {
			return
		}
		switch order := order.GetMessage().(type) {
		case *tugv1.SessionResponse_Plan:
			delete(stale, order.Plan.GetProject())
			s.table.Set(order.Plan.GetProject(), order.Plan)
		case *tugv1.SessionResponse_Drop:
			s.table.Set(order.Drop, nil)
		case *tugv1.SessionResponse_EndMarker:
			for project := range stale {
				s.table.Set(project, nil)
			}
			s.recorder.Sweep()
			wait.Notify(s.synced)
		}
	}
}

func (s *server) report(ctx context.Context, conn net.Conn) {
	select {
	case <-ctx.Done():
		return
	case <-s.serving:
	}
	// The heartbeat is the report on no project, so a stuck table stops it too.
	s.unreported.add("")
	beat := time.NewTicker(heartbeat)
	defer beat.Stop()
	for {
		for _, project := range s.unreported.take() {
			report := s.table.Report(project)
			if project == "" {
				report.IngressLevel = compat.Level
			}
			if _, err := protodelim.MarshalTo(conn, report); err != nil {
				return
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-s.unreported.wake:
		case <-beat.C:
			s.unreported.add("")
		}
	}
}
