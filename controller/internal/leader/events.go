package leader

import (
	"time"

	"github.com/tugctl/tug/controller/internal/store"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// Record stores an event, of which the caller sets all but the ID and the time.
// It costs a write to etcd, so code that has a batch uses record.
func (l *Leader) Record(event *tugv1.Event) error {
	return l.locked(func() error {
		batch := l.term.NewBatch()
		l.record(batch, event)
		return l.commit(batch)
	})
}

// record adds events to a batch, after the write that they tell of. The batch
// must be committed before the lock is let go.
func (l *Leader) record(batch *store.Batch, events ...*tugv1.Event) {
	for _, event := range events {
		if kept, dropped := l.events.Add(event, time.Now()); kept {
			batch.PutEvent(event, dropped)
			close(l.recorded)
			l.recorded = make(chan struct{})
		}
	}
}

// Events returns the events after an ID, which must not be changed, and a channel that is closed at the next.
func (l *Leader) Events(after uint64) (events []*tugv1.Event, more <-chan struct{}, err error) {
	err = l.locked(func() error {
		events, more = l.events.After(after), l.recorded
		return nil
	})
	return events, more, err
}
