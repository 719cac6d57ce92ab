package nodes

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/wait"
)

// Session is what the leader has to say to one connected agent. Adding to it
// never blocks, and a plan that is still unsent is replaced by a newer one, so a
// slow agent costs the others nothing.
type Session struct {
	node string
	wake chan struct{}
	// Ended gets the cause when the node has opened a newer session, or has been removed.
	Ended chan error
	// heard is set by every message from the agent, and cleared by each Registry.Tick.
	heard atomic.Bool

	mu sync.Mutex
	// plans holds the unsent plans by project. Nil is a drop.
	plans  map[string]*tugv1.NodePlan
	others []*tugv1.SessionResponse
}

func newSession(node string) *Session {
	return &Session{
		node:  node,
		wake:  make(chan struct{}, 1),
		Ended: make(chan error, 1),
		plans: map[string]*tugv1.NodePlan{},
	}
}

// Node returns the name of the session's node.
func (s *Session) Node() string { return s.node }

// end does nothing on a nil session. Its caller then drops the session, so it is called once.
func (s *Session) end(cause error) {
	if s != nil {
		s.Ended <- cause
	}
}

// Hear notes a sign of life. It takes no lock, so a busy leader misses none.
func (s *Session) Hear() { s.heard.Store(true) }

// SetPlan queues a project's plan, or with nil a drop of the project.
func (s *Session) SetPlan(project string, plan *tugv1.NodePlan) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.plans[project] = plan
	wait.Notify(s.wake)
}

// Send queues a message, to go after the plans that are queued now.
func (s *Session) Send(message *tugv1.SessionResponse) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.others = append(s.others, message)
	wait.Notify(s.wake)
}

// SetDraining tells the agent whether its node is being drained.
func (s *Session) SetDraining(draining bool) {
	s.Send(&tugv1.SessionResponse{Message: &tugv1.SessionResponse_Draining{Draining: draining}})
}

// heartbeatInterval is the longest that a session is silent.
const heartbeatInterval = time.Second

// Next waits for the next messages to send, or else a heartbeat. It returns none once ctx has ended.
func (s *Session) Next(ctx context.Context) []*tugv1.SessionResponse {
	select {
	case <-s.wake:
	case <-time.After(heartbeatInterval):
		return []*tugv1.SessionResponse{{Message: &tugv1.SessionResponse_Heartbeat{Heartbeat: &tugv1.Heartbeat{}}}}
	case <-ctx.Done():
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	var messages []*tugv1.SessionResponse
	for _, project := range slices.Sorted(maps.Keys(s.plans)) {
		message := &tugv1.SessionResponse{Message: &tugv1.SessionResponse_Drop{Drop: project}}
		if plan := s.plans[project]; plan != nil {
			message.Message = &tugv1.SessionResponse_Plan{Plan: plan}
		}
		messages = append(messages, message)
	}
	messages = append(messages, s.others...)
	clear(s.plans)
	s.others = nil
	return messages
}
