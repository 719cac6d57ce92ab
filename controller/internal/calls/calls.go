// Package calls says which nodes must reach which for a project's services to be of use, and where they do not.
//
// A service is called by the ingress nodes of its routes, and by every other service that shares a network with it.
// It calls what it depends on. The package only reads.
package calls

import (
	"cmp"
	"maps"
	"slices"
	"sync"

	"github.com/tugctl/tug/controller/internal/reach"
	"github.com/tugctl/tug/controller/internal/state"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/internal/targets"
)

// probeLevel is the protocol level from which agents probe their peers, and can be probed.
const probeLevel = 2

// Gap is a node that is not known to reach another, though a service needs it to.
type Gap struct {
	// Service is the service that is being moved or changed.
	Service string
	reach.Pair
	// Verdict is Reached in the zero Gap, which stands for none.
	Verdict reach.Verdict
}

// Exists is false for the zero Gap.
func (g Gap) Exists() bool { return g.Verdict != reach.Reached }

// Describe says what is blocked, or what is being waited for.
func (g Gap) Describe(world state.World) string {
	if g.Verdict == reach.Blocked {
		return reach.Describe(reach.Paths([]reach.Pair{g.Pair}, world.Node))[0]
	}
	return "waits for " + g.From + " to reach " + g.To
}

// worse returns the first gap, unless the second is worse.
func worse(a, b Gap) Gap {
	if b.Verdict > a.Verdict {
		return b
	}
	return a
}

// Graph is the calls between the nodes of a project's goal. It works out only what it is asked.
type Graph struct {
	d      *state.Draft
	layout func() *layout
	plans  func() map[string]*tugv1.NodePlan
	// neighbours returns the other projects on its networks.
	neighbours func() []state.Neighbour
	// peers has the peers of a node's plan, and callers the nodes that call a service.
	peers   map[string]map[string]bool
	callers map[string][]string
}

// layout indexes the goal's replicas, without those of jobs and stopped services.
type layout struct {
	replicas map[string][]*tugv1.Replica
	// services has the services on each network and node.
	services map[string]map[string][]string
}

// Of returns the graph of a draft, which is good until the draft's goal changes.
func Of(d *state.Draft) *Graph {
	return &Graph{
		d:      d,
		layout: sync.OnceValue(func() *layout { return layoutOf(d) }),
		plans:  sync.OnceValue(func() map[string]*tugv1.NodePlan { return d.World.Plans(&d.Project) }),
		peers:  map[string]map[string]bool{}, callers: map[string][]string{},

		neighbours: sync.OnceValue(d.Neighbours),
	}
}

func layoutOf(d *state.Draft) *layout {
	l := &layout{replicas: targets.ByService(d.Goal().Replicas), services: map[string]map[string][]string{}}
	maps.DeleteFunc(l.replicas, func(name string, _ []*tugv1.Replica) bool {
		return model.IsJob(d.GoalService(name)) || d.StaysStopped(name)
	})
	for name, replicas := range l.replicas {
		for _, r := range replicas {
			for _, a := range r.Addresses {
				if l.services[a.Network] == nil {
					l.services[a.Network] = map[string][]string{}
				}
				l.services[a.Network][r.Node] = append(l.services[a.Network][r.Node], name)
			}
		}
	}
	return l
}

// verdict says whether an online node reaches another. Nodes that do not probe each other are taken to.
func (g *Graph) verdict(from, to string) reach.Verdict {
	world := g.d.World
	if from == to || min(world.Node(from).GetLevel(), world.Node(to).GetLevel()) < probeLevel {
		return reach.Reached
	}
	return max(g.ownVerdict(from, to), g.carriedVerdict(from, to))
}

// ownVerdict is the verdict of the probes on the project's own networks.
func (g *Graph) ownVerdict(from, to string) reach.Verdict {
	world, verdict := g.d.World, reach.Unknown
	if world.Heard(from) {
		verdict = world.Reach.Verdict(from, to)
	}
	if verdict == reach.Reached {
		return verdict
	}
	if g.peers[from] == nil {
		g.peers[from] = reach.Peers(g.plans()[from])
	}
	if !g.peers[from][to] {
		return reach.Reached
	}
	return verdict
}

// toAny returns the gap between a node and the best of those replicas that are on online or silent nodes.
func (g *Graph) toAny(from string, replicas []*tugv1.Replica) (best Gap) {
	for _, r := range replicas {
		if !g.d.World.Online(r.Node) && !g.d.World.Silent(r.Node) {
			continue
		}
		gap := Gap{Pair: reach.Pair{From: from, To: r.Node}, Verdict: g.verdict(from, r.Node)}
		if !gap.Exists() {
			return Gap{}
		}
		if !best.Exists() || gap.Verdict < best.Verdict {
			best = gap
		}
	}
	return best
}

