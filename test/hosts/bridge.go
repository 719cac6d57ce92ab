package hosts

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

var subnet = netip.MustParsePrefix("10.77.0.0/24")

const (
	maxHosts = 254
	// hostLink is a host's end of its veth pair. The bridge's end has the host's name.
	hostLink = "eth0"
)

// A bridge joins hosts. It lives in a network namespace that has no address and
// no other link, and that lasts as long as the handle on it.
type bridge struct {
	namespace *os.File
	link      *netlink.Bridge
}

func newBridge() (*bridge, error) {
	b := &bridge{link: &netlink.Bridge{LinkAttrs: netlink.NewLinkAttrs()}}
	b.link.Name, b.link.Flags = "bridge", net.FlagUp
	err := borrowThread(func() (err error) {
		if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
			return err
		}
		if b.namespace, err = os.Open(threadNamespace); err != nil {
			return err
		}
		return netlink.LinkAdd(b.link)
	})
	if err != nil {
		b.close()
		return nil, err
	}
	return b, nil
}

func (b *bridge) close() {
	if b.namespace != nil {
		b.namespace.Close()
	}
}

// connect gives h a link to the bridge and its address, but no default route.
func (b *bridge) connect(h *Host) error {
	err := inNamespace(b.namespace, func() error {
		veth := netlink.NewVeth(netlink.NewLinkAttrs())
		veth.Name, veth.MasterIndex = h.Name, b.link.Index
		veth.PeerName, veth.PeerNamespace = hostLink, netlink.NsFd(h.namespace.Fd())
		// It is the same after a reboot, as a network card's is.
		veth.PeerHardwareAddr = append(net.HardwareAddr{2, 0}, h.Address.AsSlice()...)
		return netlink.LinkAdd(veth)
	})
	if err != nil {
		return err
	}
	err = inNamespace(h.namespace, func() error {
		address := &netlink.Addr{IPNet: &net.IPNet{IP: h.Address.AsSlice(), Mask: net.CIDRMask(subnet.Bits(), 32)}}
		if err := netlink.AddrAdd(linkNamed(hostLink), address); err != nil {
			return err
		}
		return netlink.LinkSetUp(linkNamed(hostLink))
	})
	if err != nil {
		return err
	}
	return b.plug(h)
}

func (b *bridge) disconnect(h *Host) error {
	return inNamespace(b.namespace, func() error { return netlink.LinkDel(linkNamed(h.Name)) })
}

// bootNetwork leaves a new namespace as a server's is at boot. It would inherit the machine's
// forwarding, and Docker has FORWARD drop packets only when it turns forwarding on itself.
func bootNetwork(h *Host) error {
	return inNamespace(h.namespace, func() error {
		if err := os.WriteFile("/proc/sys/net/ipv4/ip_forward", []byte("0"), 0); err != nil {
			return err
		}
		return netlink.LinkSetUp(linkNamed("lo"))
	})
}

// plug returns when h's link carries packets, which the kernel may take up to
// a second to allow.
func (b *bridge) plug(h *Host) error {
	if err := inNamespace(b.namespace, func() error { return netlink.LinkSetUp(linkNamed(h.Name)) }); err != nil {
		return err
	}
	if err := awaitLink(b.namespace, h.Name); err != nil {
		return err
	}
	return awaitLink(h.namespace, hostLink)
}

// Partition cuts the host off from the others, as if its cable were pulled: it
// keeps its address, and open connections fall silent rather than close. The
// test still reaches its Docker and its processes.
func (h *Host) Partition(t testing.TB) {
	t.Helper()
	if err := inNamespace(h.bridge.namespace, func() error { return netlink.LinkSetDown(linkNamed(h.Name)) }); err != nil {
		t.Fatalf("partition %s: %v", h.Name, err)
	}
}

// Heal undoes Partition.
func (h *Host) Heal(t testing.TB) {
	t.Helper()
	if err := h.bridge.plug(h); err != nil {
		t.Fatalf("heal %s: %v", h.Name, err)
	}
}

// NarrowPath makes the network silently drop the host's packets that are larger
// than mtu, as a tunnel on the way would. The host's own link keeps its MTU.
func (h *Host) NarrowPath(t testing.TB, mtu int) {
	t.Helper()
	if err := inNamespace(h.bridge.namespace, func() error { return netlink.LinkSetMTU(linkNamed(h.Name), mtu) }); err != nil {
		t.Fatalf("narrow the path to %s: %v", h.Name, err)
	}
}

func awaitLink(namespace *os.File, name string) error {
	return inNamespace(namespace, func() error {
		return poll(10*time.Second, func() error {
			link, err := netlink.LinkByName(name)
			if err != nil {
				return err
			}
			if state := link.Attrs().OperState; state != netlink.OperUp {
				return fmt.Errorf("link %s is %s", name, state)
			}
			return nil
		})
	})
}

// linkNamed is enough for netlink, which looks up a missing index by name.
func linkNamed(name string) netlink.Link {
	return &netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: name}}
}
