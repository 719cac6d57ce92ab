// Package origin finds out who sent a request that may have come through other proxies. It believes only the
// proxies that the operator trusts, and reads both their X-Forwarded headers and the PROXY protocol.
package origin

import (
	"iter"
	"net/http"
	"net/netip"
	"slices"
	"strings"
)

// An Origin is where a connection or a request comes from.
type Origin struct {
	// Addr has no zone, and is never an IPv4-mapped address.
	Addr netip.Addr
	// Secure says that the sender used TLS, to the ingress or to a proxy.
	Secure bool
	// Proxied says that a trusted proxy stands between the sender and the ingress.
	Proxied bool
	// Trusted says that the connection's requests come from a trusted proxy, whose headers count.
	Trusted bool
}

// Proxies are the addresses of the trusted proxies.
type Proxies []netip.Prefix

func (p Proxies) contain(addr netip.Addr) bool {
	return slices.ContainsFunc(p, func(prefix netip.Prefix) bool { return prefix.Contains(addr) })
}

// Client returns the origin of a request that has the header, and came over a connection from peer.
func (p Proxies) Client(peer Origin, header http.Header) Origin {
	if !peer.Trusted {
		return peer
	}
	client, hops := peer, 0
	client.Proxied = true
	// Each proxy appends the address that it saw, so all that stands left of an untrusted address is hearsay.
	for item := range backward(header["X-Forwarded-For"]) {
		addr, ok := parseAddr(item)
		if !ok {
			break
		}
		client.Addr = addr
		hops++
		if !p.contain(addr) {
			break
		}
	}
	// Most proxies set one scheme. Where each appends its own, the client's is as far back as its address.
	for scheme := range backward(header["X-Forwarded-Proto"]) {
		switch strings.ToLower(scheme) {
		case "https", "wss":
			client.Secure = true
		case "http", "ws":
			client.Secure = false
		default:
			return client
		}
		if hops--; hops <= 0 {
			break
		}
	}
	return client
}

// backward yields the items of a header's comma-separated lines, from the last to the first.
func backward(lines []string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for _, line := range slices.Backward(lines) {
			for line != "" {
				comma := strings.LastIndexByte(line, ',')
				if item := strings.Trim(line[comma+1:], " \t"); item != "" && !yield(item) {
					return
				}
				line = line[:max(comma, 0)]
			}
		}
	}
}

// parseAddr also takes an address in brackets or with a port, as some load balancers write it.
func parseAddr(text string) (netip.Addr, bool) {
	if strings.HasPrefix(text, "[") && strings.HasSuffix(text, "]") {
		text = text[1 : len(text)-1]
	}
	if addr, err := netip.ParseAddr(text); err == nil {
		return canonical(addr), true
	}
	withPort, err := netip.ParseAddrPort(text)
	return canonical(withPort.Addr()), err == nil
}

// canonical returns the only form of an address that a prefix can contain.
func canonical(addr netip.Addr) netip.Addr { return addr.Unmap().WithZone("") }
