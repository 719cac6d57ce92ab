package nodeagent

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/netip"
	"sync"
	"time"

	"google.golang.org/grpc/peer"
	"google.golang.org/protobuf/proto"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/link"
	"github.com/tugctl/tug/nodeagent/internal/copies"
	"github.com/tugctl/tug/nodeagent/internal/ingress/access"
	"github.com/tugctl/tug/nodeagent/internal/overlay"
	"github.com/tugctl/tug/nodeagent/internal/pipes"
	"github.com/tugctl/tug/nodeagent/internal/reconciler"
	"github.com/tugctl/tug/nodeagent/internal/stats"
)

// sessionConfig is the parts of the node that every session works with.
type sessionConfig struct {
	log        *slog.Logger
	member     *membership
	epochs     *epochGuard
	docker     *dockerWatch
	facts      *factSheet
	projects   *reconciler.Set
	copies     *copies.Store
	orders     *orders
	controller *controllerClient
	// setDraining is told whether the node is being drained.
	setDraining func(bool)
}

// orders answers what operators ask of the node through a controller: commands, logs, previews and checkups.
type orders struct {
	cfg     Config
	node    reconciler.Node
	oneOffs *reconciler.OneOffs
	pipes   pipes.Node
	overlay *overlay.Overlay
	member  *membership
	stats   *stats.Collector
	access  access.Reader
	// serveRepositories may be called any number of times.
	serveRepositories func()
	// commands may outlast their sessions.
	commands sync.WaitGroup
}

// session is one stream to a controller.
type session struct {
	sessionConfig
	checkups tugv1.CheckupServiceClient
	client   tugv1.AgentServiceClient
	attach   tugv1.AttachServiceClient
	pipeEnds tugv1.PipeEndServiceClient
	stream   tugv1.AgentService_SessionClient

	stats        tugv1.StatsSourceServiceClient
	repositories tugv1.RepositoryServiceClient
	accessLogs   tugv1.AccessSourceServiceClient
	// silence is how long the controller may say nothing before the end marker.
	silence  time.Duration
	watchdog watchdog
	welcomed bool
	draining bool
	// plans gathers the first plans. At the end marker it becomes nil, and synced is closed.
	plans  map[string]*tugv1.NodePlan
	synced chan struct{}
	tasks  sync.WaitGroup
}

func newSession(cfg sessionConfig, silence time.Duration) *session {
	return &session{sessionConfig: cfg, silence: silence, plans: map[string]*tugv1.NodePlan{}, synced: make(chan struct{})}
}

// run returns why the session ended.
func (s *session) run(ctx context.Context, attempt int) error {
	conn, err := link.Dial(s.member.forAttempt(attempt), s.watchdog.traffic.Option())
	if err != nil {
		return err
	}
	defer conn.Close()
	s.client = tugv1.NewAgentServiceClient(conn)
	s.attach = tugv1.NewAttachServiceClient(conn)
	s.pipeEnds = tugv1.NewPipeEndServiceClient(conn)
	s.checkups = tugv1.NewCheckupServiceClient(conn)
	s.stats = tugv1.NewStatsSourceServiceClient(conn)
	s.repositories = tugv1.NewRepositoryServiceClient(conn)
	s.accessLogs = tugv1.NewAccessSourceServiceClient(conn)
	defer s.tasks.Wait()
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	s.tasks.Go(func() {
		ticker := time.NewTicker(watchdogTick)
		defer ticker.Stop()
		if s.watchdog.expired(ctx, ticker.C) {
			end(errSilent)
		}
	})

	// Now and then a slow link gets all the time that it may need.
	if s.watchdog.arm(connectLimit); attempt%4 == 3 {
		s.watchdog.arm(slowConnectLimit)
	}
	if s.stream, err = s.client.Session(ctx); err == nil {
		s.tasks.Go(func() {
			if err := s.send(ctx); errors.Is(err, errDockerBack) {
				end(err)
			}
		})
		err = s.listen(ctx)
	}
	if refusal := s.member.renewalRefused.Load(); refusal != nil && !s.welcomed {
		return *refusal
	}
	return cmp.Or(context.Cause(ctx), err)
}

func (s *session) listen(ctx context.Context) error {
	defer s.controller.current.Store(nil)
	defer s.controller.repositories.Store(nil)
	for {
		if s.watchdog.arm(silenceLimit); s.welcomed && s.plans != nil {
			s.watchdog.arm(s.silence)
		}
		message, err := s.stream.Recv()
		s.watchdog.disarm()
		if err != nil {
			return err
		}
		s.epochs.retrySave()
		if welcome := message.GetWelcome(); welcome != nil {
			if err := s.accept(ctx, welcome); err != nil {
				return err
			}
		} else if s.welcomed {
			s.handle(ctx, message)
		} else if message.GetHeartbeat() == nil {
			return errors.New("the controller did not open with a welcome")
		}
	}
}

