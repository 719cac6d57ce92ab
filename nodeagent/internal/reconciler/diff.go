package reconciler

import (
	"slices"
	"time"

	docker "github.com/docker/docker/api/types/container"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/nodeagent/internal/container"
)

// dependencyWait is the longest that a start waits for its dependencies.
const dependencyWait = 30 * time.Second

// diff returns the steps that can be taken now, all of them at once. What must
// wait for one of them comes from a later call. A nil plan wants nothing.
func diff(s *state) []step {
	steps := networkSteps(s)
	for _, c := range s.containers.sorted() {
		if next := nextAction(s, c); next != container.Idle {
			steps = append(steps, containerStep(next, c.Key))
		}
	}
	for _, name := range s.plan.GetDeleteVolumes() {
		if s.confirmed && s.volumes[name] == "" && !volumeInUse(s, name) {
			steps = append(steps, step{action: deleteVolume, name: name})
		}
	}
	if s.plan.GetDeletePaths() && s.confirmed && !s.pathsDeleted && !pathsInUse(s) {
		steps = append(steps, step{action: deletePaths})
	}
	if s.needsGC && s.confirmed {
		steps = append(steps, step{action: forgetFiles})
	}
	if composeMustStop(s) {
		steps = append(steps, step{action: stopCompose})
	}
	return steps
}

func volumePlanned(s *state, name string) bool {
	return slices.ContainsFunc(s.plan.GetVolumes(), func(v *tugv1.VolumePlan) bool {
		return v.GetVolume().GetName() == name
	})
}

func volumeInUse(s *state, name string) bool {
	return volumePlanned(s, name) || s.containers.has(func(c *container.Container) bool {
		return c.Busy == container.Create || c.Docker != nil && slices.Contains(c.Docker.Volumes, name)
	})
}

func nextAction(s *state, c *container.Container) container.Action {
	recreate := c.Plan != nil && (c.MarkedForReplacement() || s.containers.targetReplaced(c) || resolverGone(s, c))
	switch {
	case c.Busy != container.Idle:
		return container.Idle
	case c.Stale():
		return container.Inspect
	case c.Docker.Is(docker.StateRemoving):
		return container.Idle
	case c.Plan == nil:
		return retire(s, c)
	case recreate && c.Docker.Active(), c.Overdue(), s.containers.inOldNamespace(c), blocksRemaking(s, c):
		return container.Stop
	case recreate:
		return container.Remove
	case c.AwaitsForwards() && c.Running():
		return container.ForwardPorts
	case c.AwaitsHooks() && c.Running() && !c.Finished():
		return container.PostStart
	case c.Docker.Active() && !c.InspectAt().IsZero() && !s.now.Before(c.InspectAt()):
		return container.Inspect
	case forwardsOutdated(s, c):
		return container.ForwardPorts
	case c.Finished() || c.MissingHealthcheck():
		return container.Idle
	case c.IsRun() && (!s.confirmed || s.plan.GetHold()):
		// The controller may have given the run up, and started the next one elsewhere.
		return container.Idle
	case c.Docker.Is(docker.StateRestarting) && c.History.Crashes == 0:
		// A new attempt does not wait for Docker's own back-off.
		return container.Stop
	case c.Docker.Active() || s.now.Before(c.History.RetryAt()) || missingNetwork(s, c) != "":
		return container.Idle
	case s.cutOff(c) || c.Docker == nil && (s.discarded[c.Key] || s.containers.missingTarget(c) != ""):
		return container.Idle
	case dataObstacle(s, c) != "":
		return container.Idle
	case c.Docker == nil:
		return container.Create
	case c.Docker.State == docker.StateDead:
		return container.Remove
	case obstacle(s, c) != "":
		return container.Idle
	default:
		return container.Start
	}
}

// retire takes an unwanted container away once its successor exists, so that a
// spec that Docker refuses harms nothing.
func retire(s *state, c *container.Container) container.Action {
	if c.Docker == nil || !s.confirmed {
		return container.Idle
	}
	awaited := s.containers.has(func(next *container.Container) bool {
		// A successor cannot be created before its data has been swapped, nor can that be swapped under this one.
		_, held := s.holdups[next.Key]
		return sameSlot(next.Key, c.Key) && s.notStartable(next) && !held
	})
	// The successor cannot be created while this one keeps its network from being remade.
	inTheWay := slices.ContainsFunc(s.plan.GetNetworks(), func(n *tugv1.NetworkPlan) bool {
		return s.networks.outdated(n) && c.Docker.IsOn(n.GetNetwork().GetName())
	})
	switch {
	case awaited && !inTheWay:
		return container.Idle
	case c.Docker.Active():
		return container.Stop
	default:
		return container.Remove
	}
}

// notStartable reports whether a container is yet to run, and does not exist or could not be started.
func (s *state) notStartable(c *container.Container) bool {
	return c.Plan != nil && !c.Finished() && (c.Docker == nil || c.MissingHealthcheck() || s.cutOff(c))
}

// obstacle says what a container's start waits for, or "" if nothing.
func obstacle(s *state, c *container.Container) string {
	if s.containers.has(func(old *container.Container) bool {
		return old.Plan == nil && old.MayRun() && (sameSlot(old.Key, c.Key) || holdsWhatItNeeds(s, old, c.Plan))
	}) {
		return "an old container to stop"
	}
	if s.containers.has(func(old *container.Container) bool {
		return old.Plan == nil && old.Docker != nil && old.Docker.Name != "" && old.Docker.Name == c.Plan.GetName()
	}) {
		return "an old container to give up its name"
	}
	if s.awaitsCompose() {
		return "Docker Compose's containers to stop"
	}
	if service := s.containers.missingTarget(c); service != "" {
		return service
	}
	if !s.now.Before(c.IdleSince.Add(dependencyWait)) {
		return ""
	}
	for _, d := range c.Plan.GetDependsOn() {
		if s.containers.has(func(other *container.Container) bool {
			return other.Key.Service == d.GetService() && other.Plan != nil && worthWaitingFor(other, d.GetCondition())
		}) {
			return d.GetService()
		}
	}
	return ""
}

func worthWaitingFor(c *container.Container, condition tugv1.Condition) bool {
	if c.Stale() {
		return true
	}
	switch c.State() {
	case tugv1.ContainerState_CONTAINER_STATE_PENDING:
		return true
	case tugv1.ContainerState_CONTAINER_STATE_RESTARTING:
		// A reboot counts as one crash.
		return c.History.Crashes <= 1
	case tugv1.ContainerState_CONTAINER_STATE_STARTING:
		return condition != tugv1.Condition_CONDITION_UNSPECIFIED
	default:
		return false
	}
}

// holdsWhatItNeeds reports whether an unwanted container has one of the plan's
// addresses or host ports, or, as when a service is renamed, one of its volumes.
func holdsWhatItNeeds(s *state, holder *container.Container, plan *tugv1.ContainerPlan) bool {
	old := holder.Docker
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
	mounts := slices.Concat(plan.GetSpec().GetMounts(), plan.GetAnonymous())
	sharesVolume := slices.ContainsFunc(mounts, func(m *tugv1.Mount) bool {
		return model.HoldsData(m) && slices.Contains(old.Volumes, m.GetSource())
	})
	return sharesVolume && !s.containers.has(func(c *container.Container) bool {
		return c.Key.Service == holder.Key.Service && c.Plan != nil
	})
}

func sameSlot(a, b model.Key) bool { return a.Service == b.Service && a.Slot == b.Slot }
