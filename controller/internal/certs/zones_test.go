package certs

import (
	"bytes"
	"errors"
	"slices"
	"testing"

	"github.com/miekg/dns"

	"github.com/tugctl/tug/controller/internal/errdefs"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/test/knot"
)

const wildcard = "*.example.test"

func zoneAt(server *knot.Server) *tugv1.DnsZone {
	key := &tugv1.Rfc2136Dns{Server: server.Address, KeyName: knot.KeyName, KeyAlgorithm: "hmac-sha256"}
	return &tugv1.DnsZone{
		Name: "example.test", Secret: knot.Secret, Nameservers: []string{server.Address},
		Provider: &tugv1.DnsZone_Rfc2136{Rfc2136: key},
	}
}

func TestHostsInAZoneAreProvedThereAndOthersOverHTTP(t *testing.T) {
	r := newRig(t, 0)
	server := knot.Start(t, nil, map[string]string{"example.test": "_acme-challenge TXT theirs\n_acme-challenge.api CNAME moved"})
	r.pebble.ResolveTXT(server)
	resolve(r.pebble, "other.test")
	r.lead(settingsFor(r.pebble))
	if r.CheckHost(wildcard) == nil || r.CheckHost("*.app.localhost") != nil {
		t.Error("with no zone, only a local wildcard can have a certificate")
	}
	r.Want("shop", []string{app})
	r.awaitProblem(app, "tugctl dns add")
	must(t, r.SetZone(t.Context(), zoneAt(server)))
	r.awaitCertificate(app)

	r.lead(settingsFor(r.pebble))
	must(t, r.CheckHost(wildcard))
	names := []string{wildcard, "example.test", api, "other.test"}
	r.Want("shop", append(names, "*.app.localhost"))
	for _, name := range names {
		host := r.awaitCertificate(name)
		must(t, verify(host.Certificate, r.pebble.Roots()))
		if host.Status.DnsChallenge != (name != "other.test") {
			t.Errorf("the status is %v", host.Status)
		}
	}
	must(t, verify(r.awaitCertificate("*.app.localhost").Certificate, poolOf(r.LocalCA())))
	server.AwaitTXT("_acme-challenge.example.test", "theirs")
	server.AwaitTXT("moved.example.test")

	dump, err := r.store.Dump(t.Context())
	must(t, err)
	if !slices.ContainsFunc(dump.Records, func(record *tugv1.BackupRecord) bool {
		return record.Key == "/tug/v1/dns/zones/example.test" && !bytes.Contains(record.Value, []byte(knot.Secret))
	}) {
		t.Error("a backup would not hold the zone, sealed")
	}

	narrow := zoneAt(server)
	narrow.Domains = []string{app}
	for _, err := range []error{r.RemoveZone(t.Context(), "example.test"), r.SetZone(t.Context(), narrow)} {
		if !errors.Is(err, errdefs.Refused) {
			t.Errorf("leaving a wildcard without its zone gives %v", err)
		}
	}
	r.Want("shop", nil)
	must(t, r.RemoveZone(t.Context(), "example.test"))
	if r.lead(settingsFor(r.pebble)); len(r.Zones()) > 0 {
		t.Errorf("the next leader has %v", r.Zones())
	}
}

func TestAnOrderThatWaitsForDNSSaysSoAndOutlivesItsLeader(t *testing.T) {
	r := newRig(t, 0)
	zones := map[string]string{"example.test": ""}
	primary, stale := knot.Start(t, nil, zones), knot.Start(t, nil, zones)
	r.pebble.ResolveTXT(stale)
	r.lead(settingsFor(r.pebble))
	zone := zoneAt(primary)
	zone.Nameservers = []string{stale.Address}
	must(t, r.SetZone(t.Context(), zone))
	r.Want("shop", []string{wildcard})
	r.await(wildcard, "a wait", func(h Host) bool {
		return h.Status.WaitingFor == "the TXT record at _acme-challenge.example.test to reach "+stale.Address
	})

	r.lead(settingsFor(r.pebble))
	primary.AwaitTXT("_acme-challenge.example.test")
	must(t, r.SetZone(t.Context(), zoneAt(primary)))
	r.Want("shop", []string{wildcard})
	r.awaitProblem(wildcard, "not a private view")
	r.pebble.ResolveTXT(primary)
	r.Retry("shop")
	r.awaitCertificate(wildcard)
}

func TestNoChallengeHidesAHostBehindAWildcardRecord(t *testing.T) {
	const own, deep = "own.example.test", "*.apps.example.test"
	r := newRig(t, 0)
	server := knot.Start(t, nil, map[string]string{"example.test": "* A 192.0.2.1\nown A 192.0.2.1"})
	r.pebble.ResolveTXT(whileResolving{server, t, []string{app, api, own, "one.apps.example.test"}})
	resolve(r.pebble, app)
	r.lead(settingsFor(r.pebble))
	must(t, r.SetZone(t.Context(), zoneAt(server)))
	r.Want("shop", []string{app, api, own, wildcard, deep})
	for host, byDNS := range map[string]bool{app: false, own: true, wildcard: true} {
		if status := r.awaitCertificate(host).Status; status.DnsChallenge != byDNS {
			t.Errorf("the status is %v", status)
		}
	}
	r.awaitProblem(api, "could not validate", "an A or AAAA record of its own")
	r.awaitProblem(deep, "add a record for "+deep)
}

// whileResolving fails a test if a host has no address when the CA asks a question.
type whileResolving struct {
	*knot.Server
	t     *testing.T
	hosts []string
}

func (w whileResolving) Ask(name string, kind uint16) ([]dns.RR, error) {
	for _, host := range w.hosts {
		if records, err := w.Server.Ask(host, dns.TypeA); len(records) == 0 && err == nil {
			w.t.Errorf("%s has no address while the CA looks at %s", host, name)
		}
	}
	return w.Server.Ask(name, kind)
}
