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
	promiseServing  = "promise 2 (a deploy succeeds only when its release is serving)"
	promiseRestarts = "promise 3 (only what changed restarts)"
	promiseRolling  = "promise 4 (a rolling release drops no request, and a failed fetch changes nothing)"
	promiseData     = "promise 5 (data is never deleted unasked, or swapped for an empty volume)"
	promiseAlone    = "promise 6 (apps keep serving, and come back, without a controller)"
	promiseDurable  = "promise 7 (an acknowledged deploy survives its controller)"
	promiseClosed   = "promise 8 (nothing listens on every interface unasked, and only members are obeyed)"

	// noticing is the longest that a working leader takes to find a node silent.
	noticing = 4 * time.Second
)

// actual returns the container that a machine has, or nil.
func (w *world) actual(at place) *container {
	return w.machine(at.node).shares[at.project].find(at.Key)
}

// checkServing is called when a client would be told that a file is serving.
func (w *world) checkServing(name string, file *tugv1.Project) {
	state := w.project(name).state
	for _, s := range file.Services {
		count := 0
		for _, r := range state.GetSettled().GetReplicas() {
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
			at, m := placeOf(name, r.Node, r), w.machine(r.Node)
			c := w.actual(at)
			if c != nil && (c.state == ready || c.state == done) && !m.down() && proto.Equal(c.plan.Spec, s.Container) {
				continue
			}
			finished := slices.ContainsFunc(state.Containers, func(c *tugv1.Container) bool {
				return c.Replica.Service == s.Name && c.Phase == tugv1.Phase_PHASE_DONE && natureOf(s.Container.Image) == done
			})
			// No one can know of a machine that has only just died.
			justDied := time.Since(later(m.heardAt, w.leaderlessAt)) <= noticing && m.downUntil.After(m.heardAt)
			if !finished && !justDied {
				w.fail(promiseServing, "%s is not ready with %s", at, s.Container.Image)
			}
		}
		if counted := s.Placement != nil && s.Placement.Replicas != nil; (counted && count != int(s.Placement.GetReplicas())) || (!counted && count == 0) {
			w.fail(promiseServing, "%s/%s has %d replicas", name, s.Name, count)
		}
	}
}

// successor returns the replica that a project's goal has in a container's slot, or nil.
func successor(state *tugv1.ProjectState, c *tugv1.Container) *tugv1.Replica {
	for _, r := range goalOf(state).GetReplicas() {
		if r.Service == c.Replica.Service && r.Slot == c.Replica.Slot {
			return r
		}
	}
	return nil
}

// checkRestart is called when the leader takes a container out of service, and looks for a reason.
func (w *world) checkRestart(p *project, before *tugv1.ProjectState, c *tugv1.Container, at place) {
	launched, goal, promise := w.historyOf(at).launched, goalOf(p.state), promiseRestarts
	if p.state.GetWanted() != nil && hasImage(p.definitions[p.state.Release], "missing") {
		goal, promise = p.state.Settled, promiseRolling
	}
	was, now, next := model.Service(p.definitions[c.Release], at.Service), p.service(goal, at.Service), successor(p.state, c)
	stays := next.GetNode() == at.node
	switch {
	case !w.actual(at).running() || at.Service == "migrate" || w.nodes[at.node] == nil:
	case now == nil || !proto.Equal(was.Container, now.Container) || was.Rollout.GetRolling() != now.Rollout.GetRolling():
	case before.Wanted != nil && p.state.Release > before.Release && !proto.Equal(was, p.service(before.Wanted, at.Service)):
		// This was the last step of a release, and its rollback has begun.
	case slices.Contains(p.releases[before.GetRelease()].GetRestarted(), at.Service) && before.Wanted != nil,
		slices.Contains(p.releases[p.state.Release].GetRestarted(), at.Service) && p.state.Release > before.Release:
	case !stays && !proto.Equal(was.Placement, now.Placement):
	case !stays && w.wasVacating(at.node, launched):
	case !stays && len(now.Placement.GetLabels()) > 0 && (len(w.nodes[at.node].Labels) == 0 || !w.labelledAt[at.node].Before(launched)):
	case !stays && len(now.Placement.GetNodes()) > 1 && w.wasVacating(next.GetNode(), w.began.Add(time.Second)):
		// It has stood in for another named node, and a deploy sends it back.
	case !stays && p.state.Wanted != nil && belongsAtHome(now) && slices.ContainsFunc(before.Settled.GetReplicas(), func(r *tugv1.Replica) bool {
		return r.Node == before.Settled.Home && r.Node != at.node && (r.Node == next.GetNode() || goal.Home == next.GetNode()) &&
			belongsAtHome(p.service(before.Settled, r.Service))
	}):
		// An eviction has parted it from the rest of its project, and a deploy brings it home.
	case model.HasData(was) && p.forgottenAt.Equal(time.Now()):
	case stays && !slices.EqualFunc(c.Replica.Bindings, next.Bindings, func(a, b *tugv1.Binding) bool { return proto.Equal(a, b) }) &&
		p.definitions[c.Release].NetworkMode == tugv1.NetworkMode_NETWORK_MODE_PUBLISHED:
	case !slices.ContainsFunc(before.Settled.GetReplicas(), func(r *tugv1.Replica) bool { return placeOf(at.project, r.Node, r) == at }):
		// A release that did not succeed is being undone, or the slot has moved already.
	default:
		w.fail(promise, "%s is taken out of service, though nothing about it has changed", at)
	}
}