// accept refuses a deposed leader, and remembers what a current one says.
func (s *session) accept(ctx context.Context, welcome *tugv1.Welcome) error {
	if err := s.epochs.admit(welcome.GetEpoch()); err != nil {
		return err
	}
	var remote netip.AddrPort
	if p, ok := peer.FromContext(s.stream.Context()); ok {
		remote, _ = netip.ParseAddrPort(p.Addr.String())
	}
	s.member.learn(ctx, welcome.GetAddresses(), remote)
	if !s.welcomed {
		s.orders.node.Engine.Containers.Kept.ForgetDeletions()
	}
	s.welcomed = true
	s.controller.current.Store(&s.client)
	s.controller.repositories.Store(&s.repositories)
	return nil
}

// handle never blocks. It ignores a message that only a newer agent knows.
func (s *session) handle(ctx context.Context, message *tugv1.SessionResponse) {
	switch m := message.GetMessage().(type) {
	case *tugv1.SessionResponse_Plan:
		if s.plans != nil {
			s.plans[m.Plan.GetProject()] = m.Plan
		} else {
			s.projects.Apply(m.Plan)
		}
	case *tugv1.SessionResponse_Drop:
		if s.plans != nil {
			s.plans[m.Drop] = nil
		} else {
			s.projects.Drop(m.Drop)
		}
	case *tugv1.SessionResponse_EndMarker:
		if s.plans != nil {
			s.log.Info("connected to a controller", "projects", len(s.plans))
			s.projects.Replace(s.plans)
			s.plans = nil
			s.setDraining(s.draining)
			close(s.synced)
		}
	case *tugv1.SessionResponse_Draining:
		s.draining = m.Draining
		s.setDraining(s.draining)
	case *tugv1.SessionResponse_Exec:
		s.orders.commands.Go(func() { s.orders.runCommand(ctx, s.attach, m.Exec) })
	case *tugv1.SessionResponse_Pipe:
		s.orders.commands.Go(func() { s.orders.pipes.Serve(ctx, s.pipeEnds, m.Pipe) })
	case *tugv1.SessionResponse_Checkup:
		s.tasks.Go(func() { s.orders.checkup(ctx, s.checkups, m.Checkup) })
	case *tugv1.SessionResponse_Preview:
		s.tasks.Go(func() { s.orders.preview(ctx, s.client, m.Preview) })
	case *tugv1.SessionResponse_Stats:
		s.tasks.Go(func() { s.orders.sendStats(ctx, s.stats, m.Stats) })
	case *tugv1.SessionResponse_Store:
		s.tasks.Go(s.orders.serveRepositories)
	case *tugv1.SessionResponse_Logs:
		s.tasks.Go(func() { s.orders.sendLogs(ctx, s.client, m.Logs) })
	case *tugv1.SessionResponse_ListLogs:
		s.tasks.Go(func() { s.orders.listLogs(ctx, s.client, m.ListLogs) })
	case *tugv1.SessionResponse_DeleteLogs:
		s.tasks.Go(func() { s.orders.deleteLogs(ctx, m.DeleteLogs) })
	case *tugv1.SessionResponse_AccessLog:
		s.tasks.Go(func() { s.orders.sendAccessLog(ctx, s.accessLogs, m.AccessLog) })
	}
}

// send is the stream's only writer, and waits for nothing but the stream. If that fails, Recv tells why.
func (s *session) send(ctx context.Context) error {
	heartbeat := time.NewTicker(heartbeatEvery)
	defer heartbeat.Stop()
	told := s.facts.current()
	messages := []*tugv1.SessionRequest{{
		Message: &tugv1.SessionRequest_Hello{Hello: told.hello}, Compose: told.compose, Saved: s.projects.Saved(),
		Histories: s.copies.Histories(),
	}}
	synced := s.synced
	var reported <-chan struct{}
	for greeted := false; ; greeted = true {
		if s.docker.dead.Load() {
			if greeted {
				s.sayDockerIsDead(told.hello)
			}
			// Plans still come meanwhile, which keeps an ingress's routes current.
			if s.docker.awaitRecovery(ctx) {
				return errDockerBack
			}
		}
		for _, message := range messages {
			if err := s.stream.Send(message); err != nil {
				return err
			}
		}
		messages = nil
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-heartbeat.C:
			messages = append(messages, &tugv1.SessionRequest{Message: &tugv1.SessionRequest_Heartbeat{Heartbeat: &tugv1.Heartbeat{}}})
		case <-synced:
			synced, reported = nil, s.projects.Reported()
		case <-s.facts.changed:
			now := s.facts.current()
			messages, told = now.since(told), now
		case <-reported:
			for _, r := range s.projects.Reports() {
				messages = append(messages, &tugv1.SessionRequest{Message: &tugv1.SessionRequest_Report{Report: r}})
			}
		}
	}
}

// sayDockerIsDead keeps the controller from sparing the node because other nodes still reach it.
func (s *session) sayDockerIsDead(hello *tugv1.Node) {
	hello = proto.CloneOf(hello)
	hello.DockerDead = true
	_ = s.stream.Send(&tugv1.SessionRequest{Message: &tugv1.SessionRequest_Hello{Hello: hello}}) // Recv tells of a failure.
}
