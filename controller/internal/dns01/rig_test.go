package dns01

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/test/hosts"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("want an error with %q, got %v", text, err)
	}
}

// rig is a solver whose network leads only to the test's own servers. It is also the solver's store.
type rig struct {
	*Solver
	t *testing.T

	storeMu sync.Mutex
	stored  map[string]*tugv1.DnsZone
	notes   map[record]*tugv1.DnsChallengeRecord
}

// newRig takes the real address of each one that may be dialled. The machine's resolver is "resolver".
func newRig(t *testing.T, routes map[string]string) *rig {
	r := &rig{t: t, stored: map[string]*tugv1.DnsZone{}, notes: map[record]*tugv1.DnsChallengeRecord{}}
	dial := func(ctx context.Context, _, address string) (net.Conn, error) {
		if routes[address] == "" {
			return nil, errors.New("no route to " + address)
		}
		return new(net.Dialer).DialContext(ctx, "tcp", routes[address])
	}
	resolver := &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return dial(ctx, "tcp", "resolver")
	}}
	r.elect(Network{Dial: dial, Resolver: resolver})
	return r
}

// elect replaces the solver, as a new leader does.
func (r *rig) elect(network Network) {
	var err error
	r.Solver, err = New(r.t.Context(), r, network, slog.New(slog.NewTextHandler(r.t.Output(), nil)))
	must(r.t, err)
	r.timing = timing{try: time.Minute, spread: time.Minute, firstPoll: time.Millisecond, lastPoll: 20 * time.Millisecond, sweep: time.Millisecond}
}

func (r *rig) run() {
	var running sync.WaitGroup
	solver := r.Solver
	running.Go(func() { solver.Run(r.t.Context()) })
	r.t.Cleanup(running.Wait)
}

func (r *rig) publish(host, value string) (release func(), err error) {
	return r.Publish(r.t.Context(), host, value, func(string) {})
}

func (r *rig) awaitNotes(n int) {
	r.t.Helper()
	hosts.Eventually(r.t, time.Minute, "the notes of records to go", func() error {
		if notes, _ := r.DNSChallenges(r.t.Context()); len(notes) != n {
			return errors.New("some are left")
		}
		return nil
	})
}

func (r *rig) locked(f func()) error {
	r.storeMu.Lock()
	defer r.storeMu.Unlock()
	f()
	return nil
}

func (r *rig) DNSZones(context.Context) ([]*tugv1.DnsZone, error) {
	return slices.Collect(maps.Values(r.stored)), nil
}

func (r *rig) PutDNSZone(_ context.Context, zone *tugv1.DnsZone) error {
	return r.locked(func() { r.stored[zone.Name] = zone })
}

func (r *rig) DeleteDNSZone(_ context.Context, name string) error {
	return r.locked(func() { delete(r.stored, name) })
}

func (r *rig) DNSChallenges(context.Context) (notes []*tugv1.DnsChallengeRecord, err error) {
	err = r.locked(func() { notes = slices.Collect(maps.Values(r.notes)) })
	return notes, err
}

func (r *rig) PutDNSChallenge(_ context.Context, n *tugv1.DnsChallengeRecord) error {
	return r.locked(func() { r.notes[record{n.Zone, n.Name, n.Value}] = n })
}

func (r *rig) DeleteDNSChallenge(_ context.Context, n *tugv1.DnsChallengeRecord) error {
	return r.locked(func() { delete(r.notes, record{n.Zone, n.Name, n.Value}) })
}
