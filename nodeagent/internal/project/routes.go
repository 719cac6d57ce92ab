package project

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/nodeagent/internal/engine"
	"github.com/tugctl/tug/nodeagent/internal/ingress"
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
	ingress.Status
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
}

// updateRoutes gives the ingress all of the plan that it can dial.
func (w *worker) updateRoutes() {
	if r := &w.routing; !r.told || r.offered != w.plan {
		if next := dialable(w.plan, r.offered, &w.observed); !r.told || next == w.plan || !proto.Equal(next, r.offered) {
			w.offer(next)
		}
	}
}

func (w *worker) offer(plan *tugv1.NodePlan) {
	w.routing.offered, w.routing.told = plan, true
	w.ingress.Set(w.name, plan)
}

// dialable returns the plan itself, or a copy with another serial and without the
// new upstreams on networks that the node is not yet on. A route that would be left
// with none keeps those that it had. If Docker cannot be asked, nothing is held back.
func dialable(plan, offered *tugv1.NodePlan, o *observed) *tugv1.NodePlan {
	var awaited []netip.Prefix
	for _, n := range plan.GetNetworks() {
		if subnet, err := netip.ParsePrefix(n.GetSubnet()); err == nil && (o.networks[n.GetNetwork().GetName()].Subnet != n.GetSubnet() || !o.linked(n)) {
			awaited = append(awaited, subnet)
		}
	}
	if len(awaited) == 0 || !o.listed && o.setbacks[step{action: list}].err != nil {
		return plan
	}
	where := func(r *tugv1.RoutePlan) string { return fmt.Sprint(r.GetRoute().GetHosts(), r.GetRoute().GetPath()) }
	had, passed := map[string][]*tugv1.Upstream{}, map[string]bool{}
	for _, r := range offered.GetRoutes() {
		had[where(r)] = r.GetUpstreams()
		for _, u := range r.GetUpstreams() {
			passed[u.GetAddress()] = true
		}
	}
	// The node's own containers need the bridge, which they have if they are ready, and no overlay.
	local := func(ip netip.Addr) bool {
		return o.anyContainer(func(_ model.Key, c *container) bool {
			return slices.ContainsFunc(c.plan.GetEndpoints(), func(e *tugv1.Endpoint) bool { return e.GetAddress() == ip.String() })
		})
	}
	partial := &tugv1.NodePlan{Serial: plan.GetSerial() + " in part", Certificates: plan.GetCertificates(), Challenges: plan.GetChallenges()}
	whole := true
	for _, r := range plan.GetRoutes() {
		upstreams := slices.DeleteFunc(slices.Clone(r.GetUpstreams()), func(u *tugv1.Upstream) bool {
			to, _ := netip.ParseAddrPort(u.GetAddress())
			return !passed[u.GetAddress()] && slices.ContainsFunc(awaited, func(p netip.Prefix) bool { return p.Contains(to.Addr()) }) && !local(to.Addr())
		})
		if len(upstreams) < len(r.GetUpstreams()) {
			if whole = false; len(upstreams) == 0 {
				upstreams = had[where(r)]
			}
		}
		partial.Routes = append(partial.Routes, &tugv1.RoutePlan{Route: r.GetRoute(), Service: r.GetService(), Upstreams: upstreams})
	}
	if whole {
		return plan
	}
	return partial
}

// follow takes in what the ingress says now, and whether the plan's hosts entries and overlay are in place.
func (r *routing) follow(plan *tugv1.NodePlan, status ingress.Status, outage string, inPlace bool) {
	r.Status, r.outage = status, outage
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

// fill leaves out a problem with an earlier plan, which this one may mend.
func (r *routing) fill(report *tugv1.Report, plan *tugv1.NodePlan) {
	report.Serial, report.Busy = r.inForce, r.Busy
	switch {
	case len(plan.GetRoutes()) == 0:
	case r.outage != "":
		report.IngressProblem = engine.Excerpt(r.outage)
	case r.Serial == plan.GetSerial():
		report.IngressProblem = engine.Excerpt(r.Problem)
	}
}

// cleared reports whether the ingress has neither routes nor requests of the project.
func (r *routing) cleared() bool {
	return r.outage != "" || r.Serial == "" && len(r.Busy) == 0
}

// hostsCurrent reports whether every planned container that may be running has the plan's entries.
func (o *observed) hostsCurrent() bool {
	return !o.anyContainer(func(_ model.Key, c *container) bool {
		switch {
		case c.plan == nil || c.busy == create:
			return false
		case c.docker == nil:
			return c.id != "" || !o.listed
		default:
			return c.hostsErr != nil && c.mayRun()
		}
	})
}
