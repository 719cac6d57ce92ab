package project

import (
	"slices"
	"time"

	docker "github.com/docker/docker/api/types/container"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

// dependencyWait is the longest that a start waits for its dependencies.
const dependencyWait = 30 * time.Second

// action is a kind of step, in the words of a message.
type action string

const (
	idle          action = ""
	list          action = "list containers and networks"
	inspect       action = "inspect"
	create        action = "create"
	start         action = "start"
	postStart     action = "run post_start in"
	forwardPorts  action = "forward the ports of"
	stop          action = "stop"
	remove        action = "remove"
	createNetwork action = "create network"
	removeNetwork action = "remove network"
	deleteVolume  action = "delete volume"
	deletePaths   action = "delete the lasting folders"
	forgetFiles   action = "remove the files of old containers"
	stopCompose   action = "stop Docker Compose's project"
)

// step is one thing to do: to a container, by key, or to a network or volume, by name.
type step struct {
	action action
	key    model.Key
	name   string
}

// diff returns the steps that can be taken now, all of them at once. What must
// wait for one of them comes from a later call. A nil plan wants nothing.
func diff(plan *tugv1.NodePlan, o *observed) []step {
	steps := networkSteps(plan, o)
	for _, key := range o.all() {
		if next := nextAction(plan, o, key); next != idle {
			steps = append(steps, step{action: next, key: key})
		}
	}
	for _, name := range plan.GetDeleteVolumes() {
		if o.confirmed && o.volumes[name] == "" && !volumeInUse(plan, o, name) {
			steps = append(steps, step{action: deleteVolume, name: name})
		}
	}
	if plan.GetDeletePaths() && o.confirmed && !o.pathsDeleted && !pathsInUse(plan, o) {
		steps = append(steps, step{action: deletePaths})
	}
	if o.litter && o.confirmed {
		steps = append(steps, step{action: forgetFiles})
	}
	if composeMustStop(plan, o) {
		steps = append(steps, step{action: stopCompose})
	}
	return steps
}

func volumeInUse(plan *tugv1.NodePlan, o *observed, name string) bool {
	planned := slices.ContainsFunc(plan.GetVolumes(), func(v *tugv1.VolumePlan) bool { return v.GetVolume().GetName() == name })
	return planned || o.anyContainer(func(_ model.Key, c *container) bool {
		return c.busy == create || c.docker != nil && slices.Contains(c.docker.Volumes, name)
	})
}

func nextAction(plan *tugv1.NodePlan, o *observed, key model.Key) action {
	c := o.containers[key]
	switch {
	case c.busy != idle:
		return idle
	case c.stale():
		return inspect
	case c.docker != nil && c.docker.State == docker.StateRemoving:
		return idle
	case c.plan == nil:
		return retire(plan, o, key)
	case (c.condemned() || o.orphaned(c)) && c.docker.Active(), o.leftBehind(c), blocksRemaking(plan, o, c):
		return stop
	case c.condemned() || o.orphaned(c):
		return remove
	case c.awaitsForwards() && c.running():
		return forwardPorts
	case c.awaitsHooks() && c.running() && !c.finished():
		return postStart
	case c.docker.Active() && !c.inspectAt().IsZero() && !o.now.Before(c.inspectAt()):
		return inspect
	case c.forwardsOutdated(plan):
		return forwardPorts
	case c.finished() || c.stillborn():
		return idle
	case c.docker != nil && c.docker.State == docker.StateRestarting && c.history.Crashes == 0:
		// A new attempt does not wait for Docker's own back-off.
		return stop
	case c.docker.Active() || o.now.Before(c.history.retryAt()) || missingNetwork(plan, o, c) != "":
		return idle
	case o.cutOff(c) || c.docker == nil && (c.discarded || o.missingTarget(c) != ""):
		return idle
	case c.docker == nil:
		return create
	case c.docker.State == docker.StateDead:
		return remove
	case obstacle(plan, o, key) != "":
		return idle
	default:
		return start
	}
}

// retire takes an unwanted container away once its successor exists, so that a
// spec that Docker refuses harms nothing.
func retire(plan *tugv1.NodePlan, o *observed, key model.Key) action {
	c := o.containers[key]
	if c.docker == nil || !o.confirmed {
		return idle
	}
	awaited := o.anyContainer(func(k model.Key, next *container) bool {
		return sameSlot(k, key) && next.plan != nil && (next.docker == nil || next.stillborn() || o.cutOff(next)) && !next.finished()
	})
	// The successor cannot be created while this one keeps its network from being remade.
	inTheWay := slices.ContainsFunc(plan.GetNetworks(), func(n *tugv1.NetworkPlan) bool {
		return o.outdated(n) && c.isOn(n.GetNetwork().GetName())
	})
	switch {
	case awaited && !inTheWay:
		return idle
	case c.docker.Active():
		return stop
	default:
		return remove
	}
}

// obstacle says what a container's start waits for, or "" if nothing.
func obstacle(plan *tugv1.NodePlan, o *observed, key model.Key) string {
	c := o.containers[key]
	if o.anyContainer(func(k model.Key, old *container) bool {
		return old.plan == nil && old.mayRun() && (sameSlot(k, key) || holdsWhatItNeeds(o, k, c.plan))
	}) {
		return "an old container to stop"
	}
	if o.anyContainer(func(_ model.Key, old *container) bool {
		return old.plan == nil && old.docker != nil && old.docker.Name != "" && old.docker.Name == c.plan.GetName()
	}) {
		return "an old container to give up its name"
	}
	if o.awaitsCompose(plan) {
		return "Docker Compose's containers to stop"
	}
	if service := o.missingTarget(c); service != "" {
		return service
	}
	if !o.now.Before(c.idleSince.Add(dependencyWait)) {
		return ""
	}
	for _, d := range c.plan.GetDependsOn() {
		if o.anyContainer(func(k model.Key, other *container) bool {
			return k.Service == d.GetService() && other.plan != nil && worthWaitingFor(other, d.GetCondition())
		}) {
			return d.GetService()
		}
	}
	return ""
}

func worthWaitingFor(c *container, condition tugv1.Condition) bool {
	if c.stale() {
		return true
	}
	switch c.state() {
	case tugv1.ContainerState_CONTAINER_STATE_PENDING:
		return true
	case tugv1.ContainerState_CONTAINER_STATE_RESTARTING:
		// A reboot counts as one crash.
		return c.history.Crashes <= 1
	case tugv1.ContainerState_CONTAINER_STATE_STARTING:
		return condition != tugv1.Condition_CONDITION_UNSPECIFIED
	default:
		return false
	}
}

// holdsWhatItNeeds reports whether an unwanted container has one of the plan's
// addresses or host ports, or, as when a service is renamed, one of its volumes.
func holdsWhatItNeeds(o *observed, key model.Key, plan *tugv1.ContainerPlan) bool {
	old := o.containers[key].docker
	if old == nil {
		return false
	}
	for _, e := range plan.GetEndpoints() {
		if held, on := old.Endpoints[e.GetNetwork()]; on && held.Address != "" && held.Address == e.GetAddress() {
			return true
		}
	}
	for _, held := range slices.Concat(old.Ports, old.Claims) {
		if slices.ContainsFunc(plan.GetPorts(), func(p *tugv1.Port) bool { return model.PortsClash(p, held) }) {
			return true
		}
	}
	sharesVolume := slices.ContainsFunc(slices.Concat(plan.GetSpec().GetMounts(), plan.GetAnonymous()), func(m *tugv1.Mount) bool {
		return model.HoldsData(m) && slices.Contains(old.Volumes, m.GetSource())
	})
	return sharesVolume && !o.anyContainer(func(k model.Key, c *container) bool { return k.Service == key.Service && c.plan != nil })
}

func sameSlot(a, b model.Key) bool { return a.Service == b.Service && a.Slot == b.Slot }
