package overlay

import (
	"errors"
	"fmt"
	"net/netip"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// forwarding is the entries that steer frames into and out of one VXLAN device.
type forwarding struct {
	// flood has the peers that get broadcasts, and frames for unknown addresses.
	flood map[netip.Addr]bool
	// remotes gives the peer to which the device sends an address's frames.
	remotes map[mac]netip.Addr
	// bridged has the addresses whose frames the bridge hands to the device.
	bridged map[mac]bool
}

func readForwarding(device netlink.Link) (forwarding, error) {
	// Asked in this form the kernel lists one device's entries; NeighList gets every device's.
	messages, err := Whole(func() ([][]byte, error) {
		request := linkRequest(unix.RTM_GETNEIGH, unix.NLM_F_DUMP, unix.AF_BRIDGE, device)
		request.AddData(nl.NewRtAttr(unix.IFLA_MASTER, nl.Uint32Attr(0)))
		return request.Execute(unix.NETLINK_ROUTE, unix.RTM_NEWNEIGH)
	})
	if err != nil {
		return forwarding{}, fmt.Errorf("list the entries of %s: %w", device.Attrs().Name, err)
	}
	f := forwarding{flood: map[netip.Addr]bool{}, remotes: map[mac]netip.Addr{}, bridged: map[mac]bool{}}
	for _, message := range messages {
		entry, err := netlink.NeighDeserialize(message)
		if err != nil {
			return forwarding{}, fmt.Errorf("read an entry of %s: %w", device.Attrs().Name, err)
		}
		if entry.LinkIndex != device.Attrs().Index || len(entry.HardwareAddr) != len(mac{}) {
			continue
		}
		m := mac(entry.HardwareAddr)
		switch peer, remote := netip.AddrFromSlice(entry.IP); {
		case remote && m == mac{}:
			f.flood[peer] = true
		case remote:
			f.remotes[m] = peer
		case entry.MasterIndex != 0 && entry.State == netlink.NUD_NOARP && entry.Vlan == 0:
			f.bridged[m] = true
		}
	}
	return f, nil
}

// setForwarding writes only what differs. An entry that moves is replaced in one step.
func setForwarding(device netlink.Link, t tunnel) error {
	have, err := readForwarding(device)
	if err != nil {
		return err
	}
	var errs []error
	for _, peer := range t.peers {
		if !have.flood[peer] {
			errs = append(errs, netlink.NeighAppend(deviceEntry(device, mac{}, peer)))
		}
	}
	for _, peer := range t.peers {
		delete(have.flood, peer)
	}
	for m, peer := range t.remotes {
		if have.remotes[m] != peer {
			errs = append(errs, netlink.NeighSet(deviceEntry(device, m, peer)))
		}
		if !have.bridged[m] {
			errs = append(errs, netlink.NeighSet(bridgeEntry(device, m)))
		}
		delete(have.remotes, m)
		delete(have.bridged, m)
	}

	for m := range have.bridged {
		errs = append(errs, removeEntry(bridgeEntry(device, m)))
	}
	for m, peer := range have.remotes {
		errs = append(errs, removeEntry(deviceEntry(device, m, peer)))
	}
	for peer := range have.flood {
		errs = append(errs, removeEntry(deviceEntry(device, mac{}, peer)))
	}
	for _, err := range errs {
		if err != nil {
			return fmt.Errorf("set the entries of %s: %w", t.device, err)
		}
	}
	return nil
}

// removeEntry allows for a bridge before Linux 4.20, which moves even a sticky entry
// to the port on which its address turns up.
func removeEntry(entry *netlink.Neigh) error {
	if err := netlink.NeighDel(entry); !errors.Is(err, unix.ENOENT) {
		return err
	}
	return nil
}

func deviceEntry(device netlink.Link, m mac, peer netip.Addr) *netlink.Neigh {
	return &netlink.Neigh{
		LinkIndex: device.Attrs().Index, Family: unix.AF_BRIDGE, HardwareAddr: m[:],
		Flags: netlink.NTF_SELF, State: netlink.NUD_PERMANENT, IP: peer.AsSlice(),
	}
}

// bridgeEntry is static, not permanent: to a bridge, permanent means its own address.
// It is sticky, or a container that has been replaced elsewhere would take it back with its next frame.
func bridgeEntry(device netlink.Link, m mac) *netlink.Neigh {
	return &netlink.Neigh{
		LinkIndex: device.Attrs().Index, Family: unix.AF_BRIDGE, HardwareAddr: m[:],
		Flags: netlink.NTF_MASTER | netlink.NTF_STICKY, State: netlink.NUD_NOARP,
	}
}
