package placement

import (
	"cmp"
	"maps"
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
func (pr *projection) addRoutes(isReady func(*tugv1.Container) bool) {
	all := pr.routings(isReady)
	order := slices.SortedFunc(maps.Keys(all), func(a, b hostPath) int {
		return cmp.Or(strings.Compare(a.host, b.host), strings.Compare(a.path, b.path))
	})
	for _, at := range order {
		r := all[at]
		route := proto.CloneOf(r.route)
		route.Hosts = []string{at.host}
		for _, ingress := range pr.cluster.serving(route) {
			plan := pr.planOf(ingress.GetName())
			plan.Routes = append(plan.Routes, &tugv1.RoutePlan{Route: route, Service: r.service, Upstreams: pr.upstreams(ingress, r.backends)})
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
func (pr *projection) upstreams(ingress *node, backends []backend) []*tugv1.Upstream {
	var live, silent []*tugv1.Upstream
	for _, b := range backends {
		address, _ := pr.dial(ingress, b.Container, b.port)
		if !address.IsValid() {
			continue
		}
		upstream := &tugv1.Upstream{Id: model.UpstreamID(b.GetReplica()), Address: address.String()}
		if pr.cluster.node(b.GetReplica().GetNode()).GetOnline() {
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
