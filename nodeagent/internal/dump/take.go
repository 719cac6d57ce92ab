package dump

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/internal/volume"
	"github.com/tugctl/tug/nodeagent/internal/engine"
)

// endTimeout is longer than the watch script takes to end a program.
const endTimeout = 10 * time.Second

// Take runs a dump's preset or command in its slot's container, and writes the output to out. That is a backup only
// if Take returns nil. A preset may return a *GaveWayError.
//
// The program is ended when ctx ends, when out fails, and when the agent dies.
func (r *Runner) Take(ctx context.Context, project string, plan *tugv1.NodePlan, dump *tugv1.Dump, out io.Writer) error {
	err := r.take(ctx, project, plan, dump, out)
	if dump.GetPreset() != "" && errors.Is(err, engine.ErrNotRunning) {
		err = &GaveWayError{dump.GetService() + " is not running"}
	}
	return conclude(ctx, plan, err)
}

func (r *Runner) take(ctx context.Context, project string, plan *tugv1.NodePlan, dump *tugv1.Dump, out io.Writer) error {
	i := slices.IndexFunc(plan.GetContainers(), inSlot(dump.GetService(), dump.GetSlot()))
	if i < 0 {
		return engine.ErrNotRunning
	}
	c := plan.GetContainers()[i]
	start := starter(func(ctx context.Context, command *tugv1.Command) (*engine.Process, error) {
		return r.Engine.Containers.Exec(ctx, project, model.KeyOf(c.GetKey()), command)
	})
	var written tally
	out = io.MultiWriter(&written, out)
	if dump.GetPreset() == "" {
		ended, err := start.runWatched(ctx, dump.GetCommand(), out)
		if err == nil && ended.code == 0 && written.size == 0 {
			return errors.New("x-tug.backup.command wrote nothing; it must write the backup to its standard output")
		}
		return errors.Join(err, ended.failure("x-tug.backup.command"))
	}

	p, err := presetNamed(dump.GetPreset())
	if err != nil {
		return err
	}
	if !p.startsPlainly(c.GetSpec()) {
		return &GaveWayError{"it has an entrypoint or a command of its own, so the server's flags are not known"}
	}
	mounts, err := markMounts(c, coveredPlaces(plan, dump))
	if err != nil {
		return err
	}
	if shell, err := start.run(ctx, "bash", "-c", ":"); err != nil {
		return err
	} else if shell.cannotRun() {
		return &GaveWayError{"its image has no bash"}
	}
	switch ended, err := start.runWatched(ctx, p.call("take", mounts...), out); {
	case err != nil:
		return err
	case ended.code == exitGaveWay && written.size == 0:
		return &GaveWayError{ended.said}
	case ended.code == 0 && !written.hasTrailer():
		return fmt.Errorf("the dump is cut off after %d bytes", written.size)
	default:
		return ended.failure("the dump")
	}
}

func inSlot(service string, slot uint32) func(*tugv1.ContainerPlan) bool {
	return func(c *tugv1.ContainerPlan) bool {
		return c.GetKey().GetService() == service && c.GetKey().GetSlot() == slot
	}
}

func coveredPlaces(plan *tugv1.NodePlan, dump *tugv1.Dump) (places []*tugv1.DataPlace) {
	for _, order := range plan.GetData().GetBackups() {
		for _, item := range order.GetItems() {
			if slices.Contains(dump.GetCovers(), item.GetName()) {
				places = append(places, item.GetPlace())
			}
		}
	}
	return places
}

// markMounts returns the arguments of a preset's take. It gives way unless each covered place is mounted whole, since
// the rest would be in no backup.
func markMounts(c *tugv1.ContainerPlan, covered []*tugv1.DataPlace) (marked []string, err error) {
	mounts := mountsOf(c)
	isWhole := func(m *tugv1.Mount, place *tugv1.DataPlace) bool {
		below, ok := within(m, place)
		return ok && below == "."
	}
	for _, place := range covered {
		if !slices.ContainsFunc(mounts, func(m *tugv1.Mount) bool { return isWhole(m, place) }) {
			return nil, &GaveWayError{"it does not mount all of " + volume.PlaceName(place)}
		}
	}
	for _, m := range mounts {
		if slices.ContainsFunc(covered, func(place *tugv1.DataPlace) bool { return isWhole(m, place) }) {
			marked = append(marked, "+"+m.GetTarget())
		} else {
			marked = append(marked, "-"+m.GetTarget())
		}
	}
	for _, target := range slices.Sorted(maps.Keys(c.GetSpec().GetTmpfs())) {
		marked = append(marked, "-"+target)
	}
	return marked, nil
}

// runWatched runs a command until it ends or is no longer wanted. Docker cannot end a command, so a script watches
// for the end of its input, which also comes when the agent dies. Without a shell, only a live agent can end it.
func (start starter) runWatched(ctx context.Context, command []string, out io.Writer) (outcome, error) {
	shell, err := start.run(ctx, "sh", "-c", ":")
	if err != nil {
		return outcome{}, err
	}
	watched := !shell.cannotRun()
	if watched {
		command = append([]string{"sh", "-c", watchScript, "tug"}, command...)
	}
	// A start that was cancelled could leave the command running.
	patient, giveUp := context.WithCancel(context.WithoutCancel(ctx))
	defer giveUp()
	p, err := start(patient, &tugv1.Command{Arguments: command})
	if err != nil {
		return outcome{}, err
	}
	defer p.Close()
	if !watched {
		p.EndInput()
	}
	ctx, abandon := context.WithCancelCause(ctx)
	defer abandon(nil)
	defer context.AfterFunc(ctx, func() {
		if watched {
			p.EndInput()
		} else {
			p.Kill(patient)
		}
		time.AfterFunc(endTimeout, giveUp)
	})()
	ended, err := await(patient, p, whileWanted{ctx, abandon, out})
	if ctx.Err() != nil {
		return outcome{}, context.Cause(ctx)
	}
	return ended, err
}

// whileWanted passes output on until ctx ends or a write fails, and then drops it, so that its program can end.
type whileWanted struct {
	ctx     context.Context
	abandon context.CancelCauseFunc
	out     io.Writer
}

func (w whileWanted) Write(p []byte) (int, error) {
	if w.ctx.Err() == nil {
		if _, err := w.out.Write(p); err != nil {
			w.abandon(fmt.Errorf("cannot store the dump: %w", err))
		}
	}
	return len(p), nil
}
