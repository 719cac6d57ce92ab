package logs

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tugctl/tug/controller/internal/errdefs"
	"github.com/tugctl/tug/internal/wait"
)

// retryDelay is the time between tries to read a node or a container.
const retryDelay = time.Second

// follow sends what the logs have and gain, through releases, restarts and lost connections, until the project is gone
// or the run has ended.
func (q *Query) follow(ctx context.Context, nodes map[string]*node) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	group, ctx := errgroup.WithContext(ctx)
	followers := map[string]*follower{}
	for ended := false; !ended; {
		view, err := q.View()
		if errors.Is(err, errdefs.NotFound) || err == nil && view.Owner.ProjectId != q.owner.ProjectId {
			view = View{Gone: true}
		} else if err != nil {
			cancel()
			_ = group.Wait()
			return err
		}
		ended = view.Gone || q.Request.Run != "" && !slices.Contains(view.OpenRuns, q.Request.Run)
		for name, v := range view.Nodes {
			if followers[name] != nil {
				continue
			}
			if nodes[name] == nil {
				nodes[name] = q.newNode(name)
				nodes[name].hasListed = true // It had nothing that is asked for.
			}
			if len(nodes[name].services(v)) > 0 {
				f := &follower{node: nodes[name], views: make(chan update, 1), idle: make(chan *source)}
				followers[name] = f
				group.Go(func() error { return f.run(ctx) })
			}
		}
		for name, f := range followers {
			f.tell(update{view.Nodes[name], ended})
		}
		if !ended {
			select {
			case <-view.Changed:
			case <-ctx.Done():
				return cmp.Or(group.Wait(), ctx.Err())
			}
		}
	}
	return group.Wait()
}

// An update is a node's part of a new view. Its NodeView is nil if the view has none.
type update struct {
	*NodeView
	last bool
}

// A follower follows the logs of one node, so that a node that does not answer delays no other.
type follower struct {
	*node
	// views holds the newest update.
	views chan update
	// idle gets each source whose reader has ended.
	idle    chan *source
	readers sync.WaitGroup
}

func (f *follower) tell(u update) {
	select {
	case <-f.views:
	default:
	}
	f.views <- u
}

func (f *follower) run(ctx context.Context) error {
	defer f.readers.Wait()
	reading, stop := context.WithCancel(ctx)
	defer stop()
	var (
		view     *NodeView
		listedAt string
		retry    <-chan time.Time
	)
	for {
		select {
		case u := <-f.views:
			if u.NodeView != nil {
				view = u.NodeView
			} else if view != nil {
				view = &NodeView{Ran: view.Ran, KeepsNone: view.KeepsNone}
			}
			if u.last {
				stop()
				return f.finish(ctx, view)
			}
		case s := <-f.idle:
			if s.busy = false; *s.readAt != listedAt {
				listedAt = "" // The list passed it over while it was busy.
			}
		case <-retry:
			retry, listedAt = nil, ""
		case <-ctx.Done():
			return ctx.Err()
		}
		if view == nil {
			continue
		}
		if now := view.progress(); now != listedAt {
			if err := f.relist(ctx, view); err != nil {
				return err
			}
			if listedAt = now; f.problem != "" && view.Online {
				retry = time.After(retryDelay)
			}
		}
		f.startReaders(reading, view, listedAt)
	}
}

// relist takes in the new logs. All that a container has said is new if it was created after the query began.
func (f *follower) relist(ctx context.Context, view *NodeView) error {
	known := map[*source]bool{}
	for _, s := range f.sources {
		known[s] = true
	}
	isFirst := !f.hasListed
	if err := f.list(ctx, view); err != nil {
		return err
	}
	for _, s := range f.sources {
		if known[s] {
			continue
		}
		// Only a node that was away when the query began has older containers that the query has not seen.
		if began := f.query.began; !isFirst || s.byKey || s.log.CreatedAt.AsTime().After(began) {
			s.options.Tail = nil
		} else if s.isRemoved() && !f.query.wantsRemoved() {
			s.done = s.log.RemovedAt.AsTime().Before(began)
		}
	}
	return f.tellOfNewGaps()
}

// startReaders reads each log that may have more. A read without a problem ends only when its container stops.
func (f *follower) startReaders(ctx context.Context, view *NodeView, progress string) {
	for _, s := range f.sources {
		if s.busy || s.done || s.readAt != nil && *s.readAt == progress && (s.problem == "" || !view.Online) {
			continue
		}
		s.busy, s.readAt = true, &progress
		f.readers.Go(func() {
			// If the operator's stream fails, its context ends.
			if _ = s.read(ctx, true, f.query.send); s.problem != "" {
				wait.Sleep(ctx, retryDelay)
			}
			select {
			case f.idle <- s:
			case <-ctx.Done():
			}
		})
	}
}

// finish sends the rest of each log, once the readers have been stopped.
func (f *follower) finish(ctx context.Context, view *NodeView) error {
	if f.readers.Wait(); view == nil {
		return nil
	}
	for _, s := range f.sources {
		s.busy = false
	}
	if err := f.relist(ctx, view); err != nil {
		return err
	}
	return f.query.merge(ctx, slices.SortedFunc(maps.Values(f.sources), byCreation))
}
