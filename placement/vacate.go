package placement

import (
	"cmp"
	"slices"
	"strings"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

// vacation takes replicas off the nodes that are lost, draining or removed.
type vacation struct {
	*planner
	// home follows the services that have no rule.
	home      string
	releasing bool
	stranded  []*tugv1.Stranded
	// unfinished holds the run-once services that have been launched and have not succeeded.
	unfinished map[site]bool
}

func newVacation(pl *planner, home string, releasing bool) *vacation {
	v := &vacation{planner: pl, home: home, releasing: releasing, unfinished: map[site]bool{}}
	pl.findData()
	once := model.RunOnce(pl.project)
	for _, c := range pl.state.GetContainers() {
		if r := c.GetReplica(); once[r.GetService()] && !leaving(c) && c.GetPhase() != tugv1.Phase_PHASE_DONE {
			v.unfinished[site{r.GetService(), r.GetNode()}] = true
		}
	}
	return v
}

// vacate decides what becomes of each replica on a node. Those that share something go together.
func (v *vacation) vacate(from *node) {
	name := from.GetName()
	here := slices.DeleteFunc(slices.Clone(v.services), func(s *service) bool { return s.ran[name] == 0 })
	for _, g := range groupByTies(here) {
		why := v.held(g, from)
		switch {
		case !slices.ContainsFunc(g, func(s *service) bool { return !s.everywhere() }):
			// They have nowhere else to go. On a lost node they wait, so that its return
			// restarts nothing, unless a release would have to wait with them.
			if from.removed || (why == "" && (from.GetDraining() || v.releasing) && v.runsElsewhere(g)) {
				continue
			}
			v.stay(g, from, cmp.Or(why, "it runs on every node that matches"))
		case why != "":
			v.stay(g, from, why)
		case len(g[0].ties) > 0 || g[0].onOneNode():
			v.moveTogether(g, from)
		default:
			v.spreadOut(g[0], from)
		}
	}
}

// held returns what ties a group to a node, or "".
func (v *vacation) held(g group, on *node) string {
	for _, s := range g {
		var why string
		if d := s.dataOn(on); d != nil {
			why = d.what + " is there"
		} else if v.unfinished[site{s.GetName(), on.GetName()}] {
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

func (v *vacation) runsElsewhere(g group) bool {
	return !slices.ContainsFunc(g, func(s *service) bool {
		return !slices.ContainsFunc(s.chosen, func(name string) bool { return !v.cluster.node(name).vacating() })
	})
}

func (v *vacation) stay(g group, on *node, why string) {
	for _, s := range g {
		v.strand(s, on, s.ran[on.GetName()], why)
	}
}

func (v *vacation) strand(s *service, on *node, replicas int, why string) {
	for range replicas {
		v.choose(s, on)
	}
	v.stranded = append(v.stranded, &tugv1.Stranded{Service: s.GetName(), Node: on.GetName(), Reason: why})
}

// moveTogether prefers the project's home for services with no rule, and takes the home along.
func (v *vacation) moveTogether(g group, from *node) {
	refuse := func(n *node) string {
		var claims []claim
		var demands []demand
		for _, s := range g {
			if why := v.refuse(s, n, s.ran[from.GetName()]); why != "" {
				return why
			}
			demands = append(demands, demand{s, s.on[n.GetName()] + s.ran[from.GetName()]})
			if s.on[n.GetName()] == 0 {
				claims = append(claims, v.claims(s, n)...)
			}
		}
		return cmp.Or(v.portClash(claims, nil), v.lacksRoom(n, demands...))
	}
	const isHome, isOther = 0, 1
	hasRule := g.hasRule()
	tierOf := g.preferring(func(n *node) int {
		if !hasRule && n.GetName() == v.home {
			return isHome
		}
		return isOther
	}, isOther, isOther)
	fits := func(n *node) bool { return !n.vacating() && refuse(n) == "" }
	var to *node
	if g[0].hasRule() {
		to = v.best(g[0].matching(v.cluster), tierOf, fits)
	} else {
		to = v.bestOfAll([]string{v.home}, isOther, tierOf, fits)
	}
	if to == nil {
		v.stay(g, from, noRoom(g[0].candidates(v.cluster), refuse))
		return
	}
	for _, s := range g {
		for range s.ran[from.GetName()] {
			v.choose(s, to)
		}
	}
	if !hasRule && v.cluster.node(v.home).vacating() {
		v.home = to.GetName()
	}
}

func (v *vacation) spreadOut(s *service, from *node) {
	count := len(s.chosen) + s.ran[from.GetName()]
	v.fill(s, count, func(n *node) bool { return !n.vacating() })
	if left := count - len(s.chosen); left > 0 {
		v.strand(s, from, left, noRoom(s.candidates(v.cluster), func(n *node) string { return v.refuse(s, n, 1) }))
	}
}

// noRoom words why none of the candidates that stay in service takes a replica.
func noRoom(candidates []*node, refuse func(*node) string) string {
	nodes := slices.DeleteFunc(slices.Clone(candidates), (*node).vacating)
	if len(nodes) == 0 {
		return "no other node that it may run on is available"
	}
	return "no other node takes it: " + reasons(nodes, refuse)
}

func (v *vacation) inOrder() []*tugv1.Stranded {
	slices.SortStableFunc(v.stranded, func(a, b *tugv1.Stranded) int { return strings.Compare(a.GetService(), b.GetService()) })
	return v.stranded
}
