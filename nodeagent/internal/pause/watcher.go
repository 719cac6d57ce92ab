package pause

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/docker/docker/api/types/events"
	"github.com/docker/docker/api/types/filters"
	"github.com/docker/docker/client"
)

// watcher follows Docker's events, to learn when each of some containers was first resumed, stopped or started.
type watcher struct {
	// disturbed is closed at the first such change of any container, or when the events end.
	disturbed chan struct{}
	// ended is closed when the events end.
	ended   chan struct{}
	changes map[string]*change
}

// change has its time once seen is closed.
type change struct {
	seen chan struct{}
	at   time.Time
}

// watch follows the events from the given time until ctx ends.
func watch(ctx context.Context, docker *client.Client, ids []string, since time.Time) *watcher {
	return watchBetween(ctx, docker, ids, events.ListOptions{Since: stamp(since)})
}

func watchBetween(ctx context.Context, docker *client.Client, ids []string, options events.ListOptions) *watcher {
	w := &watcher{disturbed: make(chan struct{}), ended: make(chan struct{}), changes: map[string]*change{}}
	options.Filters = filters.NewArgs(filters.Arg("type", string(events.ContainerEventType)))
	for _, action := range []events.Action{events.ActionUnPause, events.ActionDie, events.ActionStart} {
		options.Filters.Add("event", string(action))
	}
	for _, id := range ids {
		w.changes[id] = &change{seen: make(chan struct{})}
	}
	messages, failed := docker.Events(ctx, options)
	disturb := sync.OnceFunc(func() { close(w.disturbed) })
	go func() {
		for {
			select {
			case m := <-messages:
				if c := w.changes[m.Actor.ID]; c != nil && !isClosed(c.seen) {
					c.at = time.Unix(0, m.TimeNano)
					close(c.seen)
					disturb()
				}
			case <-failed: //nolint:errcheck // However the events end, no more will come.
				close(w.ended)
				disturb()
				return
			}
		}
	}()
	return w
}

func (w *watcher) firstChange(id string) (at time.Time, changed bool) {
	if c := w.changes[id]; isClosed(c.seen) {
		return c.at, true
	}
	return time.Time{}, false
}

func (w *watcher) awaitChange(ctx context.Context, id string) {
	select {
	case <-w.changes[id].seen:
	case <-w.ended:
	case <-ctx.Done():
	}
}

func (w *watcher) lost() bool { return isClosed(w.ended) }

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func stamp(t time.Time) string { return fmt.Sprintf("%d.%09d", t.Unix(), t.Nanosecond()) }
