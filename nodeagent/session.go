package nodeagent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/link"
)

const (
	firstRedial = 100 * time.Millisecond
	lastRedial  = 2 * time.Second
)

// stayConnected holds one session after another until ctx ends.
func (a *agent) stayConnected(ctx context.Context) {
	delay, logged := firstRedial, ""
	for turn := 0; ; turn++ {
		s := &session{agent: a, plans: map[string]*tugv1.NodePlan{}, synced: make(chan struct{})}
		began := time.Now()
		err := s.run(ctx, turn)
		if ctx.Err() != nil {
			return
		}
		// Two agents with one credential end each other's sessions, and must not do so at full speed.
		if s.plans == nil && time.Since(began) > lastRedial {
			delay = firstRedial
		}
		cause := err.Error()
		if status.Code(err) == codes.Unavailable {
			cause = "unavailable" // The text varies from one try to the next.
		}
		if s.plans == nil || cause != logged {
			logged = cause
			a.logSessionEnd(err)
		}
		if !sleep(ctx, delay/2+rand.N(delay/2)) {
			return
		}
		delay = min(2*delay, lastRedial)
	}
}

func (a *agent) logSessionEnd(err error) {
	switch s := status.Convert(err); s.Code() {
	case codes.PermissionDenied, codes.Unauthenticated:
		a.log.Error("the controller does not accept this node; its containers go on running. To join anew, use a new token and an empty --data-dir",
			"reason", s.Message())
	case codes.InvalidArgument:
		a.log.Error("the controller refuses this node's settings; correct them and restart the agent", "reason", s.Message())
	default:
		a.log.Warn("no controller; going on with the saved plans", "reason", s.Message())
	}
}

// session is one stream to a controller.
type session struct {
	*agent
	client tugv1.AgentServiceClient
	stream tugv1.AgentService_SessionClient
	// plans gathers the first plans. At the end marker it becomes nil, and synced is closed.
	plans  map[string]*tugv1.NodePlan
	synced chan struct{}
	tasks  sync.WaitGroup
}

// run returns why the session ended. Each turn tries another controller first,
// so that one which answers but is of no use does not hide the others.
func (s *session) run(ctx context.Context, turn int) error {
	credential := *s.credential
	saved := slices.DeleteFunc(slices.Clone(credential.Addresses), func(a string) bool { return slices.Contains(s.cfg.Controllers, a) })
	addresses := slices.Concat(s.cfg.Controllers, saved)
	first := turn % max(1, len(addresses))
	credential.Addresses = slices.Concat(addresses[first:], addresses[:first])
	conn, err := link.Dial(&credential)
	if err != nil {
		return err
	}
	defer conn.Close()
	defer s.tasks.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	s.client = tugv1.NewAgentServiceClient(conn)
	if s.stream, err = s.client.Session(ctx); err != nil {
		return err
	}
	facts := make(chan *tugv1.SessionRequest)
	s.tasks.Go(func() { s.watchFacts(ctx, facts) })
	s.tasks.Go(func() { s.send(ctx, facts) })

	message, err := s.stream.Recv()
	if err != nil {
		return err
	}
	if err := s.accept(message.GetWelcome()); err != nil {
		return err
	}
	s.current.Store(s)
	defer s.current.Store(nil)
	for {
		if message, err = s.stream.Recv(); err != nil {
			return err
		}
		s.obey(ctx, message)
	}
}

// accept refuses a deposed leader, and remembers what a current one says.
func (s *session) accept(welcome *tugv1.Welcome) error {
	if welcome == nil {
		return errors.New("the controller did not open with a welcome")
	}
	epoch, known := welcome.GetEpoch(), s.dir.Epoch()
	switch cmp.Or(cmp.Compare(epoch.GetGeneration(), known.GetGeneration()), cmp.Compare(epoch.GetRevision(), known.GetRevision())) {
	case -1:
		return fmt.Errorf("the controller's epoch %d.%d is older than %d.%d, which this node has already obeyed",
			epoch.GetGeneration(), epoch.GetRevision(), known.GetGeneration(), known.GetRevision())
	case 1:
		// A node with a full disk needs its controller more than ever.
		if err := s.dir.SaveEpoch(epoch); err != nil {
			s.log.Warn("cannot save the epoch", "error", err)
		}
	}
	before := len(s.credential.Addresses)
	for _, address := range welcome.GetAddresses() {
		if !slices.Contains(s.credential.Addresses, address) {
			s.credential.Addresses = append(s.credential.Addresses, address)
		}
	}
	if len(s.credential.Addresses) > before {
		if err := s.credential.Save(s.dir.CredentialFile()); err != nil {
			s.log.Warn("cannot save the controllers' addresses", "error", err)
		}
	}
	return nil
}

// obey never blocks. It ignores a message that only a newer agent knows.
func (s *session) obey(ctx context.Context, message *tugv1.SessionResponse) {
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
			close(s.synced)
		}
	case *tugv1.SessionResponse_Logs:
		s.tasks.Go(func() { s.sendLogs(ctx, m.Logs) })
	}
}

// send is the stream's only writer. If it fails, Recv tells why.
func (s *session) send(ctx context.Context, facts <-chan *tugv1.SessionRequest) {
	synced := s.synced
	var reported <-chan struct{}
	for {
		select {
		case <-ctx.Done():
			return
		case <-synced:
			synced, reported = nil, s.projects.Reported()
		case message := <-facts:
			if s.stream.Send(message) != nil {
				return
			}
		case <-reported:
			for _, r := range s.projects.Reports() {
				if s.stream.Send(&tugv1.SessionRequest{Message: &tugv1.SessionRequest_Report{Report: r}}) != nil {
					return
				}
			}
		}
	}
}
