package simulation

import (
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

const (
	ruleRunOnce   = "the rule that a run-once service never runs again after a recorded success"
	ruleHealthy   = "the rule that no healthy node is evicted"
	ruleOutage    = "the rule that no node is evicted when most vanish at once"
	ruleNewLeader = "the rule that no node is evicted just after a leader change"
	ruleEviction  = "the rule that a lost node's stateless replicas run elsewhere"
	ruleReturn    = "the rule that a returning node's containers stop only once their replacements have started"
	ruleDrain     = "the rule that a drain starts replacements first"
	ruleAddress   = "the rule that two containers share an address only for a moment"
	ruleRestore   = "the rule that a restore stops nothing before a deploy or a confirm"
	ruleConverge  = "the rule that everything converges once faults end"

	// prompt is enough for steady nodes to fetch, stop, start and report.
	prompt = 5 * time.Second
	// newLeader is the least time that agents get to find a leader.
	newLeader = 12 * time.Second
)

// checkRun is called when a container starts.
func (w *world) checkRun(m *machine, project string, c *tugv1.ContainerPlan) {
	at := placeOf(project, m.name, c.Key)
	// A node that was removed, or that follows a plan from before a restore, is out of the leader's hands.
	if h := w.historyOf(at); c.RunOnce && c.Release <= w.project(project).migrated && !h.launched.Before(h.dismissed) && h.launched.After(w.restoredAt) {
		w.fail(ruleRunOnce, "%s runs again for release %d", at, c.Release)
	}
}

// checkLaunch is called when the leader puts a container in a plan.
func (w *world) checkLaunch(p *project, c *tugv1.Container) {
	at := placeOf(p.state.Name, c.Replica.Node, c.Replica)
	changed := !proto.Equal(p.service(p.state.Settled, at.Service), p.service(goalOf(p.state), at.Service))
	if changed && hasImage(p.definitions[c.Release], "missing") {
		w.fail(promiseRolling, "%s is launched by a release whose fetch fails", at)
	}
	if at.Service != "migrate" || c.Phase == tugv1.Phase_PHASE_DONE {
		return
	}
	unchanged := func(name string) bool {
		return proto.Equal(p.service(p.state.Settled, name).GetContainer(), p.service(goalOf(p.state), name).GetContainer())
	}
	if unchanged("migrate") && unchanged("web") && p.migrated >= p.state.Settled.GetReleases()["migrate"] {
		w.fail(ruleRunOnce, "%s is launched, though neither it nor its dependent has changed", at)
	}
}

// checkStop is called when the leader takes a container out of its node's plan.
func (w *world) checkStop(p *project, c *tugv1.Container, at place) {
	actual, next := w.actual(at), successor(p.state, c)
	was, now := model.Service(p.definitions[c.Release], at.Service), p.service(goalOf(p.state), at.Service)
	if actual == nil || actual.state != ready || w.nodes[at.node] == nil || now == nil {
		return
	}
	if was.Rollout.GetRolling() && now.Rollout.GetRolling() {
		w.checkRoll(p, c, at)
	}
	launched := w.historyOf(at).launched
	switch {
	case next == nil || w.dropped(c, at) || next.Node == at.node || !proto.Equal(was, now) || model.HasData(was) || was.Placement.GetGlobal():
	case undoesRestart(p, c):
	case c.Phase == tugv1.Phase_PHASE_STARTING && !w.wasOffline(at.node, launched) && !w.reportedReady(at):
		// A drain stops one that has had no callers, as its node last described it.
	case w.wasLost(at.node, launched) || c.Phase == tugv1.Phase_PHASE_STARTING:
		if !w.relieved(at, func(h *history) time.Time { return h.running }) {
			w.fail(ruleReturn, "%s is stopped, and its replacement on %s has not started", at, next.Node)
		}
	case w.wasVacating(at.node, launched):
		if !w.relieved(at, func(h *history) time.Time { return h.ready }) {
			w.fail(ruleDrain, "%s is stopped, and its replacement on %s is not ready", at, next.Node)
		}
	}
}

// undoesRestart reports whether a failed restart's container gives way, on its own node, to the one before it.
func undoesRestart(p *project, c *tugv1.Container) bool {
	r, release := c.Replica, p.releases[c.Release]
	return release.GetState() == tugv1.ReleaseState_RELEASE_STATE_FAILED && slices.Contains(release.Restarted, r.Service) &&
		slices.ContainsFunc(p.state.Containers, func(other *tugv1.Container) bool {
			return serving(other.Phase) && other.Release < c.Release &&
				other.Replica.Node == r.Node && other.Replica.Service == r.Service && other.Replica.Slot == r.Slot
		})
}

func (w *world) reportedReady(at place) bool {
	return slices.ContainsFunc(w.machine(at.node).shares[at.project].reported.GetContainers(), func(c *tugv1.ContainerStatus) bool {
		return model.KeyOf(c.Key) == at.Key && c.State == ready
	})
}

// silent counts the nodes that are not yet lost, and those of them that have been silent for some time.
func (w *world) silent(d time.Duration) (silent, all int) {
	for name, n := range w.nodes {
		if !n.Lost {
			if all++; time.Since(w.machine(name).heardAt) >= d {
				silent++
			}
		}
	}
	return silent, all
}

// checkVerdict is called when a node's record changes.
func (w *world) checkVerdict(was, node *tugv1.Node) {
	if was.GetLost() || !node.GetLost() {
		return
	}
	m := w.machine(node.Name)
	// An agent needs a moment to dial after a fault, and a leader that answers.
	healthy := time.Since(m.silentUntil()) > grace && m.joined && !m.outcast && time.Since(m.joinedAt) > grace
	if healthy || (m.link != nil && time.Since(m.heardAt) < grace-2*tick) {
		w.fail(ruleHealthy, "%s is taken for lost %s after it was last heard", m.name, time.Since(m.heardAt))
	}
	if age := time.Since(w.leader.began); age < newLeader && m.heardAt.Before(w.leader.began) {
		w.fail(ruleNewLeader, "%s is taken for lost by a leader of %s", m.name, age)
	}
	if silent, all := w.silent(noticing); 2*silent > all && time.Since(w.leaderlessAt) > noticing {
		w.fail(ruleOutage, "%s is taken for lost, while %d of %d nodes are silent", m.name, silent, all)
	}
}

// checkClock is called every second, for the rules about what must have happened by now.
func (w *world) checkClock() {
	now := time.Now()
	if !w.leader.answers() {
		w.leaderlessAt = now
	}
	doubtful := 0
	for name, n := range w.nodes {
		if !n.Lost && (!n.Online || time.Since(w.machine(name).unsteadyAt) < 2*time.Second) {
			doubtful++
		}
	}
	if _, all := w.silent(0); 2*doubtful > all {
		w.outageAt = now
	}
	steady := time.Since(later(w.leaderlessAt, w.nodesChangedAt)) > prompt
	for _, m := range w.machines {
		n := w.nodes[m.name]
		steady = steady && (!n.GetOnline() || time.Since(m.unsteadyAt) > prompt)
		if n != nil && !n.Lost && time.Since(m.heardAt) > grace+time.Second && time.Since(later(w.leaderlessAt, w.outageAt, n.JoinedAt.AsTime())) > newLeader+grace {
			w.fail(ruleEviction, "%s has been silent for %s, and is not taken for lost", m.name, time.Since(m.heardAt))
		}
	}
	for _, name := range projectNames {
		p := w.project(name)
		if w.held(name) {
			p.heldAt = now
			continue
		}
		w.checkAddresses(name)
		if steady && time.Since(later(p.heldAt, p.movedAt, p.forgottenAt)) > prompt {
			w.checkEvicted(p)
		}
	}
}

func (w *world) held(project string) bool {
	return w.restored != nil && !slices.Contains(w.restored.InForce, project)
}

// checkEvicted is called when the cluster has had time to deal with its lost nodes.
func (w *world) checkEvicted(p *project) {
	for _, r := range goalOf(p.state).GetReplicas() {
		s, at := p.service(goalOf(p.state), r.Service), placeOf(p.state.Name, r.Node, r)
		if model.HasData(s) || s.Placement.GetGlobal() || s.Name == "migrate" {
			continue
		}
		if model.Lost(w.nodes[r.Node]) {
			if i := slices.IndexFunc(w.machines, func(m *machine) bool { return w.hasRoom(m.name, s) && w.surelyFits(m.name, s) }); i >= 0 {
				w.fail(ruleEviction, "%s stays, though %s has room", at, w.machines[i].name)
			}
		}
		evicted := slices.ContainsFunc(p.state.Containers, func(c *tugv1.Container) bool {
			return c.Replica.Service == r.Service && c.Replica.Slot == r.Slot && serving(c.Phase) && model.Lost(w.nodes[c.Replica.Node])
		})
		evicted = evicted && w.machine(r.Node).noRegistryUntil.Before(p.movedAt)
		evicted = evicted && !w.portHeld(r)
		// One that a release changes waits for its turn in that release.
		if evicted && w.nodes[r.Node].GetOnline() && !w.actual(at).running() && proto.Equal(s, p.service(p.state.Settled, r.Service)) {
			w.fail(ruleEviction, "%s has not started", at)
		}
	}
}

// portHeld reports whether a replica's port may be taken by a container that is newer than the restored state.
func (w *world) portHeld(r *tugv1.Replica) bool {
	return slices.ContainsFunc(projectNames, func(name string) bool {
		s := w.machine(r.Node).shares[name]
		return r.Service == "edge" && w.held(name) && s != nil &&
			slices.ContainsFunc(s.containers, func(c *container) bool { return c.plan.Key.Service == r.Service })
	})
}

func (w *world) hasRoom(node string, s *tugv1.Service) bool {
	n, rule := w.nodes[node], s.Placement
	if !n.GetOnline() || n.Draining || (len(rule.GetNodes()) > 0 && !slices.Contains(rule.Nodes, node)) || (len(rule.GetLabels()) > 0 && len(n.Labels) == 0) {
		return false
	}
	for _, p := range w.projects {
		replicas := slices.Concat(p.state.GetSettled().GetReplicas(), p.state.GetWanted().GetReplicas())
		for _, c := range p.state.GetContainers() {
			replicas = append(replicas, c.Replica)
		}
		if len(s.Ports) > 0 && slices.ContainsFunc(replicas, func(r *tugv1.Replica) bool { return r.Node == node && r.Service == s.Name }) {
			return false
		}
	}
	return true
}

// checkAddresses looks at the containers that have run for a while, on machines that are in touch.
func (w *world) checkAddresses(project string) {
	holders := map[string]place{}
	for _, m := range w.machines {
		s := m.shares[project]
		if s == nil || time.Since(later(m.unsteadyAt, w.project(project).heldAt)) < prompt || s.plannedAt.Before(w.restoredAt) {
			continue
		}
		for _, c := range s.containers {
			if !c.running() || time.Since(c.startedAt) < prompt {
				continue
			}
			at, address := placeOf(project, m.name, c.plan.Key), c.plan.Endpoints[0].Address
			if other, taken := holders[address]; taken {
				w.fail(ruleAddress, "%s and %s both have %s", other, at, address)
			}
			holders[address] = at
		}
	}
}
