package accesslog

import (
	"context"
	"slices"
	"sync"
	"time"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/wait"
)

const (
	// retryDelay is the time between tries to read a node.
	retryDelay = time.Second
	// holdTime is the least that a new entry waits for older ones from other nodes, unless more than maxHeld wait.
	holdTime, maxHeld = 400 * time.Millisecond, 16 * batchEntries
)

// follow sends what the logs gain, through releases and nodes' absences, until the project is removed.
func (q Query) follow(ctx context.Context, sources map[string]*source) error {
	var readers sync.WaitGroup
	defer readers.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	parts, reading := make(chan part), map[string]context.CancelFunc{}
	var (
		w  window
		id *string
	)
	for {
		plans, changed, err := q.Plans()
		if err != nil {
			return err
		}
		for node, stop := range reading {
			if plans[node] == nil {
				stop()
				delete(reading, node)
			}
		}
		for node, plan := range plans {
			if id == nil {
				id = new(plan.GetProjectId())
			} else if *id != plan.GetProjectId() {
				changed = nil // This is a new project with the same name.
			}
			if reading[node] != nil {
				continue
			}
			s := sources[node]
			if delete(sources, node); s == nil {
				s = q.newSource(node)
			}
			ctx, stop := context.WithCancel(ctx)
			reading[node] = stop
			readers.Go(func() { q.keepReading(ctx, s, plan, parts) })
		}
		servers := serversOf(plans)
		if changed == nil {
			return q.sendEntries(w.takeAll(), servers)
		}
		if err := q.relay(ctx, parts, &w, servers, changed); err != nil {
			return err
		}
	}
}

func (q Query) keepReading(ctx context.Context, s *source, plan *tugv1.NodePlan, parts chan<- part) {
	s.options.Follow, s.options.Tail = true, nil
	for q.read(ctx, s, plan, parts); wait.Sleep(ctx, retryDelay); {
		q.read(ctx, s, plan, parts)
	}
}

// relay sends the nodes' parts until the plans change.
func (q Query) relay(ctx context.Context, parts <-chan part, w *window, servers servers, changed <-chan struct{}) (err error) {
	for err == nil {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-changed:
			return nil
		case <-w.due:
			err = q.sendEntries(w.takeDue(), servers)
		case p := <-parts:
			w.add(p.entries())
			if err = q.sendGap(p); err == nil && len(w.held) > maxHeld {
				err = q.sendEntries(w.takeDue(), servers)
			}
		}
	}
	return err
}

// A window holds new entries for a moment, to put those of several nodes in order. It trusts no node's clock to say when.
type window struct {
	held []*tugv1.AccessEntry
	// When due fires, the entries up to last have waited long enough.
	due  <-chan time.Time
	last *tugv1.AccessEntry
}

func (w *window) add(entries []*tugv1.AccessEntry) {
	if w.held = append(w.held, entries...); w.due == nil && len(w.held) > 0 {
		w.due, w.last = time.After(holdTime), slices.MaxFunc(w.held, byTime)
	}
}

func (w *window) takeDue() []*tugv1.AccessEntry {
	last := w.last
	all := w.takeAll()
	end := slices.IndexFunc(all, func(e *tugv1.AccessEntry) bool { return byTime(e, last) > 0 })
	if end < 0 {
		return all
	}
	w.add(all[end:])
	return all[:end]
}

func (w *window) takeAll() []*tugv1.AccessEntry {
	all := w.held
	*w = window{}
	slices.SortStableFunc(all, byTime)
	return all
}
