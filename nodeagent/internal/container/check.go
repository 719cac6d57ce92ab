package container

import (
	"cmp"
	"time"

	docker "github.com/docker/docker/api/types/container"
	"google.golang.org/protobuf/types/known/durationpb"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/nodeagent/internal/engine"
	"github.com/tugctl/tug/nodeagent/internal/health"
)

// The check of a ready_port has the defaults of x-tug.health.
const (
	portInterval = 2 * time.Second
	portTimeout  = 2 * time.Second
	portRetries  = 10
)

// firstStartGrace is how long Docker's "unhealthy" is taken for "starting" in a container that has never been ready.
// Docker itself lets such a container go on starting, and calls it healthy at its first pass.
const firstStartGrace = time.Minute

// checkKind says who decides whether a container is healthy.
type checkKind int

const (
	noCheck checkKind = iota
	agentCheck
	dockerCheck
	// missingCheck means that the plan relies on a Docker health check that the container does not have.
	missingCheck
)

// check is a container's health check, and how it stands.
type check struct {
	kind checkKind
	// probe is what the agent probes with. Only an agentCheck has one.
	probe *tugv1.Health
	// verdict is empty without a check. failure is what the last probe saw, if it failed.
	verdict health.Verdict
	failure string
}

func checkOf(c *Container) check {
	probe := c.Plan.GetHealth()
	wantsDocker := probe.GetType() == tugv1.HealthType_HEALTH_TYPE_DOCKER
	switch {
	case c.Plan.GetRunOnce() || c.Docker == nil:
		return check{}
	case c.Docker.Check != nil && (probe == nil || wantsDocker):
		return check{kind: dockerCheck, verdict: dockerVerdict(c), failure: c.Docker.Check.Failure}
	case wantsDocker:
		return check{kind: missingCheck}
	case probe == nil && c.Plan.GetReadyPort() == 0:
		return check{}
	case probe == nil:
		probe = &tugv1.Health{
			Type: tugv1.HealthType_HEALTH_TYPE_TCP, Port: c.Plan.GetReadyPort(),
			Interval: durationpb.New(portInterval), Timeout: durationpb.New(portTimeout), Retries: portRetries,
		}
	}
	record := &c.History.Health
	return check{kind: agentCheck, probe: probe, verdict: cmp.Or(record.Verdict, health.Starting), failure: record.Seen}
}

func dockerVerdict(c *Container) health.Verdict {
	found := c.Docker.Check
	status := found.Status
	if found.Interrupted && c.History.ReadyRun.Equal(c.Docker.StartedAt) {
		status = docker.Healthy
	}
	switch {
	case status == docker.Unhealthy && found.Failure != "":
		if c.Inspected.Before(graceEnd(c)) && (c.History.EverReady || !found.CannotRun) {
			return health.Starting
		}
		return health.Unhealthy
	case status != docker.Healthy:
		return health.Starting
	case found.Failures >= health.UnreadyAfter:
		return health.Unready
	default:
		return health.Ready
	}
}

// excuse keeps what Docker's check said before a failure that a backup's pause may have caused.
func excuse(before, now *engine.Container) {
	if now == nil || now.Check == nil || !now.Check.Excused {
		return
	}
	if before != nil && before.Check != nil && before.StartedAt.Equal(now.StartedAt) {
		kept := *before.Check
		kept.Next = now.Check.Next
		now.Check = &kept
	}
}

// graceEnd returns until when a container is left to start, whatever Docker's
// health check says, or the zero time once it has been ready in this run.
func graceEnd(c *Container) time.Time {
	switch h, run := &c.History, c.Docker.StartedAt; {
	case h.ReadyRun.Equal(run):
		return time.Time{}
	case h.EverReady:
		return run.Add(health.RestartPeriod)
	default:
		return run.Add(firstStartGrace)
	}
}

// MissingHealthcheck reports whether the container has never started, and is not worth starting:
// it lacks the Docker health check that it is to be judged by.
func (c *Container) MissingHealthcheck() bool {
	return checkOf(c).kind == missingCheck && !c.Docker.HasStarted()
}