func belongsAtHome(s *tugv1.Service) bool {
	p := s.GetPlacement()
	return !p.GetGlobal() && len(p.GetNodes())+len(p.GetLabels()) == 0 && p.GetReplicas() <= 1
}

// checkRoll is called when the leader stops a container that is ready, and that rolls.
func (w *world) checkRoll(p *project, c *tugv1.Container, at place) {
	launched := w.historyOf(at).launched
	if w.wasLost(at.node, launched) || c.Phase == tugv1.Phase_PHASE_STARTING {
		return
	}
	for _, m := range w.machines {
		if m.shares[at.project] == nil || w.wasOffline(m.name, c.Since.AsTime()) || m.outcast {
			continue
		}
		for _, route := range m.shares[at.project].plan.GetRoutes() {
			if slices.ContainsFunc(route.Upstreams, func(u *tugv1.Upstream) bool { return u.Id == model.UpstreamID(c.Replica) }) {
				w.fail(promiseRolling, "%s is stopped while %s routes to it", at, m.name)
			}
		}
	}
	// Ports that must be bound anew on a full node leave no room to overlap.
	next := successor(p.state, c)
	cramped := next.GetReserved() != nil && !next.Overlaps && next.Node == at.node
	if next != nil && !cramped && !w.dropped(c, at) && !w.relieved(at, func(h *history) time.Time { return h.ready }) {
		w.fail(promiseRolling, "%s is stopped before another container of its slot was ready", at)
	}
}

// dropped reports whether a container began to drain when its slot had no place in the goal.
func (w *world) dropped(c *tugv1.Container, at place) bool {
	return c.Phase == tugv1.Phase_PHASE_DRAINING && w.historyOf(at).dropped
}

// relieved reports whether another container of a slot has really reached some point since this one's launch.
func (w *world) relieved(old place, reached func(*history) time.Time) bool {
	for at, h := range w.histories {
		if at != old && at.project == old.project && at.Service == old.Service && at.Slot == old.Slot &&
			!reached(h).Before(later(h.launched, w.historyOf(old).launched)) && !h.launched.IsZero() {
			return true
		}
	}
	return false
}

// checkPlan is called with each plan that an agent is about to obey. Nil is a drop.
func (w *world) checkPlan(m *machine, s *share, plan *tugv1.NodePlan) {
	p := w.project(s.project)
	for _, c := range s.containers {
		at := placeOf(s.project, m.name, c.plan.Key)
		switch h := w.historyOf(at); {
		case c.unplanned || !c.running() || lists(plan, at.Key) || !h.dismissed.IsZero():
		case !w.restoredAt.IsZero() && !p.touched:
			w.fail(ruleRestore, "%s is told to stop", at)
		case !h.launched.IsZero():
			w.fail(promiseAlone, "%s is told to stop by %s, and no stored decision says so", at, m.link.to.name)
		}
	}
	for _, c := range plan.GetContainers() {
		w.checkBinds(m, s.project, c)
		whole := c.ImageId != ""
		for _, e := range c.Endpoints {
			whole = whole && slices.ContainsFunc(plan.Networks, func(n *tugv1.NetworkPlan) bool {
				return n.Network.Name == e.Network && n.Gateway != "" && !slices.ContainsFunc(n.Peers, func(p *tugv1.Peer) bool { return net.ParseIP(p.Address) == nil })
			})
		}
		for _, mount := range c.Spec.Mounts {
			whole = whole && slices.ContainsFunc(plan.Volumes, func(v *tugv1.VolumePlan) bool { return v.Volume.Name == mount.Source })
		}
		if !whole {
			w.fail(promiseAlone, "the saved plan lacks what %s needs after a reboot", placeOf(s.project, m.name, c.Key))
		}
	}
}

// checkBinds relies on no file naming an address.
func (w *world) checkBinds(m *machine, project string, c *tugv1.ContainerPlan) {
	for _, port := range c.Ports {
		if port.HostIp != m.hello.Address && port.HostIp != "127.0.0.1" {
			w.fail(promiseClosed, "%s binds port %d to %q", placeOf(project, m.name, c.Key), port.Target, port.HostIp)
		}
	}
}

// checkMember is called when a leader has accepted a machine's key.
func (w *world) checkMember(m *machine, c *controller) {
	if c == w.leader && w.keys[m.name] != m.key {
		w.fail(promiseClosed, "%s accepts a key that is not the one stored for %s", c.name, m.name)
	}
}

// acknowledge is called with the answer to a deploy or a rollback.
func (w *world) acknowledge(file *tugv1.Project, response *tugv1.DeployResponse) {
	p, number := w.project(file.Name), response.Release.Number
	if response.Unchanged {
		w.note("unchanged")
		w.checkServing(file.Name, file)
	}
	if p.state.GetRelease() < number || !proto.Equal(p.definitions[number], file) {
		w.fail(promiseDurable, "release %d of %s is acknowledged, and is not in etcd", number, file.Name)
	}
	p.acknowledged = response.Release
}

// checkAcknowledged is called with each new leader.
func (w *world) checkAcknowledged(c *controller) {
	for _, name := range projectNames {
		if told := w.project(name).acknowledged; told != nil {
			view, err := c.View(name)
			if known := view.Releases[told.Number]; err != nil || !proto.Equal(known.GetCreatedAt(), told.CreatedAt) {
				w.fail(promiseDurable, "%s does not know release %d of %s", c.name, told.Number, name)
			}
		}
	}
}
