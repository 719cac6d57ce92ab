// Package forward leads a container's neighbours from one of its ports to another.
//
// It puts NAT rules into the container's own network namespace. They need nothing
// of the image, hold while the agent is away, and end with the container's run.
package forward

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/nodeagent/internal/procfs"
)

// elementsPerMessage keeps a set's elements under netlink's 64 KiB for an attribute.
const elementsPerMessage = 1000

// Offsets in the IPv4 header.
const source, destination = 12, 16

var protocols = map[string]byte{"tcp": unix.IPPROTO_TCP, "udp": unix.IPPROTO_UDP}

// Network is one of a container's IPv4 networks.
type Network struct {
	// Address is the container's own.
	Address netip.Addr
	Subnet  netip.Prefix
	// Gateways are the nodes' addresses. The ingress, probes and Docker's proxy dial from these.
	Gateways []netip.Addr
}

// Apply replaces the rules of the running container that has this ID and main process.
func Apply(id string, pid int, forwards []*tugv1.Forward, networks []Network) error {
	namespace, err := procfs.OpenNetwork(id, pid)
	if err == nil {
		defer func() { _ = namespace.Close() }()
		err = install(int(namespace.Fd()), forwards, networks)
	}
	if errors.Is(err, os.ErrPermission) {
		return fmt.Errorf("the agent may not enter the container's network (%w); "+
			"run it as root, or have callers dial the container's own port", err)
	}
	return err
}

func install(namespace int, forwards []*tugv1.Forward, networks []Network) error {
	conn, err := nftables.New(nftables.WithNetNSFd(namespace))
	if err != nil {
		return err
	}
	table := &nftables.Table{Name: "tug", Family: nftables.TableFamilyIPv4}
	// Adding comes first because deleting a missing table would fail the transaction.
	conn.DelTable(conn.AddTable(table))
	conn.AddTable(table)
	translate := conn.AddChain(&nftables.Chain{Table: table, Name: "translate"})
	hooked := func(name string, hook *nftables.ChainHook) *nftables.Chain {
		return conn.AddChain(&nftables.Chain{
			Table: table, Name: name, Type: nftables.ChainTypeNAT, Hooknum: hook, Priority: nftables.ChainPriorityNATDest,
		})
	}
	// The kernel translates a connection's destination once, so one forward never leads into another.
	arriving, own := hooked("arriving", nftables.ChainHookPrerouting), hooked("own", nftables.ChainHookOutput)
	add := func(chain *nftables.Chain, steps ...expr.Any) {
		conn.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: steps})
	}

	for name, number := range protocols {
		var pairs []nftables.SetElement
		for _, f := range forwards {
			if f.GetProtocol() == name {
				pairs = append(pairs, nftables.SetElement{Key: portBytes(f.GetPort()), Val: portBytes(f.GetTarget())})
			}
		}
		ports := &nftables.Set{
			Table: table, Name: name + "_ports", IsMap: true,
			KeyType: nftables.TypeInetService, DataType: nftables.TypeInetService,
		}
		if err := addSet(conn, ports, pairs); err != nil {
			return err
		}
		add(translate,
			&expr.Meta{Register: 1, Key: expr.MetaKeyL4PROTO}, &expr.Cmp{Register: 1, Data: []byte{number}},
			&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Offset: 2, Len: 2},
			&expr.Lookup{SourceRegister: 1, SetName: ports.Name, DestRegister: 1, IsDestRegSet: true},
			&expr.NAT{Type: expr.NATTypeDestNAT, Family: unix.NFPROTO_IPV4, RegProtoMin: 1})
	}

	var addresses []nftables.SetElement
	for _, n := range networks {
		for _, gateway := range n.Gateways {
			addresses = append(addresses, nftables.SetElement{Key: gateway.AsSlice()})
		}
	}
	gateways := &nftables.Set{Table: table, Name: "gateways", KeyType: nftables.TypeIPAddr}
	if err := addSet(conn, gateways, addresses); err != nil {
		return err
	}
	jump := &expr.Verdict{Kind: expr.VerdictJump, Chain: translate.Name}
	for _, n := range networks {
		isOwn := &expr.Cmp{Register: 1, Data: n.Address.AsSlice()}
		mask := binary.BigEndian.AppendUint32(nil, ^uint32(0)<<(32-n.Subnet.Bits()))
		add(own, load(destination), isOwn, jump)
		add(arriving, load(destination), isOwn,
			load(source), &expr.Lookup{SourceRegister: 1, SetName: gateways.Name, Invert: true},
			&expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: 4, Mask: mask, Xor: make([]byte, 4)},
			&expr.Cmp{Register: 1, Data: n.Subnet.Masked().Addr().AsSlice()}, jump)
	}
	if err := conn.Flush(); err != nil {
		return fmt.Errorf("install rules, which needs nftables with NAT: %w", err)
	}
	return forgetEarlyFlows(namespace, forwards)
}

func addSet(conn *nftables.Conn, set *nftables.Set, elements []nftables.SetElement) error {
	err := conn.AddSet(set, nil)
	for part := range slices.Chunk(elements, elementsPerMessage) {
		err = errors.Join(err, conn.SetAddElements(set, part))
	}
	return err
}

func load(offset uint32) *expr.Payload {
	return &expr.Payload{DestRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: offset, Len: 4}
}

func portBytes(port uint32) []byte { return binary.BigEndian.AppendUint16(nil, uint16(port)) }

// earlyFlows matches the UDP flows to its ports that are not translated.
type earlyFlows map[uint16]bool

func (ports earlyFlows) MatchConntrackFlow(flow *netlink.ConntrackFlow) bool {
	return flow.Forward.Protocol == unix.IPPROTO_UDP && ports[flow.Forward.DstPort] && flow.Reverse.SrcPort == flow.Forward.DstPort
}

// forgetEarlyFlows lets the rules reach a UDP caller that began before them. The
// kernel would otherwise leave its flow untranslated for as long as it kept sending.
func forgetEarlyFlows(namespace int, forwards []*tugv1.Forward) error {
	ports := earlyFlows{}
	for _, f := range forwards {
		if f.GetProtocol() == "udp" {
			ports[uint16(f.GetPort())] = true
		}
	}
	if len(ports) == 0 {
		return nil
	}
	handle, err := netlink.NewHandleAt(netns.NsHandle(namespace), unix.NETLINK_NETFILTER)
	if err != nil {
		return err
	}
	defer handle.Close()
	// A flow may end between the listing and its deletion, and new flows work either way.
	_, _ = handle.ConntrackDeleteFilters(netlink.ConntrackTable, unix.AF_INET, ports)
	return nil
}
