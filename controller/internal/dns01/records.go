package dns01

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/wait"
)

// record is a TXT record that may be in DNS.
type record struct{ zone, name, value string }

func (r record) note() *tugv1.DnsChallengeRecord {
	return &tugv1.DnsChallengeRecord{Zone: r.zone, Name: r.name, Value: r.value}
}

// recordState keeps a record from being deleted while an order uses it. A CA may give a new order the challenge of one
// that was cut short, and so the value of a record that awaits deletion.
type recordState struct {
	// busy is held by the order that uses the record, or while it is being deleted.
	busy sync.Mutex
	// gone is set, under busy, once the state has left Solver.records.
	gone bool
}

// Publish writes the TXT record for a host's challenge, and returns once the zone's name servers have it. It tells
// waiting what it waits for. The record stays until release is called, which is due even after an error.
func (s *Solver) Publish(ctx context.Context, host, value string, waiting func(what string)) (release func(), err error) {
	release = func() {}
	z, name, err := s.currentZones().locate(ctx, s.network.Resolver, host)
	if err != nil {
		return release, err
	}
	servers, err := z.nameservers(ctx)
	if err != nil {
		return release, err
	}
	r := record{z.Name, name, value}
	state, left := s.claim(r)
	release = func() {
		state.busy.Unlock()
		s.sweepSoon()
	}
	if left {
		// Cloudflare refuses a record that it already has.
		if err := z.provider.remove(ctx, name, value); err != nil {
			return release, err
		}
	}
	if err := s.store.PutDNSChallenge(ctx, r.note()); err != nil {
		return release, failure("see the controller's log", "etcd failed: %v", err)
	}
	if err := z.provider.add(ctx, name, value); err != nil {
		return release, err
	}
	return release, s.awaitSpread(ctx, z, servers, r, waiting)
}

// claim returns a record's state with its lock held, and whether an earlier order has left the record.
func (s *Solver) claim(r record) (state *recordState, left bool) {
	for {
		s.mu.Lock()
		if state, left = s.records[r]; !left {
			state = &recordState{}
			state.busy.Lock()
			s.records[r] = state
			s.mu.Unlock()
			return state, false
		}
		s.mu.Unlock()
		state.busy.Lock()
		if !state.gone {
			return state, true
		}
		state.busy.Unlock()
	}
}

func (s *Solver) sweepSoon() { wait.Notify(s.wake) }

// Run deletes the records that no order uses, until ctx ends. What is left then is for the next leader.
func (s *Solver) Run(ctx context.Context) {
	for delay := s.timing.sweep; ; {
		var retry <-chan time.Time
		if s.sweep(ctx) {
			delay = s.timing.sweep
		} else {
			retry, delay = time.After(delay), min(2*delay, time.Hour)
		}
		select {
		case <-ctx.Done():
			return
		case <-s.wake:
		case <-retry:
		}
	}
}

// sweep reports whether every unused record is gone.
func (s *Solver) sweep(ctx context.Context) (clean bool) {
	s.mu.Lock()
	records := maps.Clone(s.records)
	s.mu.Unlock()
	// One failure is enough for a zone, whose provider may be down or limiting its rate.
	var failed []string
	for r, state := range records {
		if ctx.Err() != nil || slices.Contains(failed, r.zone) || !state.busy.TryLock() {
			continue
		}
		if err := s.delete(ctx, r, state); err != nil && ctx.Err() == nil {
			s.log.Warn("cannot delete a challenge's TXT record; trying again later", "name", r.name, "error", err)
			failed = append(failed, r.zone)
		}
		state.busy.Unlock()
	}
	return len(failed) == 0
}

func (s *Solver) delete(ctx context.Context, r record, state *recordState) error {
	if z := s.currentZones()[r.zone]; z == nil {
		s.log.Warn("a removed zone may still have a challenge's TXT record; delete it by hand", "name", r.name, "value", r.value)
	} else if err := z.provider.remove(ctx, r.name, r.value); err != nil {
		return err
	}
	if err := s.store.DeleteDNSChallenge(ctx, r.note()); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.records, r)
	state.gone = true
	return nil
}
