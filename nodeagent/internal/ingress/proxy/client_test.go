package proxy

import (
	"net"
	"net/netip"
	"strings"
	"testing"

	"github.com/pires/go-proxyproto"
)

const (
	claimsAddress = "X-Forwarded-For: 198.51.100.6"
	claimsTLS     = "X-Forwarded-Proto: https"
	proxyLine     = "PROXY TCP4 192.0.2.1 192.0.2.2 4711 80\r\n"
)

func TestOnlyATrustedProxyNamesTheClient(t *testing.T) {
	f := startFront(t, false, clientTimeouts)
	f.route(nil, f.app(tellClient))

	stranger, cdn := f.dial(strangerIP, f.plain), f.dial(trustedIP, f.plain)
	f.want(stranger.get("plain.test", "/", claimsAddress, claimsTLS), "200 127.0.0.3 http")
	f.want(stranger.get("secure.test", "/a", claimsTLS), "308 https://secure.test:"+portIn(f.secure)+"/a")

	f.want(cdn.get("secure.test", "/", claimsAddress, "X-Forwarded-For: 192.0.2.1", claimsTLS), "200 192.0.2.1 https")
	f.want(cdn.get("secure.test", "/a", "X-Forwarded-Proto: http"), "308 https://secure.test/a")
	f.want(cdn.get("plain.test", "/"), "200 127.0.0.2 http")
	encrypting := f.dial(trustedIP, f.secure).withTLS("secure.test")
	f.want(encrypting.get("secure.test", "/", claimsAddress), "200 198.51.100.6 https")
	f.want(encrypting.get("secure.test", "/a", "X-Forwarded-Proto: http"), "308 https://secure.test/a")

	f.want(f.dial(trustedIP, f.plain).send(proxyLine).get("plain.test", "/"), "400 400 Bad Request")
}

func TestProxyProtocol(t *testing.T) {
	f := startFront(t, true, clientTimeouts)
	f.route(nil, f.app(tellClient))
	binary := func(source string) string {
		address := net.TCPAddrFromAddrPort(netip.MustParseAddrPort(source))
		header, err := proxyproto.HeaderProxyFromAddrs(2, address, address).Format()
		f.must(err)
		return string(header)
	}
	// These would hold up every later connection, if accepting waited for a header.
	f.dial(trustedIP, f.plain)
	f.dial(trustedIP, f.secure).send("PROXY TCP4 192")

	for header, want := range map[string]string{
		proxyLine: "200 192.0.2.1 http",
		"PROXY TCP6 2001:db8::1 2001:db8::2 4711 80\r\n": "200 2001:db8::1 http",
		"PROXY TCP4 192.0.2.1 192.0.2.2 4711 443\r\n":    "200 192.0.2.1 https",
		binary("192.0.2.1:4711"):                         "200 192.0.2.1 http",
		binary("[2001:db8::1]:4711"):                     "200 2001:db8::1 http",
		// The balancer's own client is a trusted proxy, or the balancer speaks HTTP itself.
		binary(trustedIP + ":4711"): "200 198.51.100.6 https",
		"":                          "200 198.51.100.6 https",
		// The balancer names no client.
		"PROXY UNKNOWN\r\n":                           "200 127.0.0.2 http",
		string(proxyproto.SIGV2) + "\x20\x00\x00\x00": "200 127.0.0.2 http",
		// A client cannot add a header of its own.
		proxyLine + "PROXY TCP4 10.0.0.1 10.0.0.2 1 80\r\n": "400 400 Bad Request",
	} {
		f.want(f.dial(trustedIP, f.plain).send(header).get("plain.test", "/", claimsAddress, claimsTLS), want)
		inParts := f.dial(trustedIP, f.plain).send(strings.Split(header, "")...)
		f.want(inParts.get("plain.test", "/", claimsAddress, claimsTLS), want)
	}
	f.want(f.dial(trustedIP, f.secure).send(proxyLine).withTLS("secure.test").get("secure.test", "/"), "200 192.0.2.1 https")
	f.want(f.dial(trustedIP, f.secure).withTLS("secure.test").get("secure.test", "/"), "200 127.0.0.2 https")
	f.want(f.dial(trustedIP, f.plain).send(proxyLine).get("secure.test", "/a"), "308 https://secure.test/a")
	f.want(f.dial(strangerIP, f.plain).get("plain.test", "/"), "200 127.0.0.3 http")

	for from, headers := range map[string][]string{
		strangerIP: {proxyLine, binary("192.0.2.1:4711")},
		trustedIP:  {"PROXY TCP4 nonsense\r\n", "PROXY " + strings.Repeat("long", 99), string(proxyproto.SIGV2) + "\xff"},
	} {
		for _, header := range headers {
			if got := f.dial(from, f.plain).send(header).get("plain.test", "/"); got != "no answer" {
				f.want(got, "400 400 Bad Request")
			}
			f.want(f.dial(from, f.secure).send(header).withTLS("secure.test").get("secure.test", "/"), "no answer")
		}
	}
}
