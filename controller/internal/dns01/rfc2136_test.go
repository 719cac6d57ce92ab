package dns01

import (
	"net"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/validate"
	"github.com/tugctl/tug/test/knot"
)

const challenge = "_acme-challenge.example.test"

func knotZone(name string, domains ...string) *tugv1.DnsZone {
	key := &tugv1.Rfc2136Dns{Server: "primary:53", KeyName: knot.KeyName, KeyAlgorithm: "hmac-sha256"}
	return &tugv1.DnsZone{Name: name, Domains: domains, Secret: knot.Secret, Provider: &tugv1.DnsZone_Rfc2136{Rfc2136: key}}
}

// startKnot returns a server, and the routes to it as a primary and as its zones' name server.
func startKnot(t *testing.T, zones map[string]string) (*knot.Server, map[string]string) {
	t.Parallel()
	server := knot.Start(t, nil, zones)
	ip, _, _ := net.SplitHostPort(server.Address)
	return server, map[string]string{"primary:53": server.Address, ip + ":53": server.Address}
}

func TestAMistakeInAZoneIsNamedAndNothingIsStored(t *testing.T) {
	server, routes := startKnot(t, map[string]string{"example.test": "sub A 192.0.2.1"})
	r := newRig(t, routes)
	for _, c := range []struct {
		spoil func(*tugv1.DnsZone)
		want  string
	}{
		{func(z *tugv1.DnsZone) { z.Secret = "d3Jvbmc=" }, "another secret for the key tug"},
		{func(z *tugv1.DnsZone) { z.GetRfc2136().KeyName = "tog" }, "does not accept the hmac-sha256 key tog"},
		{func(z *tugv1.DnsZone) { z.GetRfc2136().KeyAlgorithm = "hmac-sha512" }, "does not accept the hmac-sha512 key"},
		{func(z *tugv1.DnsZone) { z.GetRfc2136().Server = "gone:53" }, "gone:53 does not answer"},
		{func(z *tugv1.DnsZone) { z.Name = "exmaple.test" }, "has no zone exmaple.test"},
		{func(z *tugv1.DnsZone) { z.Name = "sub.example.test" }, "give a part of a zone with --domain"},
		{func(z *tugv1.DnsZone) { z.Nameservers = []string{"gone:53"} }, "no name server of example.test answers"},
	} {
		zone := knotZone("example.test")
		c.spoil(zone)
		err := r.SetZone(t.Context(), zone, nil)
		if wantError(t, err, c.want); err != nil && strings.Contains(err.Error(), zone.Secret) {
			t.Errorf("the secret is in %v", err)
		}
	}
	if len(r.stored) > 0 || r.Covers("example.test") {
		t.Errorf("%d zones are stored", len(r.stored))
	}
	must(t, r.SetZone(t.Context(), knotZone("example.test"), nil))
	server.AwaitTXT(challenge)
	if zones := r.Zones(); len(zones) != 1 || zones[0].Secret != "" {
		t.Errorf("the zones are described as %v", zones)
	}
}

func TestOrdersShareANameAndTheNextLeaderDeletesWhatIsLeft(t *testing.T) {
	server, routes := startKnot(t, map[string]string{"example.test": "_acme-challenge TXT theirs"})
	r := newRig(t, routes)
	must(t, r.SetZone(t.Context(), knotZone("example.test"), nil))
	for host, value := range map[string]string{"example.test": "apex", "*.example.test": "wild"} {
		_, err := r.publish(host, value)
		must(t, err)
	}
	server.AwaitTXT(challenge, "apex", "theirs", "wild")

	r.elect(r.network)
	release, err := r.publish("*.example.test", "wild")
	must(t, err)
	r.run()
	r.awaitNotes(1)
	server.AwaitTXT(challenge, "theirs", "wild")
	release()
	r.awaitNotes(0)
	server.AwaitTXT(challenge, "theirs")
}

