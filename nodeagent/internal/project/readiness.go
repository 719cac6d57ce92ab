package project

import (
	"cmp"
	"fmt"
	"strings"
	"syscall"
	"time"

	docker "github.com/docker/docker/api/types/container"
	"google.golang.org/protobuf/types/known/durationpb"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/nodeagent/internal/engine"
	"github.com/tugctl/tug/nodeagent/internal/health"
)

const (
	// The check of a ready_port has the defaults of x-tug.health.
	portInterval = 2 * time.Second
	portTimeout  = 2 * time.Second
	portRetries  = 10
	// dockerPoll is the least time between looks at a Docker health check.
	dockerPoll = 500 * time.Millisecond
	// killLag is added to a grace period. A container that outlasts both was only sent a signal.
	killLag = time.Second
)

// up reports whether the container has a process, even a paused one.
func (c *container) up() bool {
	return c.docker.Active() && c.docker.State != docker.StateRestarting
}

// checkedByDocker reports whether Docker's health check decides if an existing container is ready.
func (c *container) checkedByDocker() bool {
	own := c.plan.GetHealth()
	return !c.plan.GetRunOnce() && c.docker.Check != nil && (own == nil || own.GetType() == tugv1.HealthType_HEALTH_TYPE_DOCKER)
}

// lacksCheck reports whether the plan relies on a Docker health check that the container does not have.
func (c *container) lacksCheck() bool {
	return !c.plan.GetRunOnce() && c.docker != nil && c.docker.Check == nil && c.plan.GetHealth().GetType() == tugv1.HealthType_HEALTH_TYPE_DOCKER
}

// awaitsHooks reports whether the container is up, and its post_start hooks have yet to succeed in this run.
func (c *container) awaitsHooks() bool {
	return len(c.plan.GetSpec().GetPostStart()) > 0 && c.up() && !c.history.Hooked.Equal(c.docker.StartedAt)
}

// stillborn reports whether a container is not worth its first start.
func (c *container) stillborn() bool { return c.lacksCheck() && c.docker.StartedAt.IsZero() }

// check returns what the agent itself probes an existing container with, or nil.
func (c *container) check() *tugv1.Health {
	switch {
	case c.plan.GetRunOnce() || c.checkedByDocker() || c.lacksCheck():
		return nil
	case c.plan.GetHealth() != nil || c.plan.GetReadyPort() == 0:
		return c.plan.GetHealth()
	default:
		return &tugv1.Health{
			Type: tugv1.HealthType_HEALTH_TYPE_TCP, Port: c.plan.GetReadyPort(),
			Interval: durationpb.New(portInterval), Timeout: durationpb.New(portTimeout), Retries: portRetries,
		}
	}
}

// verdict is what the check of a container that is up says, and what it saw if
// it last failed. Without a check the verdict is empty.
func (c *container) verdict() (verdict health.Verdict, seen string) {
	if c.check() != nil {
		return cmp.Or(c.history.Health.Verdict, health.Starting), c.history.Health.Seen
	} else if !c.checkedByDocker() {
		return "", ""
	}
	check := c.docker.Check
	switch {
	case check.Status == docker.Unhealthy && check.Failure != "":
		verdict = health.Unhealthy
	case check.Status != docker.Healthy:
		// After a pause Docker says "unhealthy" until its next probe.
		verdict = health.Starting
	case check.Failures >= health.UnreadyAfter:
		verdict = health.Unready
	default:
		verdict = health.Ready
	}
	return verdict, check.Failure
}

// readiness is the state of a container that is up. It must have been seen up
// at readyAt, since a busy Docker can take seconds to announce an exit.
func (c *container) readiness() tugv1.ContainerState {
	verdict, _ := c.verdict()
	switch {
	case c.plan.GetRunOnce():
		return tugv1.ContainerState_CONTAINER_STATE_STARTING
	case verdict == health.Unhealthy || c.docker.State == docker.StatePaused:
		return tugv1.ContainerState_CONTAINER_STATE_UNHEALTHY
	case verdict == health.Starting || c.awaitsForwards() || c.awaitsHooks() || c.inspected.Before(c.readyAt()):
		return tugv1.ContainerState_CONTAINER_STATE_STARTING
	case verdict == health.Unready || c.ending():
		return tugv1.ContainerState_CONTAINER_STATE_UNREADY
	default:
		return tugv1.ContainerState_CONTAINER_STATE_READY
	}
}

// ending reports whether events show that a container that was last seen up is
// on its way down. Docker can be slow to show that in any other way.
func (c *container) ending() bool {
	return !c.killBy.IsZero() || c.died.After(c.inspected)
}

// heed notes an event that foretells the container's end. Other signals, such as one to reload, do not.
func (c *container) heed(change engine.Change) {
	switch {
	case c.docker == nil || c.id != change.ID || change.At.Before(c.docker.StartedAt):
	case change.Died:
		c.died = change.At
	case change.Signal == syscall.SIGKILL || change.Signal != 0 && change.Signal == c.docker.StopSignal:
		c.killBy = change.At.Add(c.docker.Grace + killLag)
	}
}

// review draws the conclusions about a container's health that come with time or
// with a new plan. It reports whether the history has changed.
func (c *container) review(o *observed) (changed bool) {
	if !o.now.Before(c.killBy) {
		c.killBy = time.Time{}
	}
	if c.plan == nil {
		return false
	}
	changed = c.trackCheck(o)
	// What was saved of it stands until Docker has shown it.
	return c.docker != nil && c.weighHealth(o.now) || changed
}

// readyAt is when a container has been up for long enough. It goes by Docker's
// start time, so the agent's own restart does not put it off.
func (c *container) readyAt() time.Time {
	if verdict, _ := c.verdict(); verdict != "" && c.history.Crashes == 0 {
		return time.Time{}
	}
	return c.docker.StartedAt.Add(c.docker.StartTook + doubled(firstHold, lastHold, c.history.Crashes))
}

// inspectAt is when an active container needs a look though no event has come,
// or the zero time. Docker has no event for a check that fails with retries left.
func (c *container) inspectAt() time.Time {
	if ready := c.readyAt(); c.inspected.Before(ready) {
		return ready
	} else if !c.checkedByDocker() || c.docker.State != docker.StateRunning {
		return time.Time{}
	}
	if soonest := c.inspected.Add(dockerPoll); c.docker.Check.Next.Before(soonest) {
		return soonest
	}
	return c.docker.Check.Next
}

// ailment says why a container is not ready, if the reason is its check or how it is being treated.
func (c *container) ailment() string {
	var parts []string
	if c.history.Replaced != "" {
		parts = append(parts, fmt.Sprintf("it stayed unhealthy and gets a new container (replacement %d): %s", c.history.Replacements, c.history.Replaced))
	}
	if !c.up() || c.busy == stop {
		return strings.Join(parts, "; ")
	}
	switch verdict, seen := c.verdict(); {
	case c.docker.State == docker.StatePaused:
		return "it is paused; resume it with `docker unpause " + c.plan.GetName() + "`"
	case c.died.After(c.inspected):
		return "it has exited"
	case c.ending():
		return "it has been told to stop"
	case verdict == health.Unhealthy:
		return "its health check fails: " + seen + c.outlook()
	case verdict == health.Unready:
		parts = append(parts, "its health check fails: "+seen)
	case verdict == health.Starting && seen != "":
		parts = append(parts, "its health check has not passed yet: "+seen)
	}
	return strings.Join(parts, "; ")
}
