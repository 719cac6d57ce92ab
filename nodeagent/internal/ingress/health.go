package ingress

import (
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tugctl/tug/nodeagent/internal/ingress/proxy"
)

const (
	// pollerLapse is how long a silent load balancer still counts as watching. Few poll less often than every 30 seconds.
	pollerLapse = 35 * time.Second
	// failuresToNotice is how many failed checks most load balancers take, at the most, to give up a server.
	failuresToNotice = 3
	// drainNotice and stopNotice are the longest that load balancers delay a drain and a stop.
	drainNotice = 95 * time.Second
	stopNotice  = 10 * time.Second
	// maxPollers bounds what strangers can make the process remember.
	maxPollers = 1024
)

// health decides what the health path answers, and knows whether those who poll it have seen it fail.
type health struct {
	// shedding says that the load balancers have given up the node, so their clients should connect anew. Any
	// sooner, a client could be sent back here, and gRPC repeats a call that meets a GOAWAY only once.
	shedding atomic.Bool

	mu                 sync.Mutex
	draining, stopping bool
	// failingSince is zero while the path passes.
	failingSince time.Time
	// pollers has those who have seen the path pass.
	pollers map[proxy.Poller]polls
}

type polls struct {
	last     time.Time
	failures int
}

func (p polls) lapsed() bool { return time.Since(p.last) > pollerLapse }

// knows reports whether the poller has had its last failure, and a moment to act on it.
func (p polls) knows() bool {
	return p.failures == failuresToNotice && time.Since(p.last) >= time.Second
}

func newHealth() *health { return &health{pollers: map[proxy.Poller]polls{}} }

// poll answers one check.
func (h *health) poll(peer proxy.Poller) (passes bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	passes = h.failingSince.IsZero()
	p, known := h.pollers[peer]
	if !known && len(h.pollers) == maxPollers {
		maps.DeleteFunc(h.pollers, func(_ proxy.Poller, p polls) bool { return p.lapsed() })
	}
	switch {
	case passes && (known || len(h.pollers) < maxPollers):
		h.pollers[peer] = polls{last: time.Now()}
	case known && p.failures < failuresToNotice:
		h.pollers[peer] = polls{last: time.Now(), failures: p.failures + 1}
	}
	if !passes && known && !h.shedding.Load() {
		h.shedding.Store(h.givenUp())
	}
	return passes
}

// givenUp reports whether every load balancer that still polls has had its last failure.
func (h *health) givenUp() bool {
	for _, p := range h.pollers {
		if p.failures < failuresToNotice && !p.lapsed() {
			return false
		}
	}
	return true
}

func (h *health) setDraining(draining bool) { h.change(func() { h.draining = draining }) }

func (h *health) setStopping() { h.change(func() { h.stopping = true }) }

func (h *health) change(edit func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	edit()
	switch {
	case !h.draining && !h.stopping:
		h.failingSince = time.Time{}
		h.shedding.Store(false)
	case h.failingSince.IsZero():
		h.failingSince = time.Now()
	}
}

// noticed reports whether the path fails, and every load balancer has seen that, or has had the limit to see it.
func (h *health) noticed(limit time.Duration) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.failingSince.IsZero() {
		return false
	}
	for _, p := range h.pollers {
		if !p.knows() && !p.lapsed() {
			return time.Since(h.failingSince) >= limit
		}
	}
	return true
}
