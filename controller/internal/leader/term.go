package leader

import (
	"context"
	"sync"
	"time"

	"github.com/tugctl/tug/controller/internal/errdefs"
	"github.com/tugctl/tug/controller/internal/events"
	"github.com/tugctl/tug/controller/internal/store"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/wait"
)

// errTermOver is the answer to every call once a write has failed.
var errTermOver = errdefs.Unavailable.Errorf("the controller has lost touch with etcd, or is no longer the leader")

// term is the one lock over the leader's state, and the one way to store a change.
type term struct {
	etcd *store.Term
	now  func() time.Time
	// ctx ends with the term. Writes use it, not their caller's context: a
	// client that hangs up must not leave a write in doubt.
	ctx context.Context
	end context.CancelCauseFunc

	mu     sync.Mutex
	events *events.Log
	// recorded is notified of each event.
	recorded wait.Broadcast
}

func newTerm(etcd *store.Term, log *events.Log, now func() time.Time) *term {
	t := &term{etcd: etcd, events: log, now: now}
	t.ctx, t.end = context.WithCancelCause(context.Background())
	return t
}

// locked runs f with the state to itself, unless the term is over.
func (t *term) locked(f func() error) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.ctx.Err() != nil {
		return errTermOver
	}
	return f()
}

// locked is term.locked for a function with a result.
func locked[T any](t *term, f func() (T, error)) (result T, err error) {
	err = t.locked(func() error {
		result, err = f()
		return err
	})
	return result, err
}

// newBatch returns a batch, which must be committed before the lock is released.
func (t *term) newBatch() *store.Batch { return t.etcd.NewBatch() }

// record adds events to a batch, after the write that they describe.
func (t *term) record(batch *store.Batch, list ...*tugv1.Event) {
	for _, event := range list {
		if kept, dropped := t.events.Add(event, t.now()); kept {
			batch.PutEvent(event, dropped)
			t.recorded.Notify()
		}
	}
}

// commit stores a batch, followed by any events, or else ends the term.
func (t *term) commit(batch *store.Batch, list ...*tugv1.Event) error {
	t.record(batch, list...)
	if err := batch.Commit(t.ctx); err != nil {
		t.end(err)
		return errTermOver
	}
	return nil
}
