package ingress

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/encoding/protodelim"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/wait"
)

// The supervisor speaks to the process as a controller does to an agent, in
// size-delimited messages on a Unix socket. It sends SessionResponses: every
// plan, the end marker, and then changes. The process, once it serves, sends a
// Report whenever a project's status changes, and an empty one as a heartbeat.
// Its first message is a heartbeat, to which its listening sockets are attached.
// The two may be different versions of Tug.
const heartbeat = time.Second

var (
	wire      = protodelim.UnmarshalOptions{MaxSize: -1}
	errSilent = errors.New("the ingress stopped answering, and was killed")
)

// pending is the set of projects about which the other side has yet to be told.
type pending struct {
	wake chan struct{}

	mu       sync.Mutex
	projects map[string]bool
}

func newPending() *pending {
	return &pending{wake: make(chan struct{}, 1), projects: map[string]bool{}}
}

func (p *pending) add(project string) {
	p.mu.Lock()
	p.projects[project] = true
	p.mu.Unlock()
	wait.Notify(p.wake)
}

func (p *pending) take() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	projects := slices.Collect(maps.Keys(p.projects))
	p.projects = map[string]bool{}
	return projects
}

// follow keeps a process in step until it is gone, or ctx ends.
func (s *Supervisor) follow(ctx context.Context, p *process, conn *net.UnixConn) {
	group, session := errgroup.WithContext(ctx)
	heard := make(chan struct{}, 1)
	group.Go(func() error { return s.sendOrders(session, p, conn) })
	group.Go(func() error { return s.readReports(p, conn, heard) })
	group.Go(func() error { return s.awaitSilence(session, heard) })
	<-session.Done()
	_ = conn.Close()
	switch err := group.Wait(); {
	case ctx.Err() != nil:
		s.remove(ctx, p, ctx.Err())
	case errors.Is(err, errSilent):
		s.config.Logger.Warn(err.Error())
		s.remove(ctx, p, errors.Join(err, p.folder.Kill()))
	default:
		s.advance(p, ending)
		err = p.folder.AwaitEnd()
		s.remove(ctx, p, errors.Join(fmt.Errorf("the ingress ended: %s", cmp.Or(p.folder.LastOutput(), "it gave no cause")), err))
	}
}

func (s *Supervisor) sendOrders(ctx context.Context, p *process, conn net.Conn) error {
	for _, project := range append(s.projects(), "") {
		p.unsent.add(project)
	}
	err := send(conn, append(s.takeOrders(p), &tugv1.SessionResponse{
		Message: &tugv1.SessionResponse_EndMarker{EndMarker: &tugv1.EndMarker{}},
	}))
	for err == nil {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-p.unsent.wake:
			err = send(conn, s.takeOrders(p))
		}
	}
	return err
}

// takeOrders returns what the process has yet to be told.
func (s *Supervisor) takeOrders(p *process) (orders []*tugv1.SessionResponse) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, project := range p.unsent.take() {
		order := &tugv1.SessionResponse{Message: &tugv1.SessionResponse_Drop{Drop: project}}
		if project == "" {
			order.Message = &tugv1.SessionResponse_Draining{Draining: s.draining}
			if p.replaced {
				orders = append(orders, &tugv1.SessionResponse{Message: &tugv1.SessionResponse_Retire{Retire: &tugv1.RetireOrder{}}})
			}
		} else if plan := s.plans[project]; plan != nil && p.canEnforce(plan) {
			order.Message = &tugv1.SessionResponse_Plan{Plan: plan}
		}
		orders = append(orders, order)
	}
	return orders
}

func send(conn net.Conn, orders []*tugv1.SessionResponse) error {
	for _, order := range orders {
		if _, err := protodelim.MarshalTo(conn, order); err != nil {
			return err
		}
	}
	return nil
}

func (s *Supervisor) readReports(p *process, conn *net.UnixConn, heard chan<- struct{}) error {
	first, err := s.receiveSockets(p, conn)
	if err != nil {
		return err
	}
	for in := bufio.NewReader(io.MultiReader(bytes.NewReader(first), conn)); ; {
		report := &tugv1.Report{}
		if err := wire.UnmarshalFrom(in, report); err != nil {
			return err
		}
		wait.Notify(heard)
		if report.GetProject() == "" {
			s.takeHeartbeat(p, report)
		} else {
			s.takeStatus(p, report)
		}
	}
}

// receiveSockets reads the process's first byte, and holds the listening sockets that come with it.
func (s *Supervisor) receiveSockets(p *process, conn *net.UnixConn) (first []byte, err error) {
	addresses := p.settings.addresses()
	first, rights := make([]byte, 1), make([]byte, unix.CmsgSpace(4*len(addresses)))
	n, size, _, _, err := conn.ReadMsgUnix(first, rights)
	if err != nil {
		return nil, err
	}
	var fds []int
	if messages, _ := unix.ParseSocketControlMessage(rights[:size]); len(messages) == 1 {
		fds, _ = unix.ParseUnixRights(&messages[0])
	}
	switch {
	case len(fds) == len(addresses) && p.settings.HTTP.IsValid():
		for i, fd := range fds {
			s.sockets.hold(addresses[i], fd)
		}
	case p.firstRelease:
		pid, _ := p.folder.PID()
		if err := s.sockets.takeFrom(pid, addresses); err != nil {
			s.config.Logger.Warn("cannot copy the sockets of the first release's ingress, so to replace it will refuse clients", "error", err)
		}
	default:
		closeAll(fds)
	}
	return first[:n], nil
}

func (s *Supervisor) takeHeartbeat(p *process, beat *tugv1.Report) {
	now := accepting
	if beat.GetIngressRetiring() {
		now = retiring
	}
	s.mu.Lock()
	same := p.phase >= now && p.drained == beat.GetIngressDrained()
	s.mu.Unlock()
	if !same {
		s.change(func() {
			p.phase, p.level, p.drained = max(p.phase, now), beat.GetIngressLevel(), beat.GetIngressDrained()
			// To replace one that this agent started would only start the same file again.
			p.outdated = p.adopted && beat.GetIngressProgram() != ownProgram()
			if p.suits(s.config.settings()) {
				s.failure = ""
			}
		})
	}
}

func (s *Supervisor) takeStatus(p *process, report *tugv1.Report) {
	project := report.GetProject()
	s.mu.Lock()
	p.statuses[project] = Status{Serial: report.GetSerial(), Busy: report.GetBusy(), Problem: report.GetIngressProblem()}
	if report.GetSerial() == "" && len(report.GetBusy()) == 0 {
		delete(p.statuses, project)
	}
	s.merge(project)
	s.mu.Unlock()
	s.config.Changed(project)
}

// awaitSilence counts short waits instead of setting one deadline, which would
// blame the process for a pause of the agent or of the whole machine.
func (s *Supervisor) awaitSilence(ctx context.Context, heard <-chan struct{}) error {
	const waits = 10
	for missed := 0; missed < waits; {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-heard:
			missed = 0
		case <-time.After(s.patience / waits):
			missed++
		}
	}
	return errSilent
}
