package model

import "net/netip"

// sharedSpace is not routed on the internet. Carriers use it, and VPNs such as Tailscale.
var sharedSpace = netip.MustParsePrefix("100.64.0.0/10")

// IsPrivate reports whether an address is of a range that is set aside for private networks.
func IsPrivate(a netip.Addr) bool { return a.IsPrivate() || sharedSpace.Contains(a) }
