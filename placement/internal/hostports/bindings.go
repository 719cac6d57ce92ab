package hostports

import (
	"fmt"
	"net/netip"
	"slices"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/placement/internal/inventory"
	"github.com/tugctl/tug/placement/internal/ipaddr"
	"github.com/tugctl/tug/placement/internal/phrase"
	"github.com/tugctl/tug/placement/internal/replica"
	"github.com/tugctl/tug/placement/internal/sorted"
)

// Bindings records how the ports of a layout were bound.
type Bindings struct {
	nodes *inventory.Nodes
	ports map[*tugv1.Replica][]hostPort // one for each binding
}

// ClosedToOtherNodes reports whether the default has closed all of a replica's fixed ports that other nodes would dial.
func (bs *Bindings) ClosedToOtherNodes(r *tugv1.Replica) bool {
	return slices.ContainsFunc(bs.ports[r], func(p hostPort) bool { return p.fixed() && p.exposure == closedByDefault }) &&
		!slices.ContainsFunc(bs.ports[r], func(p hostPort) bool { return p.fixed() && !p.ip.IsLoopback() })
}

// portSet is some of a service's ports, across its replicas.
type portSet struct {
	entries []entry           // each once
	nodes   []*inventory.Node // in name order
}

// matching returns those ports of the replicas for which match holds.
func (bs *Bindings) matching(replicas []*tugv1.Replica, match func(hostPort) bool) (found portSet) {
	var nodes []string
	seen := map[string]bool{}
	for _, r := range replicas {
		for _, p := range bs.ports[r] {
			if !match(p) {
				continue
			}
			nodes = append(nodes, r.GetNode())
			if text := p.shortSyntax(ipaddr.Loopback); !seen[text] {
				seen[text], found.entries = true, append(found.entries, p.entry)
			}
		}
	}
	found.nodes = bs.nodes.Named(nodes)
	return found
}

// on lists the `ports` entries that would bind them to an IP.
func (x portSet) on(ip netip.Addr) string {
	texts := make([]string, len(x.entries))
	for i, e := range x.entries {
		texts[i] = fmt.Sprintf("%q", e.shortSyntax(ip))
	}
	return phrase.List(texts)
}

// everywhere lists the `ports` entries that would open them on every interface.
func (x portSet) everywhere() string { return x.on(everyInterface(x.nodes[0])) }

func (x portSet) nodeNames() string {
	names := make([]string, len(x.nodes))
	for i, n := range x.nodes {
		names[i] = n.GetName()
	}
	return phrase.List(names)
}

// everyInterface returns the unspecified address of the family in which others reach a node.
func everyInterface(n *inventory.Node) netip.Addr {
	if n.IP.Is6() {
		return netip.IPv6Unspecified()
	}
	return netip.IPv4Unspecified()
}

// EntriesToOpenIngress returns the entries under `ports` that would open the replicas' ingress ports
// which are closed by default, or "" if there are none.
func (bs *Bindings) EntriesToOpenIngress(replicas []*tugv1.Replica) string {
	closed := bs.matching(replicas, func(p hostPort) bool { return p.ingress && p.exposure == closedByDefault })
	if len(closed.nodes) == 0 {
		return ""
	}
	return closed.everywhere()
}

// CheckOpen refuses a service whose file leaves it unsaid whether a port that is open today stays open.
func (bs *Bindings) CheckOpen(s *Service, replicas []*tugv1.Replica) error {
	open := bs.matching(replicas, func(p hostPort) bool { return p.exposure == keptOpen })
	if len(open.nodes) == 0 {
		return nil
	}
	keep := open.everywhere()
	if len(replica.Nodes(replicas)) == 1 {
		keep += " or, for that node's address alone, " + open.on(open.nodes[0].IP)
	}
	return phrase.Notef(s.def.GetName(),
		"it has a port open today on %s, past any host firewall, for which the file names no IP; ", open.nodeNames(),
	).With("to close it write " + open.on(ipaddr.Loopback) + " under ports, and to keep it open write " + keep)
}

// Notices says which ports of a service's replicas are open to the world, or closed to those who may need them.
func (bs *Bindings) Notices(s *Service, replicas []*tugv1.Replica) []phrase.Note {
	return slices.Concat(bs.exposureNotices(s, replicas), bs.bindingNotices(s, replicas), bs.guardNotices(s, replicas))
}

