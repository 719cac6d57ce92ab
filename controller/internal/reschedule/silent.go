package reschedule

import (
	"slices"
	"sync"
	"time"

	"github.com/tugctl/tug/controller/internal/state"
	"github.com/tugctl/tug/controller/internal/volumes"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/targets"
)

// planLag is how long before an agent's last heartbeat a change may have been made, and still not have been applied.
const planLag = 5 * time.Second

// MarkStale decides which silent nodes the project's replicas are to leave, as in a drain. A node keeps its mark until
// it is no longer silent. It reports whether Run has work to do because of the marks.
func MarkStale(d *state.Draft) (due bool) {
	var stale []string
	for node := range d.Nodes() {
		pastGrace := d.World.Node(node).GetSilence() >= tugv1.Silence_SILENCE_PAST_GRACE
		if pastGrace && d.World.Silent(node) && (slices.Contains(d.State.StaleNodes, node) || silentNodeOf(d, node).isStale()) {
			stale = append(stale, node)
		}
	}
	slices.Sort(stale)
	// A release places replicas as if the node were only offline for a moment.
	due = !slices.Equal(stale, d.State.StaleNodes) || (len(stale) > 0 && d.Deploying())
	d.State.StaleNodes = stale
	return due
}

// silentNode is a project's part of a node whose agent has been silent for longer than the grace period.
type silentNode struct {
	d    *state.Draft
	node *tugv1.Node
	// running are its containers that are in service and have not finished.
	running []*tugv1.Container
	plans   func() map[string]*tugv1.NodePlan
}

func silentNodeOf(d *state.Draft, name string) silentNode {
	s := silentNode{d: d, node: d.World.Node(name)}
	s.plans = sync.OnceValue(func() map[string]*tugv1.NodePlan { return d.World.Plans(&d.Project) })
	for _, c := range d.WithoutRuns() {
		if c.Replica.Node == name && !targets.Leaving(c) && c.Phase != tugv1.Phase_PHASE_DONE {
			s.running = append(s.running, c)
		}
	}
	return s
}

func (s silentNode) isStale() bool {
	hasData := func(c *tugv1.Container) bool { return volumes.HasData(&s.d.Project, c) }
	if slices.ContainsFunc(s.running, hasData) {
		// The data stays, and the node might not know the way to a replacement of the replicas that use it.
		// So the others leave only when none of them is of use where it is.
		serving := slices.DeleteFunc(slices.Clone(s.running), func(c *tugv1.Container) bool { return hasData(c) || !s.d.Healthy(c) })
		return len(serving) > 0 && !slices.ContainsFunc(serving, s.answersProbes)
	}
	if s.d.Deploying() || s.needsAgent() || slices.ContainsFunc(s.running, s.failsProbes) {
		return true
	}
	return len(s.running) > 0 && (s.node.Silence == tugv1.Silence_SILENCE_OVERDUE || s.missedChange())
}

// failsProbes reports whether most of the nodes that probe a container get no answer from it. One word against one
// may be a blocked path or a false report of a dead node. It counts only against a service's last replica, which
// goes on serving those that reach it until its replacement is ready.
func (s silentNode) failsProbes(c *tugv1.Container) bool {
	world := s.d.World
	var misses, isolated, answers int
	for witness := range s.d.Reports {
		switch missed := world.Misses(witness, c); {
		case !world.Heard(witness):
		case missed && world.Reach.Isolated(witness):
			isolated++
		case missed:
			misses++
		case world.Reach.Confirms(witness, s.node.Name) && sharesNetwork(s.plans()[witness], c.Replica):
			answers++
		}
	}
	if answers == 0 {
		return misses+isolated > 0
	}
	return misses > answers || misses == answers && !s.servedElsewhere(c.Replica.Service)
}

func (s silentNode) servedElsewhere(service string) bool {
	return slices.ContainsFunc(s.d.State.Containers, func(c *tugv1.Container) bool {
		return c.Replica.Service == service && !targets.Leaving(c) && s.d.Healthy(c) && s.d.World.Online(c.Replica.Node)
	})
}

func (s silentNode) answersProbes(c *tugv1.Container) bool { return !s.failsProbes(c) }

func sharesNetwork(plan *tugv1.NodePlan, r *tugv1.Replica) bool {
	return slices.ContainsFunc(plan.GetNetworks(), func(n *tugv1.NetworkPlan) bool {
		return slices.ContainsFunc(r.Addresses, func(a *tugv1.SlotAddress) bool { return a.Network == n.Network.GetName() })
	})
}

// needsAgent reports whether a target on the node has no container that was ready when the agent fell silent,
// or is a job that could run elsewhere and has a run to launch.
func (s silentNode) needsAgent() bool {
	inService := s.d.InService()
	return slices.ContainsFunc(s.d.State.Targets, func(t *tugv1.Target) bool {
		name := t.Replica.Service
		runWaits := len(s.d.Job(name).GetRuns()) > 0 && s.d.RunOf(name) == nil && !volumes.HasData(&s.d.Project, t)
		return t.Replica.Node == s.node.Name && (runWaits || !s.d.Healthy(inService[state.IDOf(t.Replica)]))
	})
}

// missedChange reports whether something that the node's containers may call has changed since its rules froze.
func (s silentNode) missedChange() bool {
	d, name := s.d, s.node.Name
	if d.World.InForce(name, s.plans()[name]) {
		return false
	}
	frozenAt, slots := s.node.SilentSince.AsTime().Add(-planLag), targets.ByService(d.Goal().Replicas)
	if d.Newest().GetFinishedAt().AsTime().After(frozenAt) {
		return true
	}
	return slices.ContainsFunc(d.WithoutRuns(), func(c *tugv1.Container) bool {
		// A lone replica that is not ready has no stand-in, so its callers miss nothing.
		outOfRotation := len(slots[c.Replica.Service]) > 1 && (!d.Healthy(c) || d.World.Lost(c.Replica.Node))
		changed := c.Since.AsTime().After(frozenAt) || outOfRotation
		return changed && c.Replica.Node != name && slices.ContainsFunc(s.running, func(caller *tugv1.Container) bool {
			return state.ShareNetwork(caller.Replica, c.Replica)
		})
	})
}
