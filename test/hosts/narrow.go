package hosts

import (
	"testing"

	"github.com/vishvananda/netlink"
)

// NarrowPath makes the network silently drop the host's packets that are larger
// than mtu, as a tunnel on the way would. The host's own link keeps its MTU.
func (h *Host) NarrowPath(t testing.TB, mtu int) {
	t.Helper()
	if err := inNamespace(h.bridge.namespace, func() error { return netlink.LinkSetMTU(linkNamed(h.Name), mtu) }); err != nil {
		t.Fatalf("narrow the path to %s: %v", h.Name, err)
	}
}
