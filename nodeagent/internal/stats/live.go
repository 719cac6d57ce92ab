package stats

import (
	"context"
	"sync"
	"time"

	"github.com/tugctl/tug/internal/wait"
)

const (
	// firstInterval is over how long rates are measured when no one has asked for longestInterval.
	firstInterval, longestInterval = 500 * time.Millisecond, 5 * time.Second
	// reuseFor bounds the work, however many watch.
	reuseFor = time.Second
	// livePatience lets two samples and firstInterval fit in the controller's wait.
	livePatience = 400 * time.Millisecond
)

// live gives the present rates to those who watch. It does nothing while no one does.
type live struct {
	sample func(ctx context.Context, patience time.Duration) *sample

	mu          sync.Mutex
	before, now *sample
}

// interval returns two samples, of which the second is recent.
func (l *live) interval(ctx context.Context) (before, now *sample) {
	// Others share the samples, so this caller's leaving must not spoil them.
	ctx = context.WithoutCancel(ctx)
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.now == nil || time.Since(l.now.at) > longestInterval {
		l.now = l.sample(ctx, livePatience)
		wait.Sleep(ctx, firstInterval)
	} else if time.Since(l.now.at) < reuseFor {
		return l.before, l.now
	}
	l.before, l.now = l.now, l.sample(ctx, livePatience)
	return l.before, l.now
}
