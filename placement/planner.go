package placement

import (
	"cmp"
	"maps"
	"slices"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// site is a service on a node.
type site struct {
	service, node string
}

// planner is one round of laying out a project.
//
// How a port is bound can depend on the whole layout, so some clashes only show
// once every replica has a node. Such a site is barred, with the reason, and
// the next round plans without it.
type planner struct {
	cluster *Cluster
	project *tugv1.Project
	state   *tugv1.ProjectState
	barred  map[site]string
	// following means that the round is for Follow, which has no deploy to refuse.
	following bool
	openPorts OpenPorts

	services []*service // in name order
	byName   map[string]*service
	previous map[slot]*tugv1.Replica
	pins     pinIndex

	load     map[string]int          // this project's correction to the cluster's
	line     *nodeQueue              // of leastLoaded, from its first use
	taken    portTable               // by the replicas chosen so far
	expected portTable               // by replicas that may be chosen yet
	tiedTo   map[tie]map[string]bool // the nodes chosen so far
	waiting  map[tie][]*service      // yet to be spread
	room     room
	ports    map[*tugv1.Replica][]hostPort // one for each binding
	problems []error
}

// newPlanner starts a round from the replicas that run, each slot given once.
func newPlanner(c *Cluster, p *tugv1.Project, state *tugv1.ProjectState, running []*tugv1.Replica, barred map[site]string) *planner {
	pl := &planner{
		cluster: c, project: p, state: state, barred: barred,
		byName:   map[string]*service{},
		previous: map[slot]*tugv1.Replica{},
		pins:     indexPins(state.GetSettled().GetPins()),
		load:     map[string]int{},
		taken:    portTable{},
		expected: portTable{},
		tiedTo:   map[tie]map[string]bool{},
		waiting:  map[tie][]*service{},
		ports:    map[*tugv1.Replica][]hostPort{},
	}
	for name, replicas := range c.holdingsOf(p.GetName()).load {
		pl.load[name] = -replicas
	}
	for _, def := range p.GetServices() {
		s := newService(c, p, def)
		pl.services = append(pl.services, s)
		pl.byName[s.GetName()] = s
	}
	pl.findTies()
	for _, r := range slices.SortedFunc(slices.Values(running), compareReplicas) {
		pl.previous[slotOf(r)] = r
		if s := pl.byName[r.GetService()]; s != nil {
			s.previous = append(s.previous, r)
			s.ran[r.GetNode()]++
			pl.shiftLoad(r.GetNode(), 1)
		}
	}
	return pl
}

// lift takes a service's previous replicas off the load, before it is placed again.
func (pl *planner) lift(s *service) {
	for _, r := range s.previous {
		pl.shiftLoad(r.GetNode(), -1)
	}
}

// refuse returns why n cannot take that many more replicas of s, or "".
func (pl *planner) refuse(s *service, n *node, more int) string {
	name := n.GetName()
	if why := pl.ruleOut(s, n); why != "" {
		return why
	}
	switch total := s.on[name] + more; {
	case n.removed:
		return "has left the cluster"
	case total > s.ran[name] && !n.GetOnline(), n.lost() && s.dataOn(n) == nil:
		return "is offline"
	case total > s.ran[name] && n.GetDraining():
		return "is draining"
	case total > s.perNode:
		return s.whyNoMore
	}
	if why := pl.lacksRoom(n, demand{s, s.on[name] + more}); why != "" || s.on[name] > 0 {
		return why
	}
	if why := pl.barred[site{s.GetName(), name}]; why != "" {
		return why
	}
	return pl.portClash(pl.claims(s, n), pl.taken)
}

// ruleOut returns why the file keeps s off n, or "". The services that are yet
// to be spread must be able to follow s to what they share.
func (pl *planner) ruleOut(s *service, n *node) string {
	if why := s.mismatch(n); why != "" {
		return why
	}
	for _, t := range s.ties {
		for _, other := range pl.waiting[t] {
			if other.mismatch(n) != "" {
				return "may not run " + other.GetName() + ", which shares " + t.what
			}
		}
	}
	return ""
}

// claims returns the written host ports of s on n, less those whose address
// awaits the loopback ingress rule.
func (pl *planner) claims(s *service, n *node) []claim {
	var claims []claim
	for _, p := range pl.hostPorts(s, n, s.predecessorOn(n), false) {
		if p.written() && !(p.mayBeLoopback() && pl.cluster.isOnlyIngress(n)) {
			claims = append(claims, newClaim(pl.project.GetName(), s.GetName(), n.GetName(), p.ip, p.Port))
		}
	}
	return claims
}

// portClash words the first clash of the claims with another project's, with
// another service's in own, or with each other. It returns "" if there is none.
func (pl *planner) portClash(claims []claim, own portTable) string {
	earlier := portTable{}
	for i, c := range claims {
		held, found := pl.cluster.ports.clash(c, otherProject)
		if !found {
			held, found = own.clash(c, otherService)
		}
		if !found {
			held, found = earlier.clash(c, anyone)
		}
		if found {
			return held.taken(c.project)
		}
		if i < len(claims)-1 {
			earlier.add(c)
		}
	}
	return ""
}

// displaces reports whether s on n would take a host port from a service that
// runs there or has to.
func (pl *planner) displaces(s *service, n *node) bool {
	return slices.ContainsFunc(pl.claims(s, n), func(c claim) bool { return !pl.expected.free(c, otherService) })
}

// choose gives n one more replica of s.
func (pl *planner) choose(s *service, n *node) {
	name := n.GetName()
	if s.on[name] == 0 {
		pl.taken.add(pl.claims(s, n)...)
		for _, t := range s.ties {
			if pl.tiedTo[t] == nil {
				pl.tiedTo[t] = map[string]bool{}
			}
			pl.tiedTo[t][name] = true
		}
	}
	s.chosen = append(s.chosen, name)
	s.on[name]++
	pl.book(demand{s, s.on[name]}, n)
	pl.shiftLoad(name, 1)
}

// layout completes the chosen nodes into a layout. Where that fails for a
// site, the site is barred and again is true.
func (pl *planner) layout(home string) (layout *tugv1.Layout, again bool) {
	var replicas []*tugv1.Replica
	for _, s := range pl.services {
		own := s.replicas(pl.pins.slotsOf(s))
		pl.checkSlots(s, own)
		replicas = append(replicas, own...)
	}
	bars := len(pl.barred)
	pl.reserve(replicas)
	pl.bind(replicas)
	if pl.following {
		pl.overlapWherePossible(replicas)
	}
	layout = &tugv1.Layout{
		Home:     home,
		Replicas: replicas,
		Subnets:  pl.address(replicas, home),
		Pins:     pl.pin(replicas),
		Hosts:    hostsOf(pl.project),
	}
	return layout, len(pl.barred) > bars
}

func sortedKeys[K cmp.Ordered, V any](m map[K]V) []K {
	return slices.Sorted(maps.Keys(m))
}
