package jobs

import (
	"cmp"
	"fmt"
	"strings"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/tugctl/tug/controller/internal/reconcile"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/targets"
)

// maxDetail is in bytes.
const maxDetail = 500

// followLaunched takes in what has become of the run that has been launched.
func (j *job) followLaunched() {
	open, c := j.launched(), j.d.RunOf(j.Name)
	if open == nil {
		return
	}
	run := open.Run
	switch {
	case c == nil && j.d.World.Node(run.Node) == nil:
		j.end(run, lost, run.Node+" was removed before it had said how the run ended")
	case c == nil:
		j.end(run, cmp.Or(open.EndsAs, lost), cmp.Or(run.Reason, "its container is gone"))
	case open.EndsAs != 0:
	case j.d.World.Heard(run.Node) && j.d.Status(c).GetOutcome() != nil:
		j.conclude(run, c)
	case j.halt() != "":
		j.stop(open, stopped, j.halt())
	case targets.Leaving(c):
		j.stop(open, stopped, "its data was replaced, or given to another service")
	case j.d.World.Heard(run.Node):
		j.watchStart(open, j.d.Status(c))
	default:
		open.WaitingSince = nil // A node that returns gets its whole time to start the run.
	}
}

// watchStart gives up a run that its node cannot start, or keep running as the file says.
func (j *job) watchStart(open *tugv1.OpenRun, status *tugv1.ContainerStatus) {
	run := open.Run
	if run.StartedAt = cmp.Or(run.StartedAt, storable(status.GetStartedAt())); run.StartedAt != nil {
		open.WaitingSince = nil
	} else if open.WaitingSince == nil {
		open.WaitingSince = stamp(j.now())
	}
	if status.GetState() == tugv1.ContainerState_CONTAINER_STATE_FAILED || run.StartedAt == nil && j.hasWaited(open, StartPatience) {
		reconcile.StopRun(j.d, j.d.RunOf(j.Name))
		j.failStart(run, status)
	}
}

// failStart ends a run at once, since only the history stores a detail sealed.
func (j *job) failStart(run *tugv1.JobRun, status *tugv1.ContainerStatus) {
	run.Detail = detailOf(status)
	j.end(run, failed, run.Node+" could not start it")
}

// storable returns nil for a node's time that etcd's JSON could not hold.
func storable(t *timestamppb.Timestamp) *timestamppb.Timestamp {
	if t.IsValid() {
		return t
	}
	return nil
}

func detailOf(status *tugv1.ContainerStatus) string {
	message := status.GetDiagnosis().GetMessage()
	return strings.ToValidUTF8(message[:min(len(message), maxDetail)], "")
}

// stop has a launched run end once its container has gone. Until then it may be running.
func (j *job) stop(open *tugv1.OpenRun, as tugv1.JobRunState, reason string) {
	open.EndsAs, open.Run.Reason = as, reason
	if c := j.d.RunOf(j.Name); c != nil {
		reconcile.StopRun(j.d, c)
	}
}

// conclude ends a run as its node says.
func (j *job) conclude(run *tugv1.JobRun, c *tugv1.Container) {
	status := j.d.Status(c)
	outcome := status.Outcome
	run.StartedAt = cmp.Or(storable(outcome.StartedAt), run.StartedAt)
	run.EndedAt, run.ExitCode = storable(outcome.EndedAt), outcome.ExitCode
	reconcile.StopRun(j.d, c)
	switch {
	case outcome.State == succeeded:
		j.end(run, succeeded, "")
	case outcome.State == timedOut:
		j.end(run, timedOut, fmt.Sprintf("it was still running after %v", c.Run.Timeout.AsDuration()))
	case outcome.State != failed:
		j.end(run, lost, "it was cut short on "+run.Node+", or ended while the agent there could not see how")
	case outcome.OomKilled:
		j.end(run, failed, "it ran out of memory")
	case outcome.ExitCode != nil:
		j.end(run, failed, fmt.Sprintf("it exited with code %d", outcome.GetExitCode()))
	default:
		j.failStart(run, status)
	}
}
