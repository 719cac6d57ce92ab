package simulation

import (
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

const (
	ruleJob        = "the rule that a job never runs again after a recorded success"
	ruleHealthy    = "the rule that no healthy node is evicted"
	ruleSilent     = "the rule that a silent node is spared if, and only if, another node reaches it"
	ruleOutage     = "the rule that no node is evicted when most vanish at once"
	ruleNewLeader  = "the rule that no node is evicted just after a leader change"
	ruleEviction   = "the rule that a lost node's stateless replicas run elsewhere"
	ruleReturn     = "the rule that a returning node's containers stop only once their replacements have started"
	ruleDrain      = "the rule that a drain starts replacements first"
	ruleLoneWorker = "the rule that a move never runs a lone worker twice"
	ruleAddress    = "the rule that two containers share an address only for a moment"
	ruleRestore    = "the rule that a restore stops nothing before a deploy, an rm or a confirm"
	ruleConverge   = "the rule that everything converges once faults end"

	// reactionTime is enough for steady nodes to fetch, stop, start and report.
	reactionTime = 5 * time.Second
	// newLeaderGrace is the least time that agents get to find a leader.
	newLeaderGrace = 12 * time.Second
)

// ruleChecker checks the rules about when containers start, stop and move, and when nodes count as lost.
type ruleChecker struct {
	*cluster
	stored   *storedState
	promises *promiseChecker
	// outageAt is when most nodes last were in doubt.
	outageAt time.Time
}

// checkRun is called when a container starts.
func (ch *ruleChecker) checkRun(m *machine, project string, c *tugv1.ContainerPlan) {
	at := containerAt(project, m.name, c.Key)
	// A node that was removed, or that follows a plan from before a restore, is out of the leader's hands.
	if h := ch.stored.historyOf(at); c.RunOnce && c.Run == nil && c.Release <= ch.stored.project(project).migrated && !h.launched.Before(h.stopOrdered) && h.launched.After(ch.stored.restoredAt) {
		ch.fail(ruleJob, "%s runs again for release %d", at, c.Release)
	}
}

// isLoneWorker reports whether a service has one replica, does not roll, and is called by nothing.
func isLoneWorker(file *tugv1.Project, name string) bool {
	s := model.Service(file, name)
	if s == nil || model.IsTriggered(s) || s.Placement.GetGlobal() || s.Placement.GetReplicas() > 1 || len(s.Placement.GetNodes()) > 1 {
		return false
	}
	hasDependent := slices.ContainsFunc(file.Services, func(other *tugv1.Service) bool {
		return slices.ContainsFunc(other.DependsOn, func(d *tugv1.Dependency) bool { return d.Service == name })
	})
	return !s.Rollout.GetRolling() && len(s.Routes)+len(s.Ports)+len(s.Container.Expose) == 0 && !hasDependent
}

// checkLoneWorker is called when a container starts. It judges only nodes that obey the leader promptly.
func (ch *ruleChecker) checkLoneWorker(m *machine, project string, c *tugv1.ContainerPlan) {
	definitions := ch.stored.project(project).definitions
	at := containerAt(project, m.name, c.Key)
	launched := ch.stored.historyOf(at).launched
	if !isLoneWorker(definitions[c.Release], at.Service) || !ch.stored.restoredAt.IsZero() || !m.unsteadyAt.Before(launched) {
		return
	}
	for _, other := range ch.machines {
		if other == m || other.projects[project] == nil || ch.stored.wasLost(other.name, launched) {
			continue
		}
		for _, old := range other.projects[project].containers {
			twin := old.plan.Key.Service == at.Service && isLoneWorker(definitions[old.plan.Release], at.Service)
			if twin && old.running() && other.unsteadyAt.Before(old.startedAt) {
				ch.fail(ruleLoneWorker, "%s starts while it still runs on %s", at, other.name)
			}
		}
	}
}

// checkLaunch is called when the leader puts a container in a plan.
func (ch *ruleChecker) checkLaunch(p *storedProject, c *tugv1.Container) {
	at := containerAt(p.state.Name, c.Replica.Node, c.Replica)
	changed := !proto.Equal(p.baseService(p.state, at.Service), p.goalService(p.state, at.Service))
	if changed && c.Run == nil && hasImage(p.definitions[c.Release], "missing") {
		ch.fail(promiseRolling, "%s is launched by a release whose fetch fails", at)
	}
	if at.Service != "migrate" || c.Phase == tugv1.Phase_PHASE_DONE {
		return
	}
	unchanged := func(name string) bool {
		return proto.Equal(p.baseService(p.state, name).GetContainer(), p.goalService(p.state, name).GetContainer())
	}
	if unchanged("migrate") && unchanged("web") && p.migrated >= baseRelease(p.state, "migrate") {
		ch.fail(ruleJob, "%s is launched, though neither it nor its dependent has changed", at)
	}
}

// checkStop is called when the leader takes a container out of its node's plan.
func (ch *ruleChecker) checkStop(p *storedProject, c *tugv1.Container, at containerID) {
	actual, next := ch.actual(at), goalFor(p.state, c)
	was, now := model.Service(p.definitions[c.Release], at.Service), p.goalService(p.state, at.Service)
	if actual == nil || actual.state != ready || ch.stored.nodes[at.node] == nil || now == nil {
		return
	}
	if was.Rollout.GetRolling() && now.Rollout.GetRolling() {
		ch.promises.checkRoll(p, c, at)
	}
	launched := ch.stored.historyOf(at).launched
	switch {
	case next == nil || ch.stored.slotRemoved(c, at) || next.Node == at.node || !proto.Equal(was, now) || model.HasData(was) || was.Placement.GetGlobal():
	case undoesRestart(p, c):
	case isLoneWorker(p.definitions[c.Release], at.Service) && !model.Lost(ch.stored.nodes[at.node]) && !ch.hasReplacement(p.state, c):
		// It stops before its replacement is launched, which checkLoneWorker sees to.
	case c.Phase == tugv1.Phase_PHASE_STARTING && !ch.stored.wasOffline(at.node, launched) && !ch.reportedReady(at):
		// A drain stops a container at once if its node has never reported it ready.
	case ch.stored.wasLost(at.node, launched) || c.Phase == tugv1.Phase_PHASE_STARTING || ch.stored.historyOf(at).leftUnready:
		if !ch.stored.replacementReached(at, func(h *containerHistory) time.Time { return h.running }) {
			ch.fail(ruleReturn, "%s is stopped, and its replacement on %s has not started", at, next.Node)
		}
	case ch.stored.wasVacating(at.project, at.node, launched):
		if !ch.stored.replacementReached(at, func(h *containerHistory) time.Time { return h.ready }) {
			ch.fail(ruleDrain, "%s is stopped, and its replacement on %s is not ready", at, next.Node)
		}
	}
}

// hasReplacement reports whether another container of the same slot was launched before now, on a node that is not lost.
func (ch *ruleChecker) hasReplacement(state *tugv1.ProjectState, c *tugv1.Container) bool {
	return slices.ContainsFunc(state.Containers, func(other *tugv1.Container) bool {
		launched := ch.stored.historyOf(containerAt(state.Name, other.Replica.Node, other.Replica)).launched
		return serving(other.Phase) && sameSlot(other.Replica, c.Replica) && launched.Before(time.Now()) &&
			!model.Lost(ch.stored.nodes[other.Replica.Node])
	})
}

// undoesRestart reports whether a failed restart's container gives way, on its own node, to the one before it.
func undoesRestart(p *storedProject, c *tugv1.Container) bool {
	r, release := c.Replica, p.releases[c.Release]
	return release.GetState() == tugv1.ReleaseState_RELEASE_STATE_FAILED && slices.Contains(release.Restarted, r.Service) &&
		slices.ContainsFunc(p.state.Containers, func(other *tugv1.Container) bool {
			return serving(other.Phase) && other.Release < c.Release &&
				other.Replica.Node == r.Node && sameSlot(other.Replica, r)
		})
}

func (cl *cluster) reportedReady(at containerID) bool {
	s := cl.machine(at.node).projects[at.project]
	return s != nil && slices.ContainsFunc(s.reported.GetContainers(), func(c *tugv1.ContainerStatus) bool {
		return model.KeyOf(c.Key) == at.Key && c.State == ready
	})
}

// silent counts the nodes that are not yet lost or spared, and those of them that have been silent for some time.
func (ch *ruleChecker) silent(d time.Duration) (silent, all int) {
	for name, n := range ch.stored.nodes {
		if !n.Lost && !spared(n) {
			if all++; time.Since(ch.machine(name).heardAt) >= d {
				silent++
			}
		}
	}
	return silent, all
}

// checkMarkedLost is called when a node's record changes.
func (ch *ruleChecker) checkMarkedLost(was, node *tugv1.Node) {
	lost := node.GetLost() && !was.GetLost()
	if !lost && (spared(was) || !spared(node)) {
		return
	}
	// A node that is spared may lose its replicas too, so it needs the same grounds.
	m := ch.machine(node.Name)
	if lost && !node.DockerDead && ch.surelyWitnessed(m) {
		ch.fail(ruleSilent, "%s is taken for lost, though another node reaches it", m.name)
	}
	if !lost && m.vouchedAt.Add(2*tick).Before(ch.leader.decidedAt()) {
		ch.fail(ruleSilent, "%s is spared, though no node has said that it reaches it", m.name)
	}
	// An agent needs a moment to dial after a fault, and a leader that answers.
	healthy := time.Since(m.silentUntil()) > grace && m.joined && !m.rejected && time.Since(m.joinedAt) > grace
	if healthy || (m.link != nil && time.Since(m.heardAt) < grace-2*tick) {
		ch.fail(ruleHealthy, "%s is taken for lost %s after it was last heard", m.name, time.Since(m.heardAt))
	}
	if age := time.Since(ch.leader.began); age < newLeaderGrace && m.heardAt.Before(ch.leader.began) {
		ch.fail(ruleNewLeader, "%s is taken for lost by a leader of %s", m.name, age)
	}
	if silent, all := ch.silent(offlineDelay); 2*silent > all && time.Since(ch.leaderlessAt) > offlineDelay {
		ch.fail(ruleOutage, "%s is taken for lost, while %d of %d nodes are silent", m.name, silent, all)
	}
}

// checkDeadlines is called every second, for the rules about what must have happened by now.
func (ch *ruleChecker) checkDeadlines() {
	now := time.Now()
	if !ch.leader.answers() {
		ch.leaderlessAt = now
	}
	unreliable := 0
	for name, n := range ch.stored.nodes {
		if !n.Lost && !spared(n) && (!n.Online || time.Since(ch.machine(name).unsteadyAt) < 2*time.Second) {
			unreliable++
		}
	}
	if _, all := ch.silent(0); 2*unreliable > all {
		ch.outageAt = now
	}
	steady := time.Since(later(ch.leaderlessAt, ch.stored.nodesChangedAt)) > reactionTime
	for _, m := range ch.machines {
		n := ch.stored.nodes[m.name]
		steady = steady && (!n.GetOnline() || time.Since(m.unsteadyAt) > reactionTime)
		lastSign := m.heardAt
		if spared(n) {
			lastSign = later(lastSign, m.vouchedAt)
		}
		if n != nil && !n.Lost && time.Since(lastSign) > grace+time.Second && time.Since(later(ch.leaderlessAt, ch.outageAt, n.JoinedAt.AsTime())) > newLeaderGrace+grace {
			ch.fail(ruleEviction, "%s has been silent for %s, and is not taken for lost", m.name, time.Since(m.heardAt))
		}
	}
	for _, name := range projectNames {
		p := ch.stored.project(name)
		if ch.stored.held(name) {
			p.heldAt = now
			continue
		}
		if steady && time.Since(later(p.heldAt, p.movedAt, p.forgottenAt)) > reactionTime {
			ch.checkEvicted(p)
		}
	}
	ch.checkAddresses()
}

// checkEvicted is called when the cluster has had time to deal with its lost nodes.
func (ch *ruleChecker) checkEvicted(p *storedProject) {
	for _, r := range goalReplicas(p.state) {
		s, at := p.goalService(p.state, r.Service), containerAt(p.state.Name, r.Node, r)
		if model.HasData(s) || s.Placement.GetGlobal() || s.Name == "migrate" {
			continue
		}
		if model.Lost(ch.stored.nodes[r.Node]) {
			if i := slices.IndexFunc(ch.machines, func(m *machine) bool { return ch.stored.mayRunOn(m.name, s) && ch.stored.surelyFits(m.name, s) }); i >= 0 {
				ch.fail(ruleEviction, "%s stays, though %s has capacity", at, ch.machines[i].name)
			}
		}
		// Until a release reaches a slot, its replacement may have another node than in the release's goal.
		if now := targetOf(p.state, r); now != nil && now.Node != r.Node {
			r, at = now, containerAt(p.state.Name, now.Node, now)
		}
		evicted := slices.ContainsFunc(p.state.Containers, func(c *tugv1.Container) bool {
			return sameSlot(c.Replica, r) && serving(c.Phase) && model.Lost(ch.stored.nodes[c.Replica.Node])
		})
		evicted = evicted && ch.machine(r.Node).noRegistryUntil.Before(p.movedAt)
		evicted = evicted && !ch.portHeld(r) && !model.IsTriggered(s) // A job's run is not replaced.
		// A replica that a release changes waits until the release reaches it.
		if evicted && ch.stored.nodes[r.Node].GetOnline() && !ch.actual(at).running() && proto.Equal(s, p.baseService(p.state, r.Service)) {
			ch.fail(ruleEviction, "%s has not started", at)
		}
	}
}

// portHeld reports whether a replica's port may be taken by a container that is newer than the restored state.
func (ch *ruleChecker) portHeld(r *tugv1.Replica) bool {
	return slices.ContainsFunc(projectNames, func(name string) bool {
		s := ch.machine(r.Node).projects[name]
		return r.Service == "edge" && ch.stored.held(name) && s != nil &&
			slices.ContainsFunc(s.containers, func(c *container) bool { return c.plan.Key.Service == r.Service })
	})
}

// checkAddresses looks at the containers that have run for a while, on machines that are in touch.
func (ch *ruleChecker) checkAddresses() {
	type networkAddress struct{ network, address string }
	holders := map[networkAddress]containerID{}
	for _, project := range projectNames {
		for _, m := range ch.machines {
			s := m.projects[project]
			if s == nil || time.Since(later(m.unsteadyAt, ch.stored.project(project).heldAt, s.holdEndedAt)) < reactionTime || !s.plannedAt.After(ch.stored.restoredAt) {
				continue
			}
			for _, c := range s.containers {
				for _, e := range c.plan.Endpoints {
					if !c.running() || time.Since(c.startedAt) < reactionTime || e.Address == "" {
						continue
					}
					at, key := containerAt(project, m.name, c.plan.Key), networkAddress{e.Network, e.Address}
					if other, taken := holders[key]; taken {
						ch.fail(ruleAddress, "%s and %s both have %s", other, at, e.Address)
					}
					holders[key] = at
				}
			}
		}
	}
}
