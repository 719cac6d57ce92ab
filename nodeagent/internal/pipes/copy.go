package pipes

import (
	"bufio"
	"context"
	"errors"
	"time"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/filecopy"
	"github.com/tugctl/tug/internal/link"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/internal/wait"
	"github.com/tugctl/tug/nodeagent/internal/engine"
	"github.com/tugctl/tug/nodeagent/internal/procfs"
)

const (
	// stopPoll is how often a copy looks whether its container still runs.
	stopPoll = 200 * time.Millisecond
	// tidyPatience is how long a copy that has broken off waits for a pause to end, before it removes what it has staged.
	tidyPatience = 30 * time.Second
)

var errStopped = errors.New("the container stopped during the copy; try again")

func copyOut(s *stream, c *engine.Entrance, from *tugv1.CopySource) error {
	files, err := openContainerFiles(c)
	if err != nil {
		return err
	}
	defer files.root.Close()
	source, err := filecopy.FindSource(files, string(from.GetPath()), from.GetFollowLink())
	if err != nil {
		return err
	}
	defer source.Close()
	if err := s.open(); err != nil {
		return err
	}
	source.Open = openOrdinary
	out := bufio.NewWriterSize(s, link.CopyPart)
	skipped, err := source.Pack(out)
	// A container's mounts go with it, and leave folders that seem empty.
	if procfs.Find(c.ID, c.Pid) == "" {
		return errStopped
	} else if err != nil {
		return err
	}
	skipped.Notify(s.notify)
	return errors.Join(out.Flush(), s.closeWrite())
}

// copyIn is one more writer of the container's data. It holds a pass, so that the data is not sealed or swapped under it,
// stands still while the container is paused, and ends when the container does.
func (n Node) copyIn(ctx context.Context, s *stream, c *engine.Entrance, order *tugv1.PipeOrder) error {
	plan, planned := n.Planned(order.GetProject(), model.KeyOf(order.GetContainer()))
	if planned == nil {
		return engine.ErrNotRunning
	}
	pass, err := n.Copies.Admit(ctx, plan, planned)
	if err != nil {
		return err
	}
	defer pass.End()
	files, err := openContainerFiles(c)
	if err != nil {
		return err
	}
	defer files.root.Close()
	to := order.GetTarget().GetDestination()
	target, err := filecopy.FindTarget(files, string(to.GetPath()))
	if err != nil {
		return err
	}
	defer target.Close()
	process := procfs.Find(c.ID, c.Pid)
	if target.Owner, err = userOf(process); err != nil {
		return err
	}
	if err := s.open(); err != nil {
		return err
	}

	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	go func() {
		for ctx.Err() == nil && procfs.IsMain(process, c.ID, c.Pid) {
			wait.Sleep(ctx, stopPoll)
		}
		end(errStopped)
	}()
	patient, giveUp := context.WithCancel(context.WithoutCancel(ctx))
	context.AfterFunc(ctx, func() { time.AfterFunc(tidyPatience, giveUp) })
	target.Await = func() { n.Engine.Pauses.Await(patient, c.ID) }
	target.Admit = (&mountRules{container: c, spec: planned.GetSpec(), notify: s.notify}).admit
	skipped, err := target.Unpack(s.reader(ctx), string(to.GetName()))
	if !procfs.IsMain(process, c.ID, c.Pid) {
		return errStopped
	}
	skipped.Notify(s.notify)
	return err
}
