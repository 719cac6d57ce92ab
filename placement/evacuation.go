package placement

import (
	"cmp"
	"slices"
	"strings"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/internal/targets"
	"github.com/tugctl/tug/placement/internal/capacity"
	"github.com/tugctl/tug/placement/internal/hostports"
	"github.com/tugctl/tug/placement/internal/inventory"
	"github.com/tugctl/tug/placement/internal/phrase"
	"github.com/tugctl/tug/placement/internal/replica"
)

// evacuation takes replicas off the nodes that are lost, draining, stale or removed.
type evacuation struct {
	assignment *assignment
	// home follows the services that have no rule.
	home          string
	releasing     bool
	unschedulable []*tugv1.Stranded
	// unfinished holds the jobs that have been launched and have not succeeded. A run of a job that has triggers
	// keeps nothing in place: it ends where it is, and the next waits for that.
	unfinished map[replica.ServiceOnNode]bool
}

func newEvacuation(in *input, a *assignment) *evacuation {
	e := &evacuation{
		assignment: a,
		home:       in.base.Home,
		releasing:  in.state.Releasing,
		unfinished: map[replica.ServiceOnNode]bool{},
	}
	for _, c := range in.state.Containers {
		r, active := c.GetReplica(), !targets.Leaving(c) && c.GetPhase() != tugv1.Phase_PHASE_DONE && c.GetRun() == nil
		if active && model.IsJob(model.Service(in.project, r.GetService())) {
			e.unfinished[replica.ServiceOnNodeOf(r)] = true
		}
	}
	return e
}

// vacate decides what becomes of each replica on a node. Those that share something go together.
func (e *evacuation) vacate(from *inventory.Node) {
	name := from.GetName()
	here := slices.DeleteFunc(slices.Clone(e.assignment.services.all), func(s *service) bool { return s.ran[name] == 0 })
	for _, g := range colocate(here) {
		why := e.whyStays(g, from)
		switch {
		case !slices.ContainsFunc(g, func(s *service) bool { return !s.everywhere() }):
			// They have nowhere else to go. On a lost node they wait, so that its return
			// restarts nothing, unless a release would have to wait with them.
			if from.Removed || (why == "" && (from.GetDraining() || e.releasing) && e.runsElsewhere(g)) {
				continue
			}
			e.stay(g, from, cmp.Or(why, "it runs on every node that matches"))
		case why != "":
			e.stay(g, from, why)
		case len(g[0].resources) > 0 || g[0].onOneNode():
			e.moveTogether(g, from)
		default:
			e.spreadOut(g[0], from)
		}
	}
}

// whyStays returns why a group cannot leave a node, or "".
func (e *evacuation) whyStays(g group, on *inventory.Node) string {
	for _, s := range g {
		var why string
		if d := s.dataOn(on); d != nil {
			why = d.what + " is there"
		} else if e.unfinished[replica.ServiceOnNode{Service: s.GetName(), Node: on.GetName()}] {
			why = "it has not finished, and must not run twice"
		} else if s.everywhere() && slices.ContainsFunc(g, func(other *service) bool { return !other.everywhere() }) {
			why = "it runs on every node that matches"
		}
		if why != "" && len(g) > 1 {
			return why + " (" + s.GetName() + "), and services that share " + g.shares() + " stay together"
		} else if why != "" {
			return why
		}
	}
	return ""
}

func (e *evacuation) runsElsewhere(g group) bool {
	return !slices.ContainsFunc(g, func(s *service) bool {
		return !slices.ContainsFunc(s.chosen, func(name string) bool { return !e.assignment.vacating(e.assignment.nodes.Get(name)) })
	})
}

func (e *evacuation) stay(g group, on *inventory.Node, why string) {
	for _, s := range g {
		e.leaveInPlace(s, on, s.ran[on.GetName()], why)
	}
}

func (e *evacuation) leaveInPlace(s *service, on *inventory.Node, replicas int, why string) {
	for range replicas {
		e.assignment.assign(s, on)
	}
	e.unschedulable = append(e.unschedulable, &tugv1.Stranded{Service: s.GetName(), Node: on.GetName(), Reason: why})
}

// moveTogether prefers the project's home for services with no rule, and takes the home along.
func (e *evacuation) moveTogether(g group, from *inventory.Node) {
	refuse := func(n *inventory.Node) string {
		var claims []hostports.Claim
		var demands []capacity.Demand
		for _, s := range g {
			if why := e.assignment.refuse(s, n, s.ran[from.GetName()]); why != "" {
				return why
			}
			demands = append(demands, s.demand(s.on[n.GetName()]+s.ran[from.GetName()]))
			if s.on[n.GetName()] == 0 {
				claims = append(claims, e.assignment.claims(s, n)...)
			}
		}
		return cmp.Or(e.assignment.ports.Conflict(claims, nil), e.assignment.capacity.Shortage(n, demands...))
	}
	const atHomeWithCompany, hasCompany, isHome, isOther = 0, 1, 2, 3
	hasRule, company := g.hasRule(), e.assignment.company.nodesFor(g)
	tierOf := g.preferring(func(n *inventory.Node) int {
		switch home, together := !hasRule && n.GetName() == e.home, slices.Contains(company, n.GetName()); {
		case home && together:
			return atHomeWithCompany
		case together:
			return hasCompany
		case home:
			return isHome
		}
		return isOther
	}, isOther, isOther)
	fits := func(n *inventory.Node) bool { return !e.assignment.vacating(n) && refuse(n) == "" }
	var to *inventory.Node
	if g[0].hasRule() {
		to = e.assignment.load.Best(g[0].allowed.Matching(), tierOf, fits)
	} else {
		to = e.assignment.load.BestOfAll(append(company, e.home), isOther, tierOf, fits)
	}
	if to == nil {
		e.stay(g, from, e.whyNoNode(g[0].allowed.Candidates(), refuse))
		return
	}
	for _, s := range g {
		for range s.ran[from.GetName()] {
			e.assignment.assign(s, to)
		}
	}
	if !hasRule && e.assignment.vacating(e.assignment.nodes.Get(e.home)) {
		e.home = to.GetName()
	}
}

func (e *evacuation) spreadOut(s *service, from *inventory.Node) {
	count := len(s.chosen) + s.ran[from.GetName()]
	fill(e.assignment, s, count, func(n *inventory.Node) bool { return !e.assignment.vacating(n) })
	if left := count - len(s.chosen); left > 0 {
		refuse := func(n *inventory.Node) string { return e.assignment.refuse(s, n, 1) }
		e.leaveInPlace(s, from, left, e.whyNoNode(s.allowed.Candidates(), refuse))
	}
}

// whyNoNode says why none of the candidates that stay in service takes a replica.
func (e *evacuation) whyNoNode(candidates []*inventory.Node, refuse func(*inventory.Node) string) string {
	nodes := slices.DeleteFunc(slices.Clone(candidates), e.assignment.vacating)
	if len(nodes) == 0 {
		return "no other node that it may run on is available"
	}
	return "no other node takes it: " + phrase.Reasons(nodes, refuse)
}

func (e *evacuation) unschedulableInOrder() []*tugv1.Stranded {
	slices.SortStableFunc(e.unschedulable, func(a, b *tugv1.Stranded) int { return strings.Compare(a.GetService(), b.GetService()) })
	return e.unschedulable
}
