// Package dns01 keeps the cluster's DNS zones, and publishes in them the TXT records that answer ACME's DNS-01
// challenges, for the length of a term.
//
// A record is noted in etcd before it is written, so whoever leads next deletes what a crash has left. Records are
// added and deleted by name and value, never replaced, so orders share a name with each other and with other programs.
// The package asks only the zones' own servers and the machine's resolver.
package dns01

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/tugctl/tug/controller/internal/errdefs"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

const (
	challengeLabel = "_acme-challenge."
	// requestTimeout bounds one request to a provider.
	requestTimeout = 10 * time.Second
)

// Store is the part of etcd that holds zones and the notes of records.
type Store interface {
	DNSZones(context.Context) ([]*tugv1.DnsZone, error)
	PutDNSZone(context.Context, *tugv1.DnsZone) error
	DeleteDNSZone(ctx context.Context, name string) error
	DNSChallenges(context.Context) ([]*tugv1.DnsChallengeRecord, error)
	PutDNSChallenge(context.Context, *tugv1.DnsChallengeRecord) error
	DeleteDNSChallenge(context.Context, *tugv1.DnsChallengeRecord) error
}

// Network is the way to providers and name servers.
type Network struct {
	Dial     func(ctx context.Context, network, address string) (net.Conn, error)
	Resolver *net.Resolver
	HTTP     http.RoundTripper
}

// SystemNetwork returns the machine's own network and resolver.
func SystemNetwork() Network {
	return Network{Dial: new(net.Dialer).DialContext, Resolver: net.DefaultResolver, HTTP: http.DefaultTransport}
}

// Error is a failure of DNS or of a provider. It holds no token or key.
type Error struct{ Cause, Fix string }

func (e *Error) Error() string { return e.Cause + "; " + e.Fix }

func failure(fix, format string, args ...any) error {
	return &Error{Cause: fmt.Sprintf(format, args...), Fix: fix}
}

// Solver publishes challenges in the cluster's zones.
type Solver struct {
	store   Store
	network Network
	log     *slog.Logger
	timing  timing
	// wake tells Run that a record is no longer in use.
	wake chan struct{}
	// editing is held while a change to the zones is checked and stored.
	editing sync.Mutex

	mu      sync.Mutex
	zones   zoneSet
	records map[record]*recordState
}

// New loads the zones, and the records that earlier terms have left. It contacts no provider.
func New(ctx context.Context, store Store, network Network, log *slog.Logger) (*Solver, error) {
	s := &Solver{
		store: store, network: network, log: log, timing: defaultTiming, wake: make(chan struct{}, 1),
		records: map[record]*recordState{},
	}
	zones, err := store.DNSZones(ctx)
	if err != nil {
		return nil, err
	}
	for _, settings := range zones {
		s.zones = s.zones.with(newZone(settings, network))
	}
	left, err := store.DNSChallenges(ctx)
	for _, r := range left {
		s.records[record{r.Zone, r.Name, r.Value}] = &recordState{}
	}
	return s, err
}

func (s *Solver) currentZones() zoneSet {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.zones
}

func (s *Solver) setZones(zones zoneSet) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.zones = zones
}

// Covers reports whether a host is proved by DNS-01. It does no I/O.
func (s *Solver) Covers(host string) bool { return s.currentZones().covers(host) }

// Hides reports whether a host resolves through a wildcard record, and would stop while its challenge is published.
func (s *Solver) Hides(ctx context.Context, host string) (bool, error) {
	return s.currentZones().hides(ctx, host)
}

// Zones describes the zones in order of name, without their secrets.
func (s *Solver) Zones() (list []*tugv1.DnsZone) {
	for _, z := range model.InKeyOrder(s.currentZones()) {
		described := proto.CloneOf(z.DnsZone)
		described.Secret = ""
		list = append(list, described)
	}
	return list
}

// SetZone tries a valid zone, and stores it if it works. It must still cover those of hosts that are wildcards.
func (s *Solver) SetZone(ctx context.Context, settings *tugv1.DnsZone, hosts []string) error {
	s.editing.Lock()
	defer s.editing.Unlock()
	z, before := newZone(settings, s.network), s.currentZones()
	after := before.with(z)
	if err := checkWildcards(before, after, hosts); err != nil {
		return err
	}
	if err := s.try(ctx, after, z); err != nil {
		return errdefs.Refused.Wrap(err)
	}
	// A caller that leaves now must not part memory from etcd.
	if err := s.store.PutDNSZone(context.WithoutCancel(ctx), settings); err != nil {
		return errdefs.Unavailable.Wrap(err)
	}
	s.setZones(after)
	s.sweepSoon()
	return nil
}

// RemoveZone forgets a zone, unless a wildcard among hosts depends on it.
func (s *Solver) RemoveZone(ctx context.Context, name string, hosts []string) error {
	s.editing.Lock()
	defer s.editing.Unlock()
	before := s.currentZones()
	if before[name] == nil {
		return errdefs.NotFound.Errorf("there is no zone %.260q; see `tugctl dns ls`", name)
	}
	after := before.without(name)
	if err := checkWildcards(before, after, hosts); err != nil {
		return err
	}
	if err := s.store.DeleteDNSZone(context.WithoutCancel(ctx), name); err != nil {
		return errdefs.Unavailable.Wrap(err)
	}
	s.setZones(after)
	s.sweepSoon()
	return nil
}

// checkWildcards refuses a change after which a wildcard host could not be renewed.
func checkWildcards(before, after zoneSet, hosts []string) error {
	i := slices.IndexFunc(hosts, func(host string) bool {
		return strings.HasPrefix(host, "*.") && before.covers(host) && !after.covers(host)
	})
	if i < 0 {
		return nil
	}
	return errdefs.Refused.Errorf("the certificate of %s could no longer be renewed; "+
		`first remove that route, set its tls to "custom", or add another zone that covers it`, hosts[i])
}

// try writes and deletes a record where the zone's first challenge would go, and sees that a name server answers.
func (s *Solver) try(ctx context.Context, zones zoneSet, z *zone) error {
	const value = "tug-check"
	ctx, cancel := context.WithTimeout(ctx, s.timing.try)
	defer cancel()
	servers, err := z.nameservers(ctx)
	if err != nil {
		return err
	}
	hides, err := zones.hides(ctx, z.domains()[0])
	if err != nil {
		return err
	}
	holder, name, err := zones.locate(ctx, s.network.Resolver, z.domains()[0])
	if err != nil || holder != z || hides {
		// Each host under the domain may have a CNAME, or an address, of its own.
		name = challengeLabel + value + "." + z.Name
	}
	// The first deletion is for a check that was cut short.
	for _, step := range []func(context.Context, string, string) error{z.provider.remove, z.provider.add, z.provider.remove} {
		if err := step(ctx, name, value); err != nil {
			return err
		}
	}
	if z.Wait != nil {
		return nil
	}
	if poll := s.poll(ctx, servers, name, value); len(poll.silent) == len(servers) {
		return poll.unanswered(z)
	}
	return nil
}
