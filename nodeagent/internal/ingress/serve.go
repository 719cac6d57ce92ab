package ingress

import (
	"bufio"
	"bytes"
	"context"
	"net"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/encoding/protodelim"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/compat"
	"github.com/tugctl/tug/internal/wait"
	"github.com/tugctl/tug/nodeagent/internal/ingress/access"
	"github.com/tugctl/tug/nodeagent/internal/ingress/proxy"
)

const (
	// plainDescriptor and secureDescriptor are the listening sockets, which the process inherits.
	plainDescriptor, secureDescriptor = 3, 4
	// retireLimit is the longest that WebSockets and streams keep a retiring process.
	retireLimit = time.Hour
	// stopLimit lets busy connections end after a response, before a stop closes the idle ones.
	stopLimit = 2 * time.Second
)

// Serve is the ingress process, and can run only once in it. It gets its
// settings from dir, and serves until it has retired, or until ctx ends; load
// balancers and open requests then get a few seconds. It accepts no client until
// a supervisor has sent every route.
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
	srv := &server{
		health: newHealth(), unreported: newPending(),
		synced: make(chan struct{}, 1), replaced: make(chan struct{}, 1), serving: make(chan struct{}),
	}
	if srv.plain, err = inherit(plainDescriptor); err != nil {
		return err
	}
	if srv.secure, err = inherit(secureDescriptor); err != nil {
		return err
	}
	control, err := f.Listen()
	if err != nil {
		return err
	}
	defer control.Close()
	// The process follows its plans to the last.
	alive, end := context.WithCancel(context.WithoutCancel(ctx))
	defer end()

	srv.recorder = access.NewRecorder(filepath.Dir(dir))
	defer srv.recorder.Close()
	srv.table = proxy.NewTable(srv.unreported.add, srv.recorder)
	go srv.accept(alive, control)
	select {
	case <-ctx.Done():
		return nil
	case <-srv.synced:
	}
	front, err := proxy.Start(proxy.Config{
		Dir: dir, Table: srv.table, Plain: srv.plain, Secure: srv.secure,
		TrustedProxies: settings.TrustedProxies, ProxyProtocol: settings.ProxyProtocol,
		Healthy: srv.health.poll, Retiring: func() bool { return srv.retiring.Load() || srv.health.shedding.Load() },
	})
	if err != nil {
		return err
	}
	defer front.Stop()
	close(srv.serving)
	go srv.recorder.ServeCounts(alive)
	select {
	case <-ctx.Done():
		srv.warnLoadBalancers()
		srv.retire(alive, stopLimit)
	case <-srv.replaced:
		srv.retire(ctx, retireLimit)
	}
	return nil
}

// A server is the process's end of the control socket.
type server struct {
	plain, secure *listener
	table         *proxy.Table
	recorder      *access.Recorder
	health        *health
	unreported    *pending
	retiring      atomic.Bool
	// synced gets a value at an end marker, and replaced at an order to retire. serving is closed once clients are accepted.
	synced, replaced, serving chan struct{}
}

// warnLoadBalancers fails the health path, and waits for those who poll it to send their clients elsewhere.
func (s *server) warnLoadBalancers() {
	s.health.setStopping()
	for !s.health.noticed(stopNotice) {
		time.Sleep(firstPause)
	}
}

// retire accepts no more connections, and waits for those that it has to end.
func (s *server) retire(ctx context.Context, limit time.Duration) {
	s.plain.stopAccepting()
	s.secure.stopAccepting()
	s.retiring.Store(true)
	s.unreported.add("")
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	go func() {
		s.plain.open.Wait()
		s.secure.open.Wait()
		cancel()
	}()
	<-ctx.Done()
}

// accept obeys one supervisor at a time, the newest, until ctx ends.
func (s *server) accept(ctx context.Context, control *net.UnixListener) {
	var session sync.WaitGroup
	end := func() {}
	for ctx.Err() == nil {
		conn, err := control.AcceptUnix()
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
	draining := false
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
		case *tugv1.SessionResponse_Draining:
			draining = order.Draining
			s.health.setDraining(draining)
			s.unreported.add("")
		case *tugv1.SessionResponse_Retire:
			wait.Notify(s.replaced)
		case *tugv1.SessionResponse_EndMarker:
			for project := range stale {
				s.table.Set(project, nil)
			}
			s.health.setDraining(draining)
			wait.Notify(s.synced)
		}
	}
}

func (s *server) report(ctx context.Context, conn *net.UnixConn) {
	select {
	case <-ctx.Done():
		return
	case <-s.serving:
	}
	if s.greet(conn) != nil {
		return
	}
	beat := time.NewTicker(heartbeat)
	defer beat.Stop()
	for {
		for _, project := range s.unreported.take() {
			if _, err := protodelim.MarshalTo(conn, s.reportOn(project)); err != nil {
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

// greet sends the first heartbeat, with those listening sockets that are still open.
func (s *server) greet(conn *net.UnixConn) error {
	var fds []int
	for _, l := range []*listener{s.plain, s.secure} {
		if fd, err := descriptorOf(l.socket); err == nil {
			fds = append(fds, fd)
		}
	}
	defer closeAll(fds)
	var message bytes.Buffer
	if _, err := protodelim.MarshalTo(&message, s.reportOn("")); err != nil {
		return err
	}
	_, _, err := conn.WriteMsgUnix(message.Bytes(), unix.UnixRights(fds...), nil)
	return err
}

// reportOn gives the heartbeat as the report on no project, so a stuck table stops it too.
func (s *server) reportOn(project string) *tugv1.Report {
	report := s.table.Report(project)
	if project == "" {
		report.IngressLevel, report.IngressRetiring = compat.Level, s.retiring.Load()
		report.IngressDrained, report.IngressProgram = s.health.noticed(drainNotice), ownProgram()
	}
	return report
}
