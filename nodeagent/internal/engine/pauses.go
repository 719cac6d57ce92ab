package engine

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/docker/docker/api/types/container"
)

// rememberPauses is how long after its end a pause can still explain the last result of a health check.
const rememberPauses = time.Hour

// Pauses knows when the agent itself has containers paused. Such a container is shown as running, and the health
// checks of its project that fail meanwhile do not count, since they may depend on it. It is safe for concurrent use.
type Pauses struct {
	mu    sync.Mutex
	spans []*pauseSpan
}

type pauseSpan struct {
	project string
	ids     []string
	// until is zero, and over is open, while the pause lasts.
	from, until time.Time
	over        chan struct{}
}

// Begin says that some of a project's containers may be paused from now until end is called.
func (p *Pauses) Begin(project string, ids []string) (end func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	span := &pauseSpan{project: project, ids: ids, from: time.Now(), over: make(chan struct{})}
	p.spans = slices.DeleteFunc(p.spans, func(old *pauseSpan) bool { return old.endedBefore(span.from.Add(-rememberPauses)) })
	p.spans = append(p.spans, span)
	return sync.OnceFunc(func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		span.until = time.Now()
		close(span.over)
	})
}

// Overlap reports whether any of a project's containers may have been paused between two times.
func (p *Pauses) Overlap(project string, from, until time.Time) bool {
	return p.find(func(s *pauseSpan) bool {
		return s.project == project && !s.endedBefore(from) && !s.from.After(until)
	}) != nil
}

// Await returns once the agent does not have the container paused, or ctx ends.
func (p *Pauses) Await(ctx context.Context, id string) {
	if span := p.since(id, time.Now()); span != nil {
		select {
		case <-span.over:
		case <-ctx.Done():
		}
	}
}

// hide returns the state to show for one that Docker gave in answer to a call that began at the given time.
func (p *Pauses) hide(id string, state container.ContainerState, began time.Time) container.ContainerState {
	if state == container.StatePaused && p.since(id, began) != nil {
		return container.StateRunning
	}
	return state
}

// since returns a pause of the container that had not ended by the given time, or nil.
func (p *Pauses) since(id string, t time.Time) *pauseSpan {
	return p.find(func(s *pauseSpan) bool { return !s.endedBefore(t) && slices.Contains(s.ids, id) })
}

func (p *Pauses) find(match func(*pauseSpan) bool) *pauseSpan {
	p.mu.Lock()
	defer p.mu.Unlock()
	if i := slices.IndexFunc(p.spans, match); i >= 0 {
		return p.spans[i]
	}
	return nil
}

func (s *pauseSpan) endedBefore(t time.Time) bool { return !s.until.IsZero() && s.until.Before(t) }
