package placement

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

type hostPath struct{ host, path string }

// routing is one host and path, and who takes its requests.
type routing struct {
	// These come from the newest release that can serve it, or failing that the newest that has it.
	route   *tugv1.Route
	service string
	release uint64

	backends []backend
}

// backend is a ready container, and the port on which it takes a route's requests.
type backend struct {
	*tugv1.Container
	port uint32
}

// routings collects the routes of every container and settled service. A
// container serves the routes of its own release, so during a roll a changed
// host, path or port takes effect as the new containers get ready.
func (pr *projection) routings(isReady func(*tugv1.Container) bool) map[hostPath]*routing {
	all := map[hostPath]*routing{}
	offer := func(def *tugv1.Service, release uint64, ready []*tugv1.Container, onlyIfIdle bool) {
		for _, route := range def.GetRoutes() {
			for _, host := range route.GetHosts() {
				at := hostPath{host, route.GetPath()}
				if all[at] == nil {
					all[at] = &routing{}
				}
				r := all[at]
				idle := len(r.backends) == 0
				if onlyIfIdle && !idle {
					continue
				}
				if (idle && len(ready) > 0) || (release > r.release && (idle || len(ready) > 0)) {
					r.route, r.service, r.release = route, def.GetName(), release
				}
				for _, c := range ready {
					r.backends = append(r.backends, backend{c, route.GetPort()})
				}
			}
		}
	}

	ready := map[string][]*tugv1.Container{}
	for _, c := range pr.state.GetContainers() {
		switch name := c.GetReplica().GetService(); {
		case isReady(c):
			ready[name] = append(ready[name], c)
			offer(pr.definition(c), c.GetRelease(), []*tugv1.Container{c}, false)
		case c.GetPhase() == tugv1.Phase_PHASE_STARTING:
			offer(pr.definition(c), c.GetRelease(), nil, false)
		}
	}
	// A route that a release hands to another service stays with its old one until the new one is ready.
	settled := pr.state.GetSettled().GetReleases()
	for _, name := range sortedKeys(settled) {
		offer(model.Service(pr.releases[settled[name]], name), settled[name], ready[name], true)
	}
	return all
}

// addRoutes gives each ingress node the routes that it serves, with their custom certificates.
func (pr *projection) addRoutes(c *Cluster, isReady func(*tugv1.Container) bool) {
	all := pr.routings(isReady)
	order := slices.SortedFunc(maps.Keys(all), func(a, b hostPath) int {
		return cmp.Or(strings.Compare(a.host, b.host), strings.Compare(a.path, b.path))
	})
	for _, at := range order {
		r := all[at]
		route := proto.CloneOf(r.route)
		route.Hosts = []string{at.host}
		for _, ingress := range c.serving(route) {
			plan := pr.planOf(ingress.GetName())
			plan.Routes = append(plan.Routes, &tugv1.RoutePlan{Route: route, Service: r.service, Upstreams: upstreams(c, ingress, r.backends)})
			covered := len(plan.Certificates) > 0 && plan.Certificates[len(plan.Certificates)-1].GetHost() == at.host
			if p := pr.releases[r.release]; route.GetTls() == tugv1.TlsMode_TLS_MODE_CUSTOM && !covered {
				plan.Certificates = append(plan.Certificates, &tugv1.Certificate{
					Host:  at.host,
					Chain: model.Secret(p, route.GetCertSecret()).GetValue(),
					Key:   model.Secret(p, route.GetKeySecret()).GetValue(),
				})
			}
		}
	}
}

// serving returns the ingress nodes that serve a route, in name order.
func (c *Cluster) serving(route *tugv1.Route) []*node {
	return slices.DeleteFunc(c.nodesNamed(sortedKeys(c.ingress)), func(n *node) bool {
		return len(route.GetNodes()) > 0 && !slices.Contains(route.GetNodes(), n.GetName())
	})
}

// upstreams returns the backends that an ingress node can dial. Those on offline
// nodes are the last resort: it may be only their agent that is down.
func upstreams(c *Cluster, ingress *node, backends []backend) []*tugv1.Upstream {
	var live, silent []*tugv1.Upstream
	for _, b := range backends {
		on := c.node(b.GetReplica().GetNode())
		address, ok := dialAddress(ingress, on, b.Container, b.port)
		if !ok {
			continue
		}
		upstream := &tugv1.Upstream{Id: model.UpstreamID(b.GetReplica()), Address: address.String()}
		if on.GetOnline() {
			live = append(live, upstream)
		} else {
			silent = append(silent, upstream)
		}
	}
	if len(live) == 0 {
		return silent
	}
	return live
}

// dialAddress returns where an ingress node reaches a port of a container, if it can.
func dialAddress(ingress, on *node, c *tugv1.Container, target uint32) (netip.AddrPort, bool) {
	local := ingress.GetName() == on.GetName()
	for _, port := range model.BoundPorts(c) {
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
			return netip.AddrPortFrom(address, uint16(port.GetPublished())), true
		}
	}
	return netip.AddrPort{}, false
}

// checkReach refuses a service none of whose replicas an ingress node could dial.
func checkReach(c *Cluster, p *tugv1.Project, layout *tugv1.Layout) (problems []error) {
	placed := map[string][]*tugv1.Container{}
	for _, r := range layout.GetReplicas() {
		placed[r.GetService()] = append(placed[r.GetService()], &tugv1.Container{Replica: r})
	}
	for _, s := range p.GetServices() {
		if replicas := placed[s.GetName()]; len(replicas) > 0 {
			if ingress, port := outOfReach(c, s, replicas); ingress != nil {
				problems = append(problems, fmt.Errorf(
					"%s: the ingress on %s cannot reach port %d on %s, where it is bound to loopback; "+
						"give that node an --address and leave the IP out of the `ports` entry, or name the ingress nodes in x-tug.ingress.nodes",
					s.GetName(), ingress.GetName(), port, replicas[0].GetReplica().GetNode()))
			}
		}
	}
	return problems
}

func outOfReach(c *Cluster, s *tugv1.Service, replicas []*tugv1.Container) (*node, uint32) {
	for _, route := range s.GetRoutes() {
		for _, ingress := range c.serving(route) {
			if !slices.ContainsFunc(replicas, func(r *tugv1.Container) bool {
				_, ok := dialAddress(ingress, c.node(r.GetReplica().GetNode()), r, route.GetPort())
				return ok
			}) {
				return ingress, route.GetPort()
			}
		}
	}
	return nil, 0
}

// ingressClaims returns the host ports that a node's ingress holds. They belong to no project.
func ingressClaims(n *tugv1.Node) (claims []claim) {
	for _, listen := range []string{n.GetHttpListen(), n.GetHttpsListen()} {
		at, err := netip.ParseAddrPort(listen)
		if err != nil || !n.GetIngress() {
			continue
		}
		addresses := []netip.Addr{at.Addr()}
		if at.Addr().IsUnspecified() {
			addresses = []netip.Addr{netip.IPv4Unspecified(), netip.IPv6Unspecified()}
		}
		for _, address := range addresses {
			claims = append(claims, newClaim("", "", n.GetName(), address, &tugv1.Port{Published: uint32(at.Port()), Protocol: "tcp"}))
		}
	}
	return claims
}
