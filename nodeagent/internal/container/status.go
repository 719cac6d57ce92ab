package container

import (
	"fmt"
	"slices"
	"strings"

	docker "github.com/docker/docker/api/types/container"
	"google.golang.org/protobuf/types/known/timestamppb"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/nodeagent/internal/engine"
	"github.com/tugctl/tug/nodeagent/internal/health"
)

// Status returns the container's part of a report.
func (c *Container) Status() *tugv1.ContainerStatus {
	s := &tugv1.ContainerStatus{Key: c.Key.Proto(), State: c.State()}
	if c.Docker != nil {
		s.Id, s.Ports = c.Docker.ID, engine.WithoutExtraBinds(c.Docker.Ports, c.Plan)
	}
	if c.Docker.HasStarted() {
		s.StartedAt = timestamppb.New(c.Docker.StartedAt)
	}
	if c.Plan != nil {
		s.Attempt, s.Crashes, s.Diagnosis = c.Plan.GetAttempt(), c.History.Crashes, diagnose(c, s.State)
		s.Outcome = c.History.runOutcome()
	}
	return s
}

// diagnose gives the last crash, the last replacement, and then what is wrong with the present run.
func diagnose(c *Container, state tugv1.ContainerState) *tugv1.Diagnosis {
	h := &c.History
	switch {
	case h.Final == Done && !c.Plan.GetRunOnce():
		// The controller tells this from a job's success by the diagnosis.
		return &tugv1.Diagnosis{
			Message: "it exited with code 0 and stays down; to have it started again, set `restart: always`", ExitCode: new(int32(0)),
		}
	case state == tugv1.ContainerState_CONTAINER_STATE_READY || state == tugv1.ContainerState_CONTAINER_STATE_DONE:
		return nil
	case checkOf(c).kind == missingCheck:
		return &tugv1.Diagnosis{Message: "x-tug.health has the type docker, but neither the service nor its image " +
			"has a health check; add a healthcheck, or use tcp or http"}
	case h.Refusal != "":
		return &tugv1.Diagnosis{Message: h.Refusal}
	}
	d := &tugv1.Diagnosis{LogLines: h.Lines}
	var exit, replaced string
	if h.Exit != nil && (h.Crashes > 0 || h.Final != NotFinal) {
		exit, d.ExitCode, d.OomKilled = describeExit(*h.Exit), new(h.Exit.Code), h.Exit.OOM
		if state == tugv1.ContainerState_CONTAINER_STATE_STARTING {
			exit = "it was started again after " + exit
		}
	}
	problem, overriding := runProblem(c, state)
	if h.ReplacedFor != "" && !overriding {
		replaced = fmt.Sprintf("it stayed unhealthy and gets a new container (replacement %d): %s",
			h.Replacements, h.ReplacedFor)
	}
	parts := slices.DeleteFunc([]string{exit, replaced, problem}, func(part string) bool { return part == "" })
	if len(parts) == 0 {
		return nil
	}
	d.Message = engine.Excerpt(strings.Join(parts, "; "))
	return d
}

// runProblem says why a container that is up is not ready. An overriding
// problem makes it beside the point why the container before it was replaced.
func runProblem(c *Container, state tugv1.ContainerState) (problem string, overriding bool) {
	switch check := checkOf(c); {
	case !c.Docker.Up() || c.Busy == Stop:
		return "", false
	case c.Docker.State == docker.StatePaused:
		return "it is paused; resume it with `docker unpause " + c.Plan.GetName() + "`", true
	case c.died.After(c.Inspected) && state == tugv1.ContainerState_CONTAINER_STATE_STARTING:
		// The inspection that is under way will tell whether that is a success or a crash.
		return "", true
	case c.died.After(c.Inspected):
		return "it has exited", true
	case c.ending():
		return "it has been told to stop", true
	case check.verdict == health.Unhealthy:
		return "its health check fails: " + check.failure + replacementNote(c), true
	case check.verdict == health.Unready:
		return "its health check fails: " + check.failure, false
	case check.verdict == health.Starting && check.failure != "":
		return "its health check has not passed yet: " + check.failure, false
	default:
		return "", false
	}
}

func describeExit(x engine.Exit) string {
	switch {
	case x.OOM:
		return "it ran out of memory and was killed"
	case x.Own():
		return fmt.Sprintf("it exited with code %d", x.Code)
	default:
		return fmt.Sprintf("it exited with code %d, after it was stopped or killed, or while the agent was not running",
			x.Code)
	}
}