func TestAChallengeFollowsCNAMEs(t *testing.T) {
	server, routes := startKnot(t, map[string]string{
		"acme.test":    "",
		"foreign.test": "_acme-challenge CNAME foreign.acme.test.\n_acme-challenge.astray CNAME www\nwww A 192.0.2.1",
		"example.test": "* CNAME lb.foreign.test.\n_acme-challenge.moved CNAME moved.acme.test.\n" +
			"_acme-challenge.loop CNAME _acme-challenge.loop",
	})
	routes["resolver"] = server.Address
	r := newRig(t, routes)
	must(t, r.SetZone(t.Context(), knotZone("acme.test", "foreign.test"), nil))
	must(t, r.SetZone(t.Context(), knotZone("example.test"), nil))
	for host, name := range map[string]string{
		"*.foreign.test": "foreign.acme.test", "moved.example.test": "moved.acme.test",
		"*.example.test": challenge, "app.example.test": "_acme-challenge.app.example.test",
	} {
		_, err := r.publish(host, "value")
		must(t, err)
		server.AwaitTXT(name, "value")
	}
	for host, want := range map[string]string{
		"bare.foreign.test":   "finds no CNAME at _acme-challenge.bare.foreign.test",
		"astray.foreign.test": "is a CNAME for www.foreign.test, where Tug cannot write",
		"loop.example.test":   "do not end",
	} {
		_, err := r.publish(host, "value")
		wantError(t, err, want)
	}
	for host, want := range map[string]bool{"a.b.foreign.test": true, "a.acme.test": false, "notexample.test": false} {
		if r.Covers(host) != want {
			t.Errorf("that %s is covered should be %v", host, want)
		}
	}
}

func TestAZoneCanBeForOneWildcardAlone(t *testing.T) {
	_, routes := startKnot(t, map[string]string{"example.test": ""})
	r, zone := newRig(t, routes), knotZone("example.test", "*.example.test")
	must(t, validate.DNSZone(zone))
	must(t, r.SetZone(t.Context(), zone, nil))
	if !r.Covers("*.example.test") || r.Covers("example.test") || r.Covers("app.example.test") {
		t.Error("it must cover the wildcard, and no other host")
	}
}

func TestARecordMustReachEveryServerThatAnswers(t *testing.T) {
	_, routes := startKnot(t, map[string]string{"example.test": ""})
	routes["stale:53"] = knot.Start(t, nil, map[string]string{"example.test": ""}).Address
	r := newRig(t, routes)
	zone := knotZone("example.test")
	zone.Nameservers = []string{"primary:53", "stale:53"}
	must(t, r.SetZone(t.Context(), zone, nil))

	// The stale server catches up only once it has been waited for.
	var waits []string
	_, err := r.Publish(t.Context(), "example.test", "one", func(what string) {
		if waits = append(waits, what); len(waits) == 2*patience {
			secondary := knotZone("example.test")
			secondary.GetRfc2136().Server = "stale:53"
			must(t, newZone(secondary, r.network).provider.add(t.Context(), challenge, "one"))
		}
	})
	if err != nil || len(waits) < 2*patience || !strings.HasSuffix(waits[0], "to reach stale:53") {
		t.Errorf("it waited for %q: %v", waits, err)
	}

	r.timing.spread = 0
	_, err = r.publish("example.test", "two")
	wantError(t, err, "has not reached stale:53")
	delete(routes, "stale:53")
	_, err = r.publish("example.test", "three")
	must(t, err)

	zone = knotZone("example.test")
	zone.Wait = durationpb.New(time.Millisecond)
	r = newRig(t, map[string]string{"primary:53": routes["primary:53"]})
	must(t, r.SetZone(t.Context(), zone, nil))
	_, err = r.publish("example.test", "four")
	must(t, err)
}

func TestBothProvidersKnowWhichHostsAChallengeWouldHide(t *testing.T) {
	var lines string
	mock := &mockCloudflare{}
	for name, record := range map[string][2]string{
		"*.four": {"A", "192.0.2.1"}, "own.four": {"A", "192.0.2.1"}, "*.apps.four": {"A", "192.0.2.1"},
		"*.six": {"AAAA", "2001:db8::1"}, "*.alias": {"CNAME", "lb.foreign.test."}, "*.mail": {"TXT", "none"},
	} {
		lines += name + " " + record[0] + " " + record[1] + "\n"
		mock.records = append(mock.records, mockRecord{Type: record[0], Name: name + ".example.test", Content: record[1]})
	}
	_, routes := startKnot(t, map[string]string{"example.test": lines})
	network := newRig(t, routes).network
	network.HTTP = mock
	for _, zone := range []*tugv1.DnsZone{knotZone("example.test"), {Name: "example.test", Secret: token}} {
		zones := zoneSet{}.with(newZone(zone, network))
		for host, want := range map[string]bool{
			"a.four": true, "a.b.four": true, "*.b.four": true, "a.apps.four": true, "a.six": true, "a.alias": true,
			"own.four": false, "*.own.four": false, "*.apps.four": false, "*.four": false, "a.mail": false, "unknown": false, "*": false,
		} {
			if got, err := zones.hides(t.Context(), host+".example.test"); got != want || err != nil {
				t.Errorf("%T: that %s would be hidden is %v: %v", zones[zone.Name].provider, host, got, err)
			}
		}
	}
}
