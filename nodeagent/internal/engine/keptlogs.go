package engine

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"
	"google.golang.org/protobuf/types/known/timestamppb"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/nodeagent/internal/logstore"
)

const (
	// labelProjectID tells the project from others that have had its name.
	labelProjectID = "tug.project-id"
	// labelRun is the ID of a job's run.
	labelRun = "tug.run"

	// The copying of a log delays its container's removal by about keepTime, or by hastyKeepTime if a successor waits.
	keepTime, hastyKeepTime = time.Second, 200 * time.Millisecond
)

// labelForLogs adds what a container's log is filed under. The file's own labels have no say in that.
func labelForLogs(labels map[string]string, project *tugv1.NodePlan, plan *tugv1.ContainerPlan) {
	labels[labelProjectID], labels[labelRun] = project.GetProjectId(), plan.GetRun().GetId()
	if plan.GetRun() == nil {
		delete(labels, labelRun)
	}
}

func describeLog(id string, labels map[string]string, created time.Time) *tugv1.ContainerLog {
	key := keyOf(labels)
	release, _ := strconv.ParseUint(labels[labelRevision], 10, 64) // Zero means unknown.
	return &tugv1.ContainerLog{
		Id: id, Key: &tugv1.ContainerKey{Service: key.Service, Slot: key.Slot, ConfigHash: key.Hash},
		Release: release, CreatedAt: timestamppb.New(created), Run: labels[labelRun],
	}
}

func (node Node) logOwner(labels map[string]string) *tugv1.LogOwner {
	return &tugv1.LogOwner{Project: node.projectOf(labels), ProjectId: labels[labelProjectID]}
}

// keepLog copies the log of a container that is about to be removed. It fails only if Docker does not answer.
func (cs *Containers) keepLog(ctx context.Context, id string, budget time.Duration) error {
	if cs.Kept == nil {
		return nil
	}
	found, err := cs.conn.client().ContainerInspect(ctx, id)
	if err := explain(err); errors.Is(err, ErrUnavailable) {
		return err
	} else if err != nil {
		return nil //nolint:nilerr // A container that Docker cannot describe must still be removed.
	}
	owner := cs.node.logOwner(found.Config.Labels)
	// Docker can read the logs of other drivers too, from a cache, but their owner wants them elsewhere.
	staysOnNode := slices.Contains([]string{"json-file", "local"}, found.HostConfig.LogConfig.Type)
	if owner.Project == "" || !staysOnNode || parseTime(found.State.StartedAt).IsZero() || isGoing(found.State) {
		return nil
	}
	about := describeLog(found.ID, found.Config.Labels, parseTime(found.Created))
	about.Failed = hasFailed(found)
	cs.Kept.Keep(ctx, owner, about, cs.source(found), budget)
	return nil
}

// isGoing reports whether Docker has begun to remove a container, and so refuses to read its log.
func isGoing(state *container.State) bool {
	return state.Dead || state.Status == container.StateRemoving
}

// hasFailed does not count the exit that a stop brings about.
func hasFailed(c container.InspectResponse) bool {
	signal, _ := stopOf(c.Config)
	stopped := slices.Contains([]int{0, 128 + int(signal), 128 + int(syscall.SIGKILL)}, c.State.ExitCode)
	return !stopped || c.State.OOMKilled || c.RestartCount > 0 || c.State.Health != nil && c.State.Health.FailingStreak > 0
}

// ListLogs returns the logs that an order asks for, in Docker or kept, and what logstore.Store.List says was dropped.
func (cs *Containers) ListLogs(
	ctx context.Context, order *tugv1.ListLogsOrder,
) (logs []*tugv1.ContainerLog, dropped map[string]*timestamppb.Timestamp, err error) {
	ctx, cancel := context.WithTimeout(ctx, findLogTimeout)
	defer cancel()
	// A log is kept before its container is removed, so in this order none is missed.
	options := container.ListOptions{All: true, Filters: cs.node.filter(labelProject + "=" + order.GetOwner().GetProject())}
	found, err := cs.conn.client().ContainerList(ctx, options)
	if err != nil {
		return nil, nil, explain(err)
	}
	inDocker := map[string]bool{}
	for _, c := range found {
		wanted := len(order.GetServices()) == 0 || slices.Contains(order.GetServices(), c.Labels[labelService])
		if wanted && c.Labels[labelProjectID] == order.GetOwner().GetProjectId() && c.State != container.StateCreated {
			logs, inDocker[c.ID] = append(logs, describeLog(c.ID, c.Labels, time.Unix(c.Created, 0))), true
		}
	}
	kept, dropped, err := cs.Kept.List(order)
	kept = slices.DeleteFunc(kept, func(l *tugv1.ContainerLog) bool { return inDocker[l.GetId()] })
	return append(logs, kept...), dropped, err
}

// ReadLog passes the lines that an order asks for to emit: from Docker, or else from the kept log. Before the lines
// of a kept log that lacks its start, it calls cut with the time at which that begins.
func (cs *Containers) ReadLog(
	ctx context.Context, order *tugv1.LogsOrder, cut func(*timestamppb.Timestamp), emit func(*tugv1.LogLine) error,
) error {
	owner := &tugv1.LogOwner{Project: order.GetProject(), ProjectId: order.GetProjectId()}
	if gone, err := cs.readFromDocker(ctx, owner, order, emit); !gone {
		return err
	}
	kept, err := cs.Kept.Open(owner, order.GetContainer().GetService(), order.GetContainerId())
	if kept == nil {
		return err
	}
	defer kept.Close()
	if at := kept.About.GetDroppedBefore(); at != nil {
		cut(at)
	}
	return logstore.Select(ctx, kept.Read, order.GetOptions(), emit)
}

// readFromDocker says that the container is gone only if it has passed on no line. Docker opens all of a log's files
// before it sends the first, so a later removal takes no line from the reader.
func (cs *Containers) readFromDocker(
	ctx context.Context, owner *tugv1.LogOwner, order *tugv1.LogsOrder, emit func(*tugv1.LogLine) error,
) (gone bool, err error) {
	inspect := func() (container.InspectResponse, bool, error) {
		found, err := cs.findLog(ctx, order.GetContainerId())
		if err != nil {
			return found, errdefs.IsNotFound(err), explain(err)
		}
		has := cs.node.logOwner(found.Config.Labels)
		return found, isGoing(found.State) || has.Project != owner.Project || has.ProjectId != owner.ProjectId, nil
	}
	found, gone, err := inspect()
	if gone || err != nil {
		return gone, err
	}
	emitted := false
	err = cs.selectLines(ctx, found, order.GetOptions(), func(line *tugv1.LogLine) error {
		emitted = true
		return emit(line)
	})
	if !emitted {
		_, gone, _ = inspect()
	}
	return gone, err
}
