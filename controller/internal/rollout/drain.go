package rollout

import (
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

const (
	defaultDrain = 30 * time.Second
	// hostsCache is how long Go programs go on using a hosts file that has changed.
	hostsCache = 5 * time.Second
)

// retire takes a container out of service. One that has had callers drains first.
func (d *Draft) retire(c *tugv1.Container) {
	service := d.definitionOf(c)
	gently := len(service.Routes) > 0 || service.Rollout.GetRolling() || d.service(d.goal(), service.Name).GetRollout().GetRolling()
	if gently && !d.State.Removed && !d.world.lost(c.Replica.Node) && (c.Phase == tugv1.Phase_PHASE_RUNNING || c.Phase == tugv1.Phase_PHASE_DRAINING) {
		d.enter(c, tugv1.Phase_PHASE_DRAINING)
	} else {
		d.enter(c, tugv1.Phase_PHASE_STOPPING)
	}
}

// drain stops each draining container once every live node has switched away
// from it, and its callers have left or had their time. No time limit cuts the
// wait for the switch short. It returns when to look again, or the zero time.
func (d *Draft) drain() (again time.Time) {
	var draining []*tugv1.Container
	for _, c := range d.State.Containers {
		if c.Phase == tugv1.Phase_PHASE_DRAINING {
			draining = append(draining, c)
		}
	}
	if len(draining) == 0 {
		return again
	}
	switched := len(d.unacknowledged(d.world.Plans(&d.Project))) == 0
	busy := map[string]bool{}
	for node, report := range d.Reports {
		for _, id := range report.Busy {
			busy[id] = busy[id] || d.world.online(node)
		}
	}

	for _, c := range draining {
		if c.SwitchedAt == nil && switched {
			c.SwitchedAt = timestamppb.New(d.world.Now)
		}
		if c.SwitchedAt == nil {
			continue
		}
		var wait time.Duration
		if d.hasCallers(c) {
			wait = hostsCache
		}
		// A new leader knows of no open request until every node has reported.
		if busy[model.UpstreamID(c.Replica)] || !d.heardFromAll() {
			wait = max(wait, d.drainTime(c))
		}
		if until := c.SwitchedAt.AsTime().Add(wait); d.world.Now.Before(until) {
			again = earliest(again, until)
		} else {
			d.enter(c, tugv1.Phase_PHASE_STOPPING)
		}
	}
	return again
}

func (d *Draft) heardFromAll() bool {
	for node := range d.Reports {
		if d.world.online(node) && !d.world.Heard(node) {
			return false
		}
	}
	return true
}

func (d *Draft) drainTime(c *tugv1.Container) time.Duration {
	for _, service := range []*tugv1.Service{d.service(d.goal(), c.Replica.Service), d.definitionOf(c)} {
		if drain := service.GetRollout().GetDrain(); drain != nil {
			return drain.AsDuration()
		}
	}
	return defaultDrain
}

// hasCallers reports whether a running container of another service could know this one by name.
func (d *Draft) hasCallers(c *tugv1.Container) bool {
	return slices.ContainsFunc(d.State.Containers, func(other *tugv1.Container) bool {
		return other.Replica.Service != c.Replica.Service && other.Phase != tugv1.Phase_PHASE_DONE && shareNetwork(c.Replica, other.Replica)
	})
}

func shareNetwork(a, b *tugv1.Replica) bool {
	return slices.ContainsFunc(a.Addresses, func(x *tugv1.SlotAddress) bool {
		return slices.ContainsFunc(b.Addresses, func(y *tugv1.SlotAddress) bool { return x.Network == y.Network })
	})
}

// unacknowledged returns the live nodes that do not yet follow their plan, in name order.
func (d *Draft) unacknowledged(plans map[string]*tugv1.NodePlan) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(plans)), func(node string) bool {
		return !d.world.online(node) || (d.world.Heard(node) && d.world.InForce(node, plans[node]))
	})
}

// lagging says what keeps the draft's routes and names from being in force, a line each.
func (d *Draft) lagging() (lines []string) {
	plans := d.world.Plans(&d.Project)
	for _, node := range d.unacknowledged(plans) {
		lines = append(lines, node+" has not confirmed its routes and hosts entries")
	}
	served := map[string]bool{}
	for node, plan := range plans {
		for _, route := range plan.Routes {
			at := route.Route.Hosts[0] + route.Route.Path
			served[at] = served[at] || (d.world.online(node) && d.Reports[node].GetIngressProblem() == "")
		}
	}
	for _, at := range slices.Sorted(maps.Keys(served)) {
		if !served[at] {
			lines = append(lines, "no ingress node for "+at+" is up")
		}
	}
	return lines
}
