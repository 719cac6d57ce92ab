package origin

import (
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

var proxies = Proxies{netip.MustParsePrefix("10.0.0.0/8"), netip.MustParsePrefix("fe80::/10")}

func header(addresses, schemes string) http.Header {
	return http.Header{"X-Forwarded-For": strings.Split(addresses, "\n"), "X-Forwarded-Proto": strings.Split(schemes, "\n")}
}

func TestClientBehindATrustedProxy(t *testing.T) {
	for _, test := range []struct {
		addresses, schemes, client string
		secure                     bool
	}{
		{"", "", "10.0.0.1", false},
		{"192.0.2.1", "https", "192.0.2.1", true},
		{"192.0.2.1", "HTTPS", "192.0.2.1", true},
		{"192.0.2.1", "wss", "192.0.2.1", true},
		{"192.0.2.1", "ftp", "192.0.2.1", false},
		{"10.6.6.6, 192.0.2.1", "https, http", "192.0.2.1", false},
		{"10.6.6.6\n192.0.2.1", "https\nhttp", "192.0.2.1", false},
		{"192.0.2.6, 192.0.2.1,10.0.0.2\n10.0.0.3", "https", "192.0.2.1", true},
		{"192.0.2.1, 10.0.0.2", "https, http", "192.0.2.1", true},
		{"10.0.0.3, 10.0.0.2", "", "10.0.0.3", false},
		{" ,192.0.2.1,\t,\n", "https,", "192.0.2.1", true},
		{"192.0.2.1:4711", "", "192.0.2.1", false},
		{"[2001:DB8::1]:4711", "", "2001:db8::1", false},
		{"[2001:db8::1]", "", "2001:db8::1", false},
		{"::ffff:192.0.2.1, ::ffff:10.0.0.2, fe80::1%eth0", "", "192.0.2.1", false},
		{"2001:db8::1%<script>", "", "2001:db8::1", false},
		{"192.0.2.6, unknown", "", "10.0.0.1", false},
		{"192.0.2.6, 192.0.2.01, 10.0.0.2", "", "10.0.0.2", false},
		{"[", "", "10.0.0.1", false},
	} {
		peer := Origin{Addr: netip.MustParseAddr("10.0.0.1"), Trusted: true}
		got := proxies.Client(peer, header(test.addresses, test.schemes))
		if got.Addr.String() != test.client || got.Secure != test.secure {
			t.Errorf("%q and %q give %v, secure: %v; want %s, %v",
				test.addresses, test.schemes, got.Addr, got.Secure, test.client, test.secure)
		}
	}
}

func TestWhatAClientWritesChangesNothing(t *testing.T) {
	junk := rapid.Map(rapid.SliceOf(rapid.OneOf(
		rapid.SampledFrom([]string{",", "\n", " ", "10.0.0.7", "192.0.2.9", "https", "[", "]", `"`}), rapid.String(),
	)), func(parts []string) string { return strings.Join(parts, "") })
	rapid.Check(t, func(t *rapid.T) {
		client := Origin{Addr: netip.MustParseAddr("192.0.2.1")}
		addresses, schemes := junk.Draw(t, "addresses"), junk.Draw(t, "schemes")
		// Each proxy adds an item or a line, and the last hop is the ingress's own peer.
		peer, hop := client, client.Addr
		for i := range rapid.IntRange(0, 4).Draw(t, "proxies") {
			joint := rapid.SampledFrom([]string{",", ", ", "\n"}).Draw(t, "joint")
			addresses += joint + hop.String()
			schemes += joint + []string{"http", "https"}[min(i, 1)]
			hop = netip.AddrFrom4([4]byte{10, 0, 0, byte(i)})
			peer = Origin{Addr: hop, Trusted: true}
		}
		if got := proxies.Client(peer, header(addresses, schemes)); got.Addr != client.Addr || got.Secure {
			t.Fatalf("got %+v", got)
		}
	})
}

func TestBackwardYieldsEveryItem(t *testing.T) {
	if got := slices.Collect(backward([]string{",a, b", "", "c ,,d,"})); !slices.Equal(got, []string{"d", "c", "b", "a"}) {
		t.Errorf("got %q", got)
	}
}
