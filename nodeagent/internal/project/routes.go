package project

import (
	"time"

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
}

// follow takes in what the ingress says now, and whether the plan's hosts entries are written.
func (r *routing) follow(plan *tugv1.NodePlan, status ingress.Status, outage string, hostsCurrent bool) {
	r.Status, r.outage = status, outage
	routed := outage != "" || status.Serial == plan.GetSerial()
	r.known = r.known || routed || status.Serial != ""
	switch {
	case routed && hostsCurrent:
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
