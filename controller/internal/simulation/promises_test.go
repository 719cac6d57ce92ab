package simulation

import (
	"net"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

const (
	promiseServing      = "promise 2 (a deploy succeeds only when its release is serving)"
	promiseRestarts     = "promise 3 (only what changed restarts)"
	promiseRolling      = "promise 4 (a rolling release drops no request, and a failed fetch changes nothing)"
	promiseData         = "promise 5 (data is never deleted unasked, or swapped for an empty volume)"
	promiseNoController = "promise 6 (apps keep serving, and come back, without a controller)"
	promiseDurable      = "promise 7 (an acknowledged deploy survives its controller)"
	promiseClosed       = "promise 8 (nothing listens on every interface unasked, and only members are obeyed)"

	// offlineDelay is the longest that a working leader takes to find a node silent.
	offlineDelay = 4 * time.Second
)

// promiseChecker checks the numbered promises, but for the one about data.
type promiseChecker struct {
	*cluster
	stored *storedState
}

// checkServing is called when a client would be told that a file is serving.
func (ch *promiseChecker) checkServing(name string, file *tugv1.Project) {
	state := ch.stored.project(name).state
	for _, s := range file.Services {
		count := 0
		for _, r := range baseReplicas(state) {
			if r.Service != s.Name {
				continue
			}
			count++
			// With its success, the release may have begun to follow the nodes.
			if i := slices.IndexFunc(state.Containers, func(c *tugv1.Container) bool {
				return serving(c.Phase) && c.Replica.Service == s.Name && c.Replica.Slot == r.Slot
			}); r.ConfigHash == "" && i >= 0 {
				r = state.Containers[i].Replica
			} else if r.ConfigHash == "" && s.Placement.GetGlobal() {
				continue
			}
			at, m := containerAt(name, r.Node, r), ch.machine(r.Node)
			c := ch.actual(at)
			if c != nil && (c.state == ready || c.state == done) && !m.down() && proto.Equal(c.plan.Spec, s.Container) {
				continue
			}
			finished := slices.ContainsFunc(state.Containers, func(c *tugv1.Container) bool {
				return c.Replica.Service == s.Name && c.Phase == tugv1.Phase_PHASE_DONE && finalState(s.Container) == done
			})
			// No one can know of a machine that has only just died.
			justDied := time.Since(later(m.heardAt, ch.leaderlessAt)) <= offlineDelay && m.downUntil.After(m.heardAt)
			if !finished && !justDied {
				ch.fail(promiseServing, "%s is not ready with %s", at, s.Container.Image)
			}
		}
		if counted := s.Placement != nil && s.Placement.Replicas != nil; (counted && count != int(s.Placement.GetReplicas())) || (!counted && count == 0) {
			ch.fail(promiseServing, "%s/%s has %d replicas", name, s.Name, count)
		}
	}
}

// checkTakenOutOfService is called when the leader takes a container out of service, and looks for a reason.
func (ch *promiseChecker) checkTakenOutOfService(p *storedProject, before *tugv1.ProjectState, c *tugv1.Container, at containerID) {
	now, home, promise := p.goalService(p.state, at.Service), goalHome(p.state), promiseRestarts
	if releaseUnderWay(p.state) && hasImage(p.definitions[p.state.Release], "missing") {
		now, home, promise = p.baseService(p.state, at.Service), baseHome(p.state), promiseRolling
	}
	was, next := model.Service(p.definitions[c.Release], at.Service), goalFor(p.state, c)
	launched := ch.stored.historyOf(at).launched
	stays := next.GetNode() == at.node
	switch {
	case !ch.actual(at).running() || at.Service == "migrate" || ch.stored.nodes[at.node] == nil:
	case slices.Contains(p.state.Stopped, at.Service):
		// An operator has stopped it.
	case now == nil || !proto.Equal(was.Container, now.Container) || was.Rollout.GetRolling() != now.Rollout.GetRolling():
	case releaseUnderWay(before) && p.state.Release > before.Release && !proto.Equal(was, p.goalService(before, at.Service)):
		// This was the last step of a release, and its rollback has begun.
	case slices.Contains(p.releases[before.GetRelease()].GetRestarted(), at.Service) && releaseUnderWay(before),
		slices.Contains(p.releases[p.state.Release].GetRestarted(), at.Service) && p.state.Release > before.Release:
	case slices.ContainsFunc(p.newest().GetData(), func(change *tugv1.DataChange) bool {
		return model.HasData(was) && (change.From == at.node || change.To == at.node)
	}) && (releaseUnderWay(before) || releaseUnderWay(p.state)):
		// Its data is being moved or replaced.
	case !stays && !proto.Equal(was.Placement, now.Placement):
	case !stays && ch.stored.wasVacating(at.project, at.node, launched):
	case !stays && len(now.Placement.GetLabels()) > 0 && (len(ch.stored.nodes[at.node].Labels) == 0 || !ch.stored.labelledAt[at.node].Before(launched)):
	case !stays && len(now.Placement.GetNodes()) > 1 && ch.stored.wasVacating(at.project, next.GetNode(), ch.began.Add(time.Second)):
		// It left another node that its rule names, and a deploy moves it back.
	case !stays && releaseUnderWay(p.state) && runsOnHomeNode(now) && slices.ContainsFunc(baseReplicas(before), func(r *tugv1.Replica) bool {
		return r.Node == baseHome(before) && r.Node != at.node && (r.Node == next.GetNode() || home == next.GetNode()) &&
			runsOnHomeNode(p.baseService(before, r.Service))
	}):
		// An eviction moved it away from the rest of its project, and a deploy moves it back to the home node.
	case model.HasData(was) && p.forgottenAt.Equal(time.Now()):
	case stays && !slices.EqualFunc(c.Replica.Bindings, next.Bindings, func(a, b *tugv1.Binding) bool { return proto.Equal(a, b) }) &&
		p.definitions[c.Release].NetworkMode == tugv1.NetworkMode_NETWORK_MODE_PUBLISHED:
	case !slices.ContainsFunc(baseReplicas(before), func(r *tugv1.Replica) bool { return containerAt(at.project, r.Node, r) == at }):
		// A release that did not succeed is being undone, or the slot has moved already.
	default:
		ch.fail(promise, "%s is taken out of service, though nothing about it has changed", at)
	}
}

func runsOnHomeNode(s *tugv1.Service) bool {
	p := s.GetPlacement()
	return !p.GetGlobal() && len(p.GetNodes())+len(p.GetLabels()) == 0 && p.GetReplicas() <= 1
}

// lacksSurgeCapacity reports whether a container's node has no capacity for its replacement
// beside it, as when ports must be bound anew on a full node.
func lacksSurgeCapacity(state *tugv1.ProjectState, c *tugv1.Container) bool {
	next := goalFor(state, c)
	return next.GetReserved() != nil && !next.Overlaps && next.Node == c.Replica.Node
}

// checkRoll is called when the leader stops a container that is ready, and that rolls.
func (ch *promiseChecker) checkRoll(p *storedProject, c *tugv1.Container, at containerID) {
	launched := ch.stored.historyOf(at).launched
	if ch.stored.wasLost(at.node, launched) || c.Phase == tugv1.Phase_PHASE_STARTING {
		return
	}
	for _, m := range ch.machines {
		if m.projects[at.project] == nil || ch.stored.wasOffline(m.name, c.Since.AsTime()) || m.rejected {
			continue
		}
		for _, route := range m.projects[at.project].plan.GetRoutes() {
			if slices.ContainsFunc(route.Upstreams, func(u *tugv1.Upstream) bool { return u.Id == model.UpstreamID(c.Replica) }) {
				ch.fail(promiseRolling, "%s is stopped while %s routes to it", at, m.name)
			}
		}
	}
	next, noSurgeCapacity := goalFor(p.state, c), lacksSurgeCapacity(p.state, c)
	if c.Phase == tugv1.Phase_PHASE_DRAINING {
		noSurgeCapacity = ch.stored.historyOf(at).noSurgeCapacity
	}
	if next != nil && !noSurgeCapacity && !ch.stored.slotRemoved(c, at) && !ch.stored.replacementReached(at, func(h *containerHistory) time.Time { return h.ready }) {
		ch.fail(promiseRolling, "%s is stopped before another container of its slot was ready", at)
	}
}

// checkPlan is called with each plan that an agent is about to obey. Nil is a drop.
func (ch *promiseChecker) checkPlan(m *machine, s *nodeProject, plan *tugv1.NodePlan) {
	p := ch.stored.project(s.project)
	for _, c := range s.containers {
		at := containerAt(s.project, m.name, c.plan.Key)
		switch h := ch.stored.historyOf(at); {
		case c.unplanned || !c.running() || lists(plan, at.Key) || !h.stopOrdered.IsZero():
		case !ch.stored.restoredAt.IsZero() && !p.decidedSinceRestore && !p.beingRemoved:
			ch.fail(ruleRestore, "%s is told to stop", at)
		case !h.launched.IsZero():
			ch.fail(promiseNoController, "%s is told to stop by %s, and no stored decision says so", at, m.link.to.name)
		}
	}
	ch.checkGuards(m, p, plan)
	for _, c := range plan.GetContainers() {
		ch.checkBinds(m, s.project, c)
		complete := c.ImageId != ""
		for _, e := range c.Endpoints {
			complete = complete && slices.ContainsFunc(plan.Networks, func(n *tugv1.NetworkPlan) bool {
				// Docker has the addresses of a network that no project owns.
				addressed := n.Gateway != "" || n.Network.External && e.Address == ""
				return n.Network.Name == e.Network && addressed && !slices.ContainsFunc(n.Peers, func(p *tugv1.Peer) bool { return net.ParseIP(p.Address) == nil })
			})
		}
		standIn := c.Key.Service == nightly && c.Done // It is never created, so it mounts nothing.
		for _, mount := range volumeMounts(c) {
			planned := slices.ContainsFunc(plan.Volumes, func(v *tugv1.VolumePlan) bool { return v.Volume.Name == mount.Source })
			complete = complete && (planned || standIn)
		}
		if !complete {
			ch.fail(promiseNoController, "the saved plan lacks what %s needs after a reboot", containerAt(s.project, m.name, c.Key))
		}
	}
}

// checkGuards looks at the containers that really run, whatever release the leader takes them for.
func (ch *promiseChecker) checkGuards(m *machine, p *storedProject, plan *tugv1.NodePlan) {
	for _, route := range plan.GetRoutes() {
		for _, c := range p.state.GetContainers() {
			routed := slices.ContainsFunc(route.Upstreams, func(u *tugv1.Upstream) bool { return u.Id == model.UpstreamID(c.Replica) })
			at := containerAt(plan.Project, c.Replica.Node, c.Replica)
			if !routed || ch.actual(at) == nil || !needsGuard(ch.actual(at).plan.Spec.Image) {
				continue
			}
			if !model.Guarded(route.Route) {
				ch.fail(promiseClosed, "%s serves %s without its guard", m.name, at)
			}
		}
	}
}

// checkBinds relies on no file naming an address.
func (ch *promiseChecker) checkBinds(m *machine, project string, c *tugv1.ContainerPlan) {
	for _, port := range c.Ports {
		if port.HostIp != m.hello.Address && port.HostIp != "127.0.0.1" {
			ch.fail(promiseClosed, "%s binds port %d to %q", containerAt(project, m.name, c.Key), port.Target, port.HostIp)
		}
	}
}

// checkMember is called when a leader has accepted a machine's key.
func (ch *promiseChecker) checkMember(m *machine, c *controller) {
	if c == ch.leader && ch.stored.keys[m.name] != m.key {
		ch.fail(promiseClosed, "%s accepts a key that is not the one stored for %s", c.name, m.name)
	}
}

// acknowledge is called with the answer to a deploy or a rollback.
func (ch *promiseChecker) acknowledge(file *tugv1.Project, response *tugv1.DeployResponse) {
	p, number := ch.stored.project(file.Name), response.Release.Number
	if response.Unchanged {
		ch.note("unchanged")
		ch.checkServing(file.Name, file)
	}
	if p.state.GetRelease() < number || !proto.Equal(p.definitions[number], file) {
		ch.fail(promiseDurable, "release %d of %s is acknowledged, and is not in etcd", number, file.Name)
	}
	p.acknowledged = response.Release
}

// checkAcknowledged is called with each new leader.
func (ch *promiseChecker) checkAcknowledged(c *controller) {
	for _, name := range projectNames {
		if told := ch.stored.project(name).acknowledged; told != nil {
			view, err := c.Projects.View(name)
			if known := view.Releases[told.Number]; err != nil || !proto.Equal(known.GetCreatedAt(), told.CreatedAt) {
				ch.fail(promiseDurable, "%s does not know release %d of %s", c.name, told.Number, name)
			}
		}
	}
}
