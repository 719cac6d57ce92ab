package placement

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

// carrierOf returns the service whose network namespace s lives in, which is usually s.
func carrierOf(p *tugv1.Project, s *tugv1.Service) *tugv1.Service {
	for range p.GetServices() {
		name, shares := strings.CutPrefix(s.GetContainer().GetNetworkMode(), "service:")
		if !shares {
			break
		}
		s = model.Service(p, name)
	}
	return s
}

// canPublish reports whether Docker can bind host ports for the service.
func canPublish(s *tugv1.Service) bool {
	mode := s.GetContainer().GetNetworkMode()
	return mode == "" || mode == "bridge"
}

// ingressNetwork returns the network of Tug's over which an ingress can reach a
// service, or "". An internal one is the last choice.
func ingressNetwork(p *tugv1.Project, s *tugv1.Service) (name string) {
	for _, attachment := range carrierOf(p, s).GetContainer().GetNetworks() {
		switch n := model.Network(p, attachment.GetNetwork()); {
		case !model.Managed(n):
		case !n.GetInternal():
			return n.GetName()
		default:
			name = cmp.Or(name, n.GetName())
		}
	}
	return name
}

// dialedDirectly reports whether the ingress needs no host port to reach the service.
func dialedDirectly(p *tugv1.Project, s *tugv1.Service) bool {
	return onOverlay(p) && ingressNetwork(p, s) != ""
}

// carrier returns the container whose network namespace c lives in, or nil if there is none.
func (pr *projection) carrier(c *tugv1.Container) *tugv1.Container {
	def := pr.definition(c)
	if carrier := carrierOf(pr.releases[c.GetRelease()], def); carrier != def {
		return pr.present[site{carrier.GetName(), c.GetReplica().GetNode()}]
	}
	return c
}

// dial returns where an ingress node reaches a port of a container, which is
// invalid if it cannot, and the network that it must be on for that, if any.
//
// The container's release says which way comes first. The other is tried too:
// after a failed change of mode, Follow lays out both releases in the newer one's.
func (pr *projection) dial(ingress *node, c *tugv1.Container, port uint32) (address netip.AddrPort, network string) {
	if c = pr.carrier(c); c == nil {
		return address, ""
	}
	p, def, on := pr.releases[c.GetRelease()], pr.definition(c), pr.cluster.node(c.GetReplica().GetNode())
	address = dialHost(ingress, on, def, c, port)
	if !pr.overlay || address.IsValid() && !onOverlay(p) {
		return address, ""
	}
	network = ingressNetwork(p, def)
	linked := ingress.GetName() == on.GetName() || pr.cluster.addressesSuit(ingress, on)
	if !linked || pr.subnetFor(c, network, ingress.GetName()) == nil {
		return address, ""
	}
	return netip.AddrPortFrom(parseAddress(addressOn(c, network)), uint16(port)), network
}

// dialHost returns the host port at which an ingress node reaches a port of a
// container. It is invalid if there is none.
func dialHost(ingress, on *node, def *tugv1.Service, c *tugv1.Container, target uint32) netip.AddrPort {
	ports := model.BoundPorts(c)
	if def.GetContainer().GetNetworkMode() == "host" {
		ports = []*tugv1.Port{{HostIp: "0.0.0.0", Published: target, Target: target, Protocol: "tcp"}}
	}
	local := ingress.GetName() == on.GetName()
	for _, port := range ports {
		if port.GetTarget() != target || port.GetProtocol() != "tcp" || port.GetPublished() == 0 || port.GetPublishedEnd() != 0 {
			continue
		}
		address := parseAddress(port.GetHostIp())
		switch {
		case !address.IsUnspecified():
		case !local:
			address = on.address
		case address.Is4():
			address = loopback
		default:
			address = netip.IPv6Loopback()
		}
		if address.IsValid() && (local || !address.IsLoopback()) {
			return netip.AddrPortFrom(address, uint16(port.GetPublished()))
		}
	}
	return netip.AddrPort{}
}

// checkReach refuses a service that needs a host port, and none of whose replicas an ingress node could dial.
func (pl *planner) checkReach(layout *tugv1.Layout) (problems []error) {
	c, p, replicas := pl.cluster, pl.project, replicasByService(layout)
	placed := map[string][]*tugv1.Container{}
	for _, r := range layout.GetReplicas() {
		placed[r.GetService()] = append(placed[r.GetService()], &tugv1.Container{Replica: r})
	}
	for _, s := range p.GetServices() {
		if len(placed[s.GetName()]) == 0 || dialedDirectly(p, s) {
			continue
		}
		carrier := carrierOf(p, s)
		ingress, port := outOfReach(c, s.GetRoutes(), carrier, placed[carrier.GetName()])
		if ingress == nil {
			continue
		}
		why := "where it is bound to loopback; give that node an --address and leave the IP out of the `ports` entry, " +
			"or name the ingress nodes in x-tug.ingress.nodes"
		if mode := s.GetContainer().GetNetworkMode(); mode == "host" {
			why = "which has no address; start its agent with --address, or name the ingress nodes in x-tug.ingress.nodes"
		} else if carrier != s {
			why = fmt.Sprintf("where it is in the network of %s; move x-tug.ingress to that service", carrier.GetName())
		} else if !canPublish(s) {
			why = fmt.Sprintf("where its network_mode is %q; put it on a network, or drop x-tug.ingress", mode)
		} else if closed := pl.closedIngressPorts(replicas[s.GetName()]); len(closed.nodes) > 0 {
			why = "where a port that names no IP binds to 127.0.0.1; to open it, to all who can reach that node, write " +
				closed.everywhere() + " under ports, or name the ingress nodes in x-tug.ingress.nodes"
		}
		problems = append(problems, fmt.Errorf("%s: the ingress on %s cannot reach port %d on %s, %s",
			s.GetName(), ingress.GetName(), port, placed[s.GetName()][0].GetReplica().GetNode(), why))
	}
	return problems
}

func outOfReach(c *Cluster, routes []*tugv1.Route, carrier *tugv1.Service, replicas []*tugv1.Container) (*node, uint32) {
	for _, route := range routes {
		for _, ingress := range c.serving(route) {
			if !slices.ContainsFunc(replicas, func(r *tugv1.Container) bool {
				return dialHost(ingress, c.node(r.GetReplica().GetNode()), carrier, r, route.GetPort()).IsValid()
			}) {
				return ingress, route.GetPort()
			}
		}
	}
	return nil, 0
}
