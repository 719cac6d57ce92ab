package store

import (
	"context"
	"errors"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
)

const (
	// leaseSeconds is how long a silent leader keeps its place.
	leaseSeconds = 5
	renewEvery   = time.Second
	// A renewal can go to a member of etcd that has frozen, so it is soon tried anew.
	renewTimeout = 1500 * time.Millisecond
	// maxMissed renewals in a row end a term. They are counted, not timed, so
	// that a leader which got no CPU for a while asks etcd before it gives up.
	maxMissed = leaseSeconds
)

// renew keeps the lease until the term ends, and ends the term if it cannot.
func (t *Term) renew() {
	defer t.end()
	tick := time.NewTicker(renewEvery)
	defer tick.Stop()
	for missed := 0; missed < maxMissed; missed++ {
		select {
		case <-tick.C:
		case <-t.life.Done():
			return
		}
		lease := t.lease.Load()
		ctx, cancel := context.WithTimeout(t.life, renewTimeout)
		renewal, err := t.client.KeepAliveOnce(ctx, lease.ID)
		cancel()
		if errors.Is(err, rpctypes.ErrLeaseNotFound) {
			return
		} else if err != nil {
			continue
		}
		missed = -1
		if renewal.GetRaftTerm() > lease.GetRaftTerm() && !t.changeLease() {
			return
		}
	}
}

// changeLease moves the entry to a new lease, and reports whether the term goes on.
//
// It follows each election in etcd. A member that froze while it led there has missed every renewal since, and
// as it wakes it can revoke all the leases it knows before it hears of its successor: etcd's guard against
// that (ensureLeadership) is satisfied by the first tick of the member's own clock.
func (t *Term) changeLease() bool {
	ctx, cancel := context.WithTimeout(t.life, renewTimeout)
	defer cancel()
	lease, err := t.client.Grant(ctx, leaseSeconds)
	if err != nil {
		return true // The next renewal tries again.
	}
	// After a failed write there is no telling which lease holds the entry.
	if err := t.write(t.life, clientv3.OpPut(t.key, "", clientv3.WithIgnoreValue(), clientv3.WithLease(lease.ID))); err != nil {
		t.revoke(lease.ID)
		return false
	}
	t.lease.Store(lease) // The old one holds nothing now, and expires.
	return true
}

func (t *Term) revoke(lease clientv3.LeaseID) {
	ctx, cancel := context.WithTimeout(context.Background(), renewTimeout)
	defer cancel()
	_, _ = t.client.Revoke(ctx, lease) // At worst it expires.
}
