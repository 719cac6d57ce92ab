package placement

import (
	"net/netip"
	"slices"

	"google.golang.org/protobuf/proto"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

// OpenPorts says what a layout does with a port that is open today, and that would
// be bound to loopback because its entry names no IP.
type OpenPorts int

const (
	// RefuseOpenPorts is for a file, whose author can say which is meant.
	RefuseOpenPorts OpenPorts = iota
	// KeepOpenPorts is for a project that was accepted while such a port was open by default.
	KeepOpenPorts
	// CloseOpenPorts is for a return to a release that had such a port on loopback.
	CloseOpenPorts
)

// optionBindingIP is the option by which a Docker bridge gives its ports a default IP.
const optionBindingIP = "com.docker.network.bridge.host_binding_ipv4"

// webPorts are the host ports that are meant for the world wherever they are published.
var webPorts = []uint32{80, 443}

// sharedAddressSpace is not routed on the internet. Carriers and Tailscale use it.
var sharedAddressSpace = netip.MustParsePrefix("100.64.0.0/10")

func isPublic(a netip.Addr) bool {
	return a.IsGlobalUnicast() && !a.IsPrivate() && !sharedAddressSpace.Contains(a)
}

// exposure is what has become of a port on a node.
type exposure int

const (
	asAsked         exposure = iota
	closedByDefault          // on loopback, in place of the node's address
	keptOpen                 // on the node's address, only because it is open today
)

// hostPort is an entry, or a part of its range, as one replica binds it.
type hostPort struct {
	entry
	ip       netip.Addr
	exposure exposure
}

// bindsLoopback reports whether one of the service's networks makes loopback the default for its ports.
func bindsLoopback(p *tugv1.Project, s *tugv1.Service) bool {
	return slices.ContainsFunc(s.GetContainer().GetNetworks(), func(a *tugv1.Attachment) bool {
		return parseAddress(model.Network(p, a.GetNetwork()).GetDriverOpts()[optionBindingIP]).IsLoopback()
	})
}

// hostPorts returns what a replica of s binds on n. old is the replica that it follows, or nil.
// With private, only n's own ingress can need an ingress entry.
func (pl *planner) hostPorts(s *service, n *node, old *tugv1.Replica, private bool) (ports []hostPort) {
	for _, e := range s.entries {
		ip := e.address(n, private)
		if e.GetHostIp() != "" || ip.IsLoopback() || !isPublic(ip) && !s.loopbackNetwork {
			ports = append(ports, hostPort{e, ip, asAsked})
			continue
		}
		parts := []hostPort{{e, loopback, closedByDefault}}
		if !s.loopbackNetwork {
			parts = splitAtWebPorts(e, ip)
		}
		isOpen := func(p hostPort) bool {
			return p.exposure == closedByDefault && (pl.openToday(s, p.entry, old) || pl.openUnderCompose(s, p.entry, n))
		}
		if pl.openPorts != CloseOpenPorts && slices.ContainsFunc(parts, isOpen) {
			// The range stays whole, since any change to its binding replaces the container.
			parts = []hostPort{{e, ip, keptOpen}}
		}
		ports = append(ports, parts...)
	}
	return ports
}

// splitAtWebPorts binds an entry's web ports to a public address, and its other ports to loopback.
func splitAtWebPorts(e entry, public netip.Addr) (parts []hostPort) {
	for _, web := range webPorts {
		if !e.fixed() || web < e.GetPublished() || web > max(e.GetPublished(), e.GetPublishedEnd()) {
			continue
		}
		if e.GetPublishedEnd() == 0 {
			return append(parts, hostPort{e, public, asAsked})
		}
		target := e.GetTarget() + web - e.GetPublished()
		if target > e.GetTarget() {
			parts = append(parts, hostPort{e.part(e.GetTarget(), target-1), loopback, closedByDefault})
		}
		parts = append(parts, hostPort{e.part(target, target), public, asAsked})
		if target >= e.GetTargetEnd() {
			return parts
		}
		e = e.part(target+1, e.GetTargetEnd())
	}
	return append(parts, hostPort{e, loopback, closedByDefault})
}

// openToday reports whether a replica has the entry's port open, by a binding for which no other entry names the IP.
func (pl *planner) openToday(s *service, e entry, old *tugv1.Replica) bool {
	return slices.ContainsFunc(old.GetBindings(), func(b *tugv1.Binding) bool {
		port := b.GetPort()
		if !e.overlaps(port) {
			return false
		}
		ip := parseAddress(port.GetHostIp())
		open := isPublic(ip) || ip.IsUnspecified() && isPublic(pl.cluster.node(old.GetNode()).address) ||
			s.loopbackNetwork && !ip.IsLoopback()
		return open && !slices.ContainsFunc(s.entries, func(other entry) bool {
			return parseAddress(other.GetHostIp()) == ip && other.overlaps(port) &&
				other.GetTarget() == port.GetTarget() && other.GetTargetEnd() == port.GetTargetEnd()
		})
	})
}

// openUnderCompose reports whether a deploy adopts the entry from Docker Compose, which has it on every interface of n.
func (pl *planner) openUnderCompose(s *service, e entry, n *node) bool {
	adoption := pl.state.GetAdoption()
	return pl.openPorts == RefuseOpenPorts && adoption.GetNode() == n.GetName() && !adoption.GetBegun() && !e.spare && !s.loopbackNetwork
}

// overlaps reports whether a bound port is one of the entry's: by its host port if the file gives that, else by its container port.
func (e entry) overlaps(bound *tugv1.Port) bool {
	meet := func(a, aEnd, b, bEnd uint32) bool { return a <= max(b, bEnd) && b <= max(a, aEnd) }
	switch published := bound.GetPublished(); {
	case e.GetProtocol() != bound.GetProtocol() || e.GetLasting() != bound.GetLasting():
		return false
	case e.written():
		return meet(e.GetPublished(), e.GetPublishedEnd(), published, bound.GetPublishedEnd())
	case e.spare && (published < firstSparePort || published > lastSparePort), !e.spare && !e.GetLasting() && published != 0:
		return false
	}
	return meet(e.GetTarget(), e.GetTargetEnd(), bound.GetTarget(), bound.GetTargetEnd())
}

// binding leaves a spare port at zero.
func (p hostPort) binding() *tugv1.Binding {
	port := proto.CloneOf(p.Port)
	if port.GetHostIp() == "" {
		port.HostIp = p.ip.String()
	}
	if p.spare {
		port.Published = 0
	}
	return &tugv1.Binding{Port: port}
}

// closedToOtherNodes reports whether the default has closed all of a replica's fixed ports that other nodes would dial.
func (pl *planner) closedToOtherNodes(r *tugv1.Replica) bool {
	return slices.ContainsFunc(pl.ports[r], func(p hostPort) bool { return p.fixed() && p.exposure == closedByDefault }) &&
		!slices.ContainsFunc(pl.ports[r], func(p hostPort) bool { return p.fixed() && !p.ip.IsLoopback() })
}

// partedByClosedPort returns why a replica's move in the published mode would put a closed port
// between a caller and the service that it calls, or "".
func (pl *planner) partedByClosedPort(moved, old *tugv1.Replica, replicas map[string][]*tugv1.Replica) string {
	if onOverlay(pl.project) {
		return ""
	}
	s := pl.byName[moved.GetService()]
	wasDialable := slices.ContainsFunc(old.GetBindings(), func(b *tugv1.Binding) bool {
		return !parseAddress(b.GetPort().GetHostIp()).IsLoopback()
	})
	if pl.closedToOtherNodes(moved) {
		for _, caller := range pl.services {
			calls := slices.ContainsFunc(caller.GetDependsOn(), func(d *tugv1.Dependency) bool { return d.GetService() == s.GetName() })
			if (calls || wasDialable) && len(caller.nodesWithout(s)) > 0 {
				return "would bind its port to 127.0.0.1, out of reach of " + caller.GetName() + "; name an IP for the port"
			}
		}
	}
	for _, d := range s.GetDependsOn() {
		callee := pl.byName[d.GetService()]
		if callee != nil && callee.on[moved.GetNode()] == 0 && slices.ContainsFunc(replicas[callee.GetName()], pl.closedToOtherNodes) {
			return "cannot reach " + callee.GetName() + ", whose port is bound to 127.0.0.1; name an IP for that port"
		}
	}
	return ""
}

func replicasByService(layout *tugv1.Layout) map[string][]*tugv1.Replica {
	replicas := map[string][]*tugv1.Replica{}
	for _, r := range layout.GetReplicas() {
		replicas[r.GetService()] = append(replicas[r.GetService()], r)
	}
	return replicas
}