// guardNotices warns of the ports by which the world reaches a guarded route's container port without the ingress.
func (bs *Bindings) guardNotices(s *Service, replicas []*tugv1.Replica) []phrase.Note {
	var guarded []uint32
	for _, route := range s.def.GetRoutes() {
		if model.Guarded(route) {
			guarded = append(guarded, route.GetPort())
		}
	}
	guarded = slices.Compact(slices.Sorted(slices.Values(guarded)))
	var open []string
	for _, r := range replicas {
		for _, b := range r.GetBindings() {
			p := b.GetPort()
			address := ipaddr.Parse(p.GetHostIp())
			leadsTo := func(port uint32) bool { return p.GetTarget() <= port && port <= max(p.GetTarget(), p.GetTargetEnd()) }
			if (address.IsUnspecified() || ipaddr.IsPublic(address)) && p.GetProtocol() == "tcp" && slices.ContainsFunc(guarded, leadsTo) {
				open = append(open, describePort(address, p))
			}
		}
	}
	if len(open) == 0 {
		return nil
	}
	return []phrase.Note{phrase.Notef(s.def.GetName(),
		"basic_auth and allow guard only the ingress, and clients can go around them; "+
			"remove these ports, or bind them to 127.0.0.1: ").With(phrase.List(sorted.Set(open)))}
}

// exposureNotices says which ports the default has closed, and which are still open though the file names no IP.
func (bs *Bindings) exposureNotices(s *Service, replicas []*tugv1.Replica) (notices []phrase.Note) {
	closed := bs.matching(replicas, func(p hostPort) bool { return p.exposure == closedByDefault && !p.dynamic })
	if len(closed.nodes) > 0 && !s.loopbackNetwork {
		notices = append(notices, phrase.Notef(s.def.GetName(),
			"a port that names no IP binds to 127.0.0.1 on %s, whose address is public; "+
				"to open it, past any host firewall, write ", closed.nodeNames()).With(closed.everywhere()))
	}
	if open := bs.matching(replicas, func(p hostPort) bool { return p.exposure == keptOpen }); len(open.nodes) > 0 {
		notices = append(notices, phrase.Notef(s.def.GetName(),
			"a port that names no IP stays open on %s, as it is today; the next deploy needs ", open.nodeNames(),
		).With(open.on(ipaddr.Loopback)+" to close it, or "+open.everywhere()+" to keep it open"))
	}
	if s.def.GetContainer().GetNetworkMode() != "host" {
		return notices
	}
	private := func(name string) bool { return !ipaddr.IsPublic(bs.nodes.Get(name).IP) }
	if public := slices.DeleteFunc(replica.Nodes(replicas), private); len(public) > 0 {
		notices = append(notices, phrase.Notef(s.def.GetName(),
			"it is in the host's network on %s, whose address is public, "+
				"so only the host's firewall guards what it listens on", phrase.List(public)))
	}
	return notices
}

// bindingNotices warns of ports that are open to the world, or closed to the ingress.
func (bs *Bindings) bindingNotices(s *Service, replicas []*tugv1.Replica) (notices []phrase.Note) {
	var everywhere, public, closed []string
	for _, r := range replicas {
		for i, b := range r.GetBindings() {
			p := b.GetPort()
			address := ipaddr.Parse(p.GetHostIp())
			switch {
			case address.IsUnspecified():
				everywhere = append(everywhere, describePort(address, p))
			case ipaddr.IsPublic(address):
				public = append(public, describePort(address, p))
			case address.IsLoopback() && bs.ports[r][i].ingress && !bs.ports[r][i].direct &&
				bs.routedFromElsewhere(s, p.GetTarget(), r.GetNode()):
				closed = append(closed, r.GetNode())
			}
		}
	}
	listens := func(where string, ports []string) {
		if len(ports) > 0 {
			notice := phrase.Notef(s.def.GetName(), "listens on %s, past any host firewall: ", where)
			notices = append(notices, notice.With(phrase.List(sorted.Set(ports))))
		}
	}
	listens("every interface", everywhere)
	listens("a public address", public)
	if len(closed) > 0 {
		notice := phrase.Notef(s.def.GetName(),
			"its ingress port is bound to loopback on %s, where another node's ingress cannot reach it",
			phrase.List(sorted.Set(closed)))
		if entries := bs.EntriesToOpenIngress(replicas); entries != "" {
			notice.Text += "; to open it, to the world too, write "
			notice.Detail = entries + " under ports"
		}
		notices = append(notices, notice)
	}
	return notices
}

// routedFromElsewhere reports whether another node's ingress dials the container port.
func (bs *Bindings) routedFromElsewhere(s *Service, target uint32, node string) bool {
	return slices.ContainsFunc(s.def.GetRoutes(), func(route *tugv1.Route) bool {
		if route.GetPort() != target {
			return false
		}
		if len(route.GetNodes()) == 0 {
			return !bs.nodes.IsOnlyIngress(bs.nodes.Get(node))
		}
		return slices.ContainsFunc(route.GetNodes(), func(name string) bool { return name != node })
	})
}

func describePort(address netip.Addr, p *tugv1.Port) string {
	if p.GetPublished() == 0 {
		return fmt.Sprintf("%s for container port %d/%s", address, p.GetTarget(), p.GetProtocol())
	}
	return newClaim("", "", "", address, p).String()
}
