package store

import (
	"context"
	"errors"
	"fmt"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/concurrency"
	"google.golang.org/protobuf/encoding/protojson"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

const (
	// leaseSeconds is how long a silent leader keeps its place.
	leaseSeconds   = 5
	requestTimeout = 10 * time.Second
)

// ErrDeposed means that the term is over, and that the write changed nothing.
var ErrDeposed = errors.New("this controller is no longer the leader")

// Term is one controller's time as the leader.
type Term struct {
	*Store
	session  *concurrency.Session
	key      string
	revision int64
}

// Campaign waits until this controller is the leader. The caller must Resign.
func (s *Store) Campaign(ctx context.Context, self *tugv1.LeaderRecord) (*Term, error) {
	entry, err := encode(self)
	if err != nil {
		return nil, err
	}
	lease, err := s.freshLease(ctx, self.Id)
	if err != nil {
		return nil, fmt.Errorf("join the election: %w", err)
	}
	session, err := concurrency.NewSession(s.client, concurrency.WithLease(lease), concurrency.WithTTL(leaseSeconds))
	if err != nil {
		return nil, fmt.Errorf("join the election: %w", err)
	}

	// etcd's Campaign would go on waiting after its own entry had expired.
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(session.Ctx(), cancel)()
	election := concurrency.NewElection(session, electionPrefix)
	if err := election.Campaign(ctx, entry); err != nil {
		_ = session.Close()
		return nil, fmt.Errorf("wait for the election: %w", err)
	}
	return &Term{Store: s, session: session, key: election.Key(), revision: election.Rev()}, nil
}

// freshLease ends the entries that an earlier run of this controller left, so
// that a restart does not wait for them to expire. The data folder's lock shows
// that run to be dead, and fencing would stop it if it were not.
func (s *Store) freshLease(ctx context.Context, id string) (clientv3.LeaseID, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	entries, err := s.client.Get(ctx, electionPrefix+"/", clientv3.WithPrefix())
	if err != nil {
		return 0, err
	}
	for _, entry := range entries.Kvs {
		record := &tugv1.LeaderRecord{}
		if protojson.Unmarshal(entry.Value, record) == nil && record.Id == id {
			_, _ = s.client.Revoke(ctx, clientv3.LeaseID(entry.Lease)) // At worst it expires.
		}
	}
	lease, err := s.client.Grant(ctx, leaseSeconds)
	if err != nil {
		return 0, err
	}
	return lease.ID, nil
}

// Leader returns the controller that leads now, or nil if none does.
func (s *Store) Leader(ctx context.Context) (*tugv1.LeaderRecord, error) {
	response, err := s.client.Get(ctx, electionPrefix+"/", clientv3.WithFirstCreate()...)
	if err != nil || len(response.Kvs) == 0 {
		return nil, err
	}
	record := &tugv1.LeaderRecord{}
	return record, protojson.Unmarshal(response.Kvs[0].Value, record)
}

// Epoch places this term among all the cluster's terms.
func (t *Term) Epoch() *tugv1.Epoch {
	return &tugv1.Epoch{Generation: t.Generation, Revision: t.revision}
}

// Done is closed when the term's lease is lost. A write can find that out sooner.
func (t *Term) Done() <-chan struct{} { return t.session.Done() }

// Resign ends the term, and lets the next controller lead at once.
func (t *Term) Resign() { _ = t.session.Close() }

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
