package leader

import (
	"cmp"
	"maps"
	"slices"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

// This file decides which projects a change concerns, and in which order they are stepped.

// perPass is how many projects the loop steps before it lets go of the lock. An agent
// that is connecting waits for that lock, and hangs up after three seconds of silence.
const perPass = 16

// mark has a pass step the project. One that is waiting keeps its place.
func (l *Leader) mark(p *project) {
	if _, waiting := l.marked[p]; !waiting {
		l.marked[p] = l.passes
	}
	l.inbox.ring()
}

// takeMarked returns up to limit projects, those first that have waited longest.
func (l *Leader) takeMarked(limit int) []*project {
	l.passes++
	// Projects compete for ports and room, so their order must not be left to chance.
	due := slices.SortedFunc(maps.Keys(l.marked), func(a, b *project) int {
		return cmp.Or(cmp.Compare(l.marked[a], l.marked[b]), compareProjects(a, b))
	})
	due = due[:min(limit, len(due))]
	for _, p := range due {
		delete(l.marked, p)
	}
	return due
}

func compareProjects(a, b *project) int { return cmp.Compare(a.State.Name, b.State.Name) }

// outdate follows a change outside a project, on which its layout or its plans may depend.
func (l *Leader) outdate(p *project) {
	p.outdated, p.stale = true, true
	l.mark(p)
}

func (l *Leader) outdateAll() {
	for _, p := range l.projects {
		l.outdate(p)
	}
}

// outdateAround follows a change to a node, whose facts may have been or become nil. Any project
// may have routes on an ingress node. Another concerns its tenants, and those that look for nodes.
func (l *Leader) outdateAround(name string, was, now *tugv1.Node) {
	if was.GetIngress() || now.GetIngress() {
		l.outdateAll()
		return
	}
	for _, concerned := range []map[*project]bool{l.tenants[name], l.stranded, l.global} {
		for p := range concerned {
			l.outdate(p)
		}
	}
}

// tenantsOf returns the projects that mention a node, in name order.
func (l *Leader) tenantsOf(node string) []*project {
	return slices.SortedFunc(maps.Keys(l.tenants[node]), compareProjects)
}

// index brings l.tenants and l.global up to date with a project, or with its having been forgotten.
func (l *Leader) index(p *project) {
	for node := range p.nodes {
		if delete(l.tenants[node], p); len(l.tenants[node]) == 0 {
			delete(l.tenants, node)
		}
	}
	if delete(l.global, p); l.projects[p.State.Name] != p {
		return
	}
	p.nodes = p.mentioned()
	for node := range p.nodes {
		if l.tenants[node] == nil {
			l.tenants[node] = map[*project]bool{}
		}
		l.tenants[node][p] = true
	}
	if len(p.globalRules()) > 0 {
		l.global[p] = true
	}
}

// mentioned returns every node that the project's state, plans or reports name.
func (p *project) mentioned() map[string]bool {
	nodes := map[string]bool{p.State.Adoption.GetNode(): true}
	for node := range p.plans {
		nodes[node] = true
	}
	for node := range p.Reports {
		nodes[node] = true
	}
	for _, c := range p.State.Containers {
		nodes[c.Replica.Node] = true
	}
	for _, layout := range []*tugv1.Layout{p.State.Settled, p.State.Wanted} {
		nodes[layout.GetHome()] = true
		for _, r := range layout.GetReplicas() {
			nodes[r.Node] = true
		}
		for _, pin := range layout.GetPins() {
			nodes[pin.Node] = true
		}
		for _, subnet := range layout.GetSubnets() {
			for node := range subnet.Blocks {
				nodes[node] = true
			}
		}
	}
	delete(nodes, "")
	return nodes
}

// globalRules returns the placements of the settled services that are to reach every node that matches.
func (p *project) globalRules() (rules []*tugv1.Placement) {
	for name, release := range p.State.Settled.GetReleases() {
		if rule := model.Service(p.Definitions[release], name).GetPlacement(); rule.GetGlobal() {
			rules = append(rules, rule)
		}
	}
	return rules
}
