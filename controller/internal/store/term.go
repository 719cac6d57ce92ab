package store

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/protobuf/proto"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/compat"
)

const requestTimeout = 10 * time.Second

// ErrDeposed means that the term is over, and that the write changed nothing.
var ErrDeposed = errors.New("this controller is no longer the leader")

// Term is one controller's time as the leader.
type Term struct {
	*Store
	// lease holds the entry in the election, which has this key and was made at this revision.
	lease    atomic.Pointer[clientv3.LeaseGrantResponse]
	key      string
	revision int64
	schema   atomic.Uint32
	life     context.Context
	end      context.CancelFunc
}

// Campaign waits until this controller is the leader. The caller must Resign.
func (s *Store) Campaign(ctx context.Context, self *tugv1.LeaderRecord) (*Term, error) {
	own := *s
	t := &Term{Store: &own}
	t.life, t.end = context.WithCancel(context.WithoutCancel(ctx))
	err := t.enter(ctx, self)
	if err == nil {
		go t.renew()
		err = t.awaitTurn(ctx)
	}
	if err != nil {
		t.Resign()
		return nil, fmt.Errorf("stand for election: %w", err)
	}
	return t, nil
}

// enter first ends the entries that an earlier run of this controller left, so
// that a restart does not wait for them to expire. The data folder's lock shows
// that run to be dead, and fencing would stop it if it were not.
func (t *Term) enter(ctx context.Context, self *tugv1.LeaderRecord) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	entry, err := encode(self)
	if err != nil {
		return err
	}
	if err := t.Unseat(ctx, self.Id); err != nil {
		return err
	}
	lease, err := t.client.Grant(ctx, leaseSeconds)
	if err != nil {
		return err
	}
	t.lease.Store(lease)
	t.key = fmt.Sprintf("%s/%x", electionPrefix, lease.ID)
	put, err := t.client.Put(ctx, t.key, entry, clientv3.WithLease(lease.ID))
	if err != nil {
		return err
	}
	t.revision = put.Header.Revision
	return nil
}

// awaitTurn returns once the term's entry is the oldest, with the generation as it is then.
func (t *Term) awaitTurn(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(t.life, cancel)()
	for roll, err := range t.Rolls(ctx) {
		if errors.Is(err, ErrUnreadable) {
			return err
		}
		if err == nil && len(roll.entries) > 0 && roll.entries[0].revision == t.revision {
			t.Generation = roll.Generation
			t.schema.Store(roll.cluster.SchemaVersion)
			return nil
		}
	}
	return errors.New("its lease in etcd has run out")
}

// Unseat ends a controller's entries in the election, and so its term if it leads.
func (s *Store) Unseat(ctx context.Context, id string) error {
	roll, err := s.Roll(ctx)
	if err != nil {
		return err
	}
	for _, entry := range roll.entries {
		if entry.record.Id == id {
			_, _ = s.client.Revoke(ctx, entry.lease) // At worst it expires.
		}
	}
	return nil
}

// Epoch places this term among all the cluster's terms.
func (t *Term) Epoch() *tugv1.Epoch {
	return &tugv1.Epoch{Generation: t.Generation, Revision: t.revision}
}

// Done is closed when the term's lease is lost. A write can find that out sooner.
func (t *Term) Done() <-chan struct{} { return t.life.Done() }

// Resign ends the term, and lets the next controller lead at once.
func (t *Term) Resign() {
	defer t.end()
	if lease := t.lease.Load(); lease != nil {
		t.revoke(lease.ID)
	}
}

// put is write for one record.
func (t *Term) put(ctx context.Context, key string, record proto.Message, options ...clientv3.OpOption) error {
	value, err := encode(compat.AtLevel(record, t.Schema()))
	if err != nil {
		return err
	}
	return t.write(ctx, clientv3.OpPut(key, value, options...))
}

// write applies ops if, and only if, the term still holds.
func (t *Term) write(ctx context.Context, ops ...clientv3.Op) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	response, err := t.client.Txn(ctx).
		If(clientv3.Compare(clientv3.CreateRevision(t.key), "=", t.revision)).
		Then(ops...).
		Commit()
	if err != nil {
		return fmt.Errorf("write to etcd: %w", err)
	}
	if !response.Succeeded {
		return ErrDeposed
	}
	return nil
}
