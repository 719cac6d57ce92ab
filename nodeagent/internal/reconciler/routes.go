package reconciler

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/nodeagent/internal/container"
	"github.com/tugctl/tug/nodeagent/internal/engine"
	"github.com/tugctl/tug/nodeagent/internal/ingress"
	"github.com/tugctl/tug/nodeagent/internal/reach"
)

// dropWait is the longest that the ingress keeps a dropped project from being
// gone. A client that has stopped reading can hold a request open for ever.
const dropWait = time.Minute

// Ingress serves the routes of a node's plans. None of its methods blocks.
type Ingress interface {
	Set(project string, plan *tugv1.NodePlan)
	Status(project string) ingress.Status
	Problem() string
}

// noIngress is the Ingress of a node without one.
type noIngress struct{}

func (noIngress) Set(string, *tugv1.NodePlan)  {}
func (noIngress) Status(string) ingress.Status { return ingress.Status{} }
func (noIngress) Problem() string {
	return "the node's agent runs no ingress; restart it with --ingress"
}

// routing is how far the node has followed one project's plans.
type routing struct {
	project string
	ingress Ingress

	status ingress.Status
	// outage is why the ingress serves nothing at all.
	outage string
	// known is false until the ingress has spoken of the project. One that
	// outlived the last agent may have open requests, and has yet to say so.
	known bool
	// inForce is the serial to report.
	inForce string
	// offered is what the ingress was last given, once told is set.
	offered *tugv1.NodePlan
	told    bool
	// avoided has the replicas that were left out of it, because the node does not reach them.
	avoided reach.Addresses
}

// update gives the ingress all of the plan that it can dial, and takes in what the
// ingress says. inPlace says that the plan's hosts entries and overlay are.
func (r *routing) update(s *state, inPlace bool) {
	if stale := !r.told || !maps.Equal(r.avoided, s.avoid); stale || r.offered != s.plan {
		if next := dialable(s, r.offered); stale || next == s.plan || !proto.Equal(next, r.offered) {
			r.offer(next, s.avoid)
		}
	}
	outage := r.ingress.Problem()
	r.follow(s.plan, r.ingress.Status(r.project), outage, inPlace)
}

func (r *routing) offer(plan *tugv1.NodePlan, avoid reach.Addresses) {
	r.offered, r.told, r.avoided = plan, true, avoid
	r.ingress.Set(r.project, reach.RoutesWithout(plan, avoid))
}

// dialable returns the plan itself, or a copy with another serial and without the
// new upstreams on networks that the node is not yet on. A route that would be left
// with none stays as it was, guards included. If Docker cannot be asked, nothing is held back.
func dialable(s *state, offered *tugv1.NodePlan) *tugv1.NodePlan {
	plan := s.plan
	var awaited []netip.Prefix
	for _, n := range plan.GetNetworks() {
		subnet, err := netip.ParsePrefix(n.GetSubnet())
		if err == nil && (s.networks[n.GetNetwork().GetName()].Subnet != n.GetSubnet() || !s.linked(n)) {
			awaited = append(awaited, subnet)
		}
	}
	if len(awaited) == 0 || s.unlistable() {
		return plan
	}
	where := func(r *tugv1.RoutePlan) string {
		return fmt.Sprint(r.GetRoute().GetHosts(), r.GetRoute().GetPath(), r.GetRoute().GetTextPrefix())
	}
	had, passed := map[string]*tugv1.RoutePlan{}, map[string]bool{}
	for _, r := range offered.GetRoutes() {
		had[where(r)] = r
		for _, u := range r.GetUpstreams() {
			passed[u.GetAddress()] = true
		}
	}
	// The node's own containers need the bridge, which they have if they are ready, and no overlay.
	local := func(ip netip.Addr) bool {
		return s.containers.has(func(c *container.Container) bool {
			return slices.ContainsFunc(c.Plan.GetEndpoints(), func(e *tugv1.Endpoint) bool { return e.GetAddress() == ip.String() })
		})
	}
	partial := &tugv1.NodePlan{
		ProjectId: plan.GetProjectId(), Serial: plan.GetSerial() + " in part",
		Certificates: plan.GetCertificates(), Challenges: plan.GetChallenges(),
		Htpasswds: map[string][]byte{},
	}
	whole := true
	for _, r := range plan.GetRoutes() {
		upstreams := slices.DeleteFunc(slices.Clone(r.GetUpstreams()), func(u *tugv1.Upstream) bool {
			to, _ := netip.ParseAddrPort(u.GetAddress())
			unjoined := slices.ContainsFunc(awaited, func(p netip.Prefix) bool { return p.Contains(to.Addr()) })
			return !passed[u.GetAddress()] && unjoined && !local(to.Addr())
		})
		whole = whole && len(upstreams) == len(r.GetUpstreams())
		switch old := had[where(r)]; {
		case len(upstreams) == len(r.GetUpstreams()):
		case len(upstreams) == 0 && old != nil:
			r = old
		default:
			r = proto.CloneOf(r)
			r.Upstreams = upstreams
		}
		partial.Routes = append(partial.Routes, r)
		for _, from := range []*tugv1.NodePlan{offered, plan} {
			if file, ok := from.GetHtpasswds()[r.GetHtpasswdId()]; ok {
				partial.Htpasswds[r.GetHtpasswdId()] = file
			}
		}
	}
	if whole {
		return plan
	}
	return partial
}

// follow takes in what the ingress says now, and whether the plan's hosts entries and overlay are in place.
func (r *routing) follow(plan *tugv1.NodePlan, status ingress.Status, outage string, inPlace bool) {
	r.status, r.outage = status, outage
	routed := outage != "" || status.Serial == plan.GetSerial()
	r.known = r.known || routed || status.Serial != ""
	switch {
	case routed && inPlace:
		r.inForce = plan.GetSerial()
	case !routed && status.Serial == "":
		// The process has ended, and the next has no routes yet.
		r.inForce = ""
	}
}

// fill leaves out a problem with an earlier plan, which this one may fix.
func (r *routing) fill(report *tugv1.Report, plan *tugv1.NodePlan) {
	report.Serial, report.Busy = r.inForce, r.status.Busy
	switch {
	case len(plan.GetRoutes()) == 0:
	case r.outage != "":
		report.IngressProblem = engine.Excerpt(r.outage)
	case r.status.Serial == plan.GetSerial():
		report.IngressProblem = engine.Excerpt(r.status.Problem)
	}
}

// cleared reports whether the ingress has neither routes nor requests of the project.
func (r *routing) cleared() bool {
	return r.outage != "" || r.status.Serial == "" && len(r.status.Busy) == 0
}
