package model

import (
	"net/netip"

	"google.golang.org/protobuf/proto"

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

// BoundPorts returns a container's ports, on its side of its slot.
func BoundPorts(c *tugv1.Container) []*tugv1.Port {
	var ports []*tugv1.Port
	for _, b := range c.GetReplica().GetBindings() {
		port := b.GetPort()
		if c.GetAlternate() && b.GetAlternatePublished() != 0 {
			port = proto.CloneOf(port)
			port.Published = b.GetAlternatePublished()
		}
		ports = append(ports, port)
	}
	return ports
}
