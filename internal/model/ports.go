package model

import (
	"net/netip"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// PortsClash reports whether two bound ports cannot both be held on one node.
func PortsClash(a, b *tugv1.Port) bool {
	if a.Protocol != b.Protocol || a.Published == 0 || b.Published == 0 ||
		a.Published > max(b.Published, b.PublishedEnd) || b.Published > max(a.Published, a.PublishedEnd) {
		return false
	}
	x, _ := netip.ParseAddr(a.HostIp)
	y, _ := netip.ParseAddr(b.HostIp)
	return x == y || (x.Is4() == y.Is4() && (x.IsUnspecified() || y.IsUnspecified()))
}
