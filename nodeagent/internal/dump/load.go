package dump

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/nodeagent/internal/engine"
)

// Load fills empty copies from a dump, in a scratch container. They are whole only if it returns nil, which it does not
// if a read of the dump fails. After an error the caller must close the dump, since a read may still be under way.
func (r *Runner) Load(
	ctx context.Context, project string, plan *tugv1.NodePlan, dump *tugv1.Dump, copies []Copy, in io.Reader,
) error {
	scratch, err := isolate(project, plan, dump.GetService(), dump.GetSlot(), copies)
	switch {
	case err != nil:
	case dump.GetPreset() != "":
		err = r.loadPreset(ctx, scratch, dump.GetPreset(), len(copies) > 0, in)
	case len(dump.GetRestore()) == 0:
		err = fmt.Errorf("%s has no command to load its dump; add x-tug.backup.restore, and deploy", dump.GetService())
	default:
		err = r.serve(ctx, scratch, func(ctx context.Context, s *server) error { return s.restore(ctx, dump.GetRestore(), in) })
	}
	return conclude(ctx, plan, err)
}

// loadPreset runs in place of the image's entrypoint, so that no init script runs.
func (r *Runner) loadPreset(ctx context.Context, scratch *tugv1.NodePlan, name string, intoCopies bool, in io.Reader) error {
	p, err := presetNamed(name)
	if err != nil {
		return err
	}
	spec := scratch.GetContainers()[0].GetSpec()
	// The script needs a folder for itself.
	spec.ReadOnly = false
	program := p.call("load")
	if intoCopies {
		program = p.call("load_into", append(markCopies(spec), "--")...)
	}
	return r.inScratch(ctx, scratch, program, func(s *engine.Scratch) error {
		return feed(ctx, s.Main, "loading the dump", in, (*tally).hasTrailer)
	})
}

// markCopies marks a scratch container's mounts as markMounts does, with "+" for the copies.
func markCopies(spec *tugv1.ContainerSpec) (marked []string) {
	for _, m := range spec.GetMounts() {
		if m.GetType() == tugv1.MountType_MOUNT_TYPE_BIND && !m.GetReadOnly() {
			marked = append(marked, "+"+m.GetTarget())
		} else {
			marked = append(marked, "-"+m.GetTarget())
		}
	}
	return marked
}

// Check starts a slot's container on restored files, cut off as for Load, and returns nil once it serves. It changes
// the copies.
func (r *Runner) Check(ctx context.Context, project string, plan *tugv1.NodePlan, service string, slot uint32, copies []Copy) error {
	return conclude(ctx, plan, r.check(ctx, project, plan, service, slot, copies))
}

func (r *Runner) check(ctx context.Context, project string, plan *tugv1.NodePlan, service string, slot uint32, copies []Copy) error {
	// A database that finds no data makes some, and then serves.
	if !slices.ContainsFunc(copies, Copy.hasContents) {
		return errors.New("the restored data is empty")
	}
	// A container may leave a link where the next has a mount, so each is isolated anew.
	next := func() (*tugv1.NodePlan, error) { return isolate(project, plan, service, slot, copies) }
	scratch, err := next()
	if err != nil {
		return err
	}
	var name string
	err = r.inScratch(ctx, scratch, identify, func(s *engine.Scratch) error {
		ended, err := await(ctx, s.Main, nil)
		name = ended.said
		return err
	})
	// An image that has no shell cannot start that program, and any other cause shows again below.
	if p, known := presets[name]; known && err == nil {
		if scratch, err = next(); err != nil {
			return err
		}
		err := r.inScratch(ctx, scratch, p.call("has_data"), func(s *engine.Scratch) error {
			ended, err := await(ctx, s.Main, nil)
			if err == nil && ended.code != 0 {
				return errors.New(ended.said)
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	if scratch, err = next(); err != nil {
		return err
	}
	return r.serve(ctx, scratch, func(context.Context, *server) error { return nil })
}

func (c Copy) hasContents() bool {
	if entries, err := os.ReadDir(c.Path); err == nil {
		return len(entries) > 0
	}
	info, err := os.Stat(c.Path)
	return err == nil && info.Size() > 0
}
