// Package ipaddr parses and classifies the IP addresses that messages hold as text.
package ipaddr

import (
	"net/netip"

	"github.com/tugctl/tug/internal/model"
)

// Loopback is 127.0.0.1.
var Loopback = netip.AddrFrom4([4]byte{127, 0, 0, 1})

// Parse returns the invalid address for an empty string.
func Parse(s string) netip.Addr {
	address, _ := netip.ParseAddr(s)
	return address.Unmap()
}

// ParsePrefix returns the invalid prefix for an empty string.
func ParsePrefix(s string) netip.Prefix {
	prefix, _ := netip.ParsePrefix(s)
	return prefix.Masked()
}

// IsPublic reports whether an address is routed on the internet.
func IsPublic(a netip.Addr) bool {
	return a.IsGlobalUnicast() && !model.IsPrivate(a)
}