// callersOf returns the online nodes that call a replica's service, in name order. A node that is being drained has
// no say, so that a broken node can be taken out of the way, unless a route has no other ingress.
func (g *Graph) callersOf(r *tugv1.Replica) []string {
	if callers, known := g.callers[r.Service]; known {
		return callers
	}
	world := g.d.World
	draining := func(node string) bool { return world.Node(node).GetDraining() }
	callers := g.neighbourNodes(r, false)
	for _, a := range r.Addresses {
		for node, services := range g.layout().services[a.Network] {
			other := slices.ContainsFunc(services, func(name string) bool { return name != r.Service })
			if other && world.Online(node) && !draining(node) {
				callers = append(callers, node)
			}
		}
	}
	for _, route := range g.d.GoalService(r.Service).GetRoutes() {
		ingresses := slices.DeleteFunc(slices.Collect(maps.Keys(g.d.Reports)), func(node string) bool {
			return !world.Online(node) || !state.Serves(world.Node(node), route)
		})
		if staying := slices.DeleteFunc(slices.Clone(ingresses), draining); len(staying) > 0 {
			ingresses = staying
		}
		callers = append(callers, ingresses...)
	}
	g.callers[r.Service] = state.Union(callers, nil)
	return g.callers[r.Service]
}

// dependenciesOf returns the goal's replicas of each service that a replica depends on, and shares a network with.
func (g *Graph) dependenciesOf(r *tugv1.Replica) (all [][]*tugv1.Replica) {
	for _, dependency := range g.d.GoalService(r.Service).GetDependsOn() {
		if replicas := g.layout().replicas[dependency.Service]; len(replicas) > 0 && state.ShareNetwork(r, replicas[0]) {
			all = append(all, replicas)
		}
	}
	return all
}

// Outbound returns the worst gap between a replica and what it depends on.
func (g *Graph) Outbound(r *tugv1.Replica) (gap Gap) {
	for _, replicas := range g.dependenciesOf(r) {
		gap = worse(gap, g.toAny(r.Node, replicas))
	}
	gap.Service = r.Service
	return gap
}

// Unserved returns the worst gap that leaves a caller of some services with no replica,
// or one of their replicas without what it depends on.
func (g *Graph) Unserved(services []string) (worst Gap) {
	for _, name := range services {
		replicas := g.layout().replicas[name]
		if len(replicas) == 0 {
			continue
		}
		var gap Gap
		for _, caller := range g.callersOf(replicas[0]) {
			gap = worse(gap, g.toAny(caller, replicas))
		}
		for _, r := range replicas {
			gap = worse(gap, g.Outbound(r))
		}
		gap.Service = name
		worst = worse(worst, gap)
	}
	return worst
}

// Move returns the worst gap that would open if a replica took the place of a container on another node.
// A call that does not get through today is no reason to keep the container.
func (g *Graph) Move(old *tugv1.Container, r *tugv1.Replica) (gap Gap) {
	world, from := g.d.World, old.Replica.Node
	if from == r.Node || world.Lost(from) || !world.Online(r.Node) || !g.d.Healthy(old) || old.Phase != tugv1.Phase_PHASE_RUNNING {
		return gap
	}
	for _, caller := range state.Union(g.callersOf(r), g.neighbourNodes(r, true)) {
		if !g.missesContainer(caller, old) {
			gap = worse(gap, g.toAny(caller, []*tugv1.Replica{r}))
		}
	}
	reachedToday := func(other *tugv1.Replica) bool {
		// What stays behind on a node that is being drained does not keep the rest there.
		staysBehind := other.Node == from && world.Node(from).GetDraining()
		return !staysBehind && !g.misses(from, other.Node)
	}
	for _, replicas := range g.dependenciesOf(r) {
		if slices.ContainsFunc(replicas, reachedToday) {
			gap = worse(gap, g.toAny(r.Node, replicas))
		}
	}
	gap.Service = r.Service
	return gap
}

// Moves returns, for each service that has one, the worst gap of the moves that the goal asks for. The worst comes first.
func (g *Graph) Moves() []Gap {
	goal, byService := state.BySlot(g.d.Goal().Replicas), map[string]Gap{}
	for _, c := range g.d.State.Containers {
		if r := goal[state.SlotOf(c.Replica)]; r != nil {
			if gap := g.Move(c, r); gap.Exists() {
				byService[r.Service] = worse(byService[r.Service], gap)
			}
		}
	}
	return slices.SortedFunc(maps.Values(byService), func(a, b Gap) int {
		return cmp.Or(cmp.Compare(b.Verdict, a.Verdict), cmp.Compare(a.Service, b.Service))
	})
}
