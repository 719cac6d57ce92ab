package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/docker/docker/api/types/container"
	"google.golang.org/protobuf/types/known/durationpb"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/nodeagent/internal/copies"
	"github.com/tugctl/tug/nodeagent/internal/pause"
	"github.com/tugctl/tug/nodeagent/internal/rsync"
)

const (
	// maxEarlyPasses bounds the passes that keep getting shorter.
	maxEarlyPasses = 5
	// shortPass leaves so little to do that another early pass would not be worth its time.
	shortPass = 5 * time.Second
	// hopeless is how many times max_pause an early pass must take for the pause not to be tried. An early pass is
	// slower than the last, since it competes with the writers.
	hopeless = 2
	// maxPauses allows one more pause after a writer has started or stopped during the first.
	maxPauses = 2
)

// errSpoilt means that something may have written to the data during a pause.
var errSpoilt = errors.New("the copy was disturbed")

// copier copies one item, in passes.
type copier interface {
	// early runs beside the writers. It takes no less time than last would have.
	early(ctx context.Context) error
	// flush writes the copy to disk. The next early pass would wait for that, and so seem slower than last is.
	flush(ctx context.Context) error
	// last runs while they are paused, and leaves an exact copy.
	last(ctx context.Context) error
}

// rsyncCopier's last pass copies what has changed since the pass before.
type rsyncCopier struct{ passes *rsync.Copy }

func (c rsyncCopier) early(ctx context.Context) error {
	_, err := c.passes.Pass(ctx)
	return err
}

func (c rsyncCopier) flush(ctx context.Context) error { return c.passes.Flush(ctx) }

func (c rsyncCopier) last(ctx context.Context) error {
	_, err := c.passes.Last(ctx)
	return err
}

func (t *taking) maxPause() time.Duration { return max(0, t.order.GetMaxPause().AsDuration()) }

// writers returns the IDs of the containers to pause. It fails if any is not the project's.
func (t *taking) writers(ctx context.Context, items []*item) ([]string, error) {
	var hostPaths, others []*tugv1.DataPlace
	for _, b := range backupsOf(items) {
		if b.GetPlace().GetHostPath() != "" {
			hostPaths = append(hostPaths, b.GetPlace())
		} else {
			others = append(others, b.GetPlace())
		}
	}
	var ids []string
	for _, places := range [][]*tugv1.DataPlace{hostPaths, others} {
		if len(places) == 0 {
			continue
		}
		users, err := t.Copies.Users(ctx, t.project, places)
		if err != nil {
			return nil, fmt.Errorf("its writers could not be found: %w", err)
		}
		for _, u := range users {
			switch {
			case !u.Writes || u.State == container.StateRestarting:
			case u.Role != copies.Foreign:
				ids = append(ids, u.ID)
			case u.Around && places[0].GetHostPath() == "":
				// A tool that mounts all of Docker's folder is like a program on the node: it counts once it changes a file.
			default:
				return nil, fmt.Errorf("%v can write to it, and Tug pauses only the project's own containers; "+
					"mount the data read-only there", u)
			}
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids), nil
}

// storeCopy copies the items as of one instant, and stores the copy. It returns as storeInstant does.
func (t *taking) storeCopy(ctx context.Context, items []*item) error {
	defer t.removeCopies(items)
	var folders []string
	for _, it := range items {
		var err error
		if it.scratch, err = t.Copies.Scratch(ctx, t.project, it.backup.GetPlace()); err != nil {
			return err
		}
		folders = append(folders, it.scratch.Path)
	}
	// Even a finished copy may have to go: a reflink grows as the data changes, and the writers need room too.
	guarded, stop := guard(ctx, fullReserve, folders...)
	defer stop()
	at, err := t.copyInstant(guarded, items)
	if errors.Is(err, pause.ErrTooLong) {
		for _, b := range backupsOf(items) {
			b.PauseExceeded = t.order.GetMaxPause()
		}
		return fmt.Errorf("its copy does not fit in a pause of %v; raise x-tug.backup.max_pause, "+
			"or keep the data on XFS or Btrfs", t.maxPause())
	} else if err != nil {
		return fmt.Errorf("no copy could be made: %w", causeOr(guarded, err))
	}
	t.store(guarded, items, tugv1.BackupMethod_BACKUP_METHOD_INSTANT, at)
	if ctx.Err() == nil && guarded.Err() != nil {
		return fmt.Errorf("its copy had to be deleted: %w", context.Cause(guarded))
	}
	return nil
}

// removeCopies does not wait for the deletions, so that the next run of restic can start meanwhile.
func (t *taking) removeCopies(items []*item) {
	for _, it := range items {
		if scratch := it.scratch; scratch != nil {
			t.deleting.Go(func() { t.removeScratch(scratch) })
			it.scratch = nil
		}
	}
}

// copyInstant returns the instant that the items' copies are of.
func (t *taking) copyInstant(ctx context.Context, items []*item) (time.Time, error) {
	t.doing("copies the data while its writers run")
	copiers, err := t.prepare(ctx, items)
	if err != nil {
		return time.Time{}, err
	}
	for pauses := 1; ; pauses++ {
		if err := catchUp(ctx, copiers, t.maxPause()); err != nil {
			return time.Time{}, err
		}
		at, err := t.copyPaused(ctx, items, copiers)
		if disturbed := errors.Is(err, errSpoilt) || errors.Is(err, pause.ErrBroken); !disturbed || pauses == maxPauses {
			return at, err
		}
		t.Log.Info("trying a backup's pause again", "project", t.project, "reason", err)
	}
}

// prepare chooses how to copy each item, and sees that there is room.
func (t *taking) prepare(ctx context.Context, items []*item) ([]copier, error) {
	var copiers []copier
	var needs []need
	for _, it := range items {
		size, err := rsync.Measure(ctx, it.live, it.exclude)
		if err != nil {
			return nil, err
		}
		if err := checkRoom(fullReserve, append(needs, need{folder: it.scratch.Path, files: size.Files})); err != nil {
			return nil, err
		}
		if clone := (&reflinkCopier{from: it.live, to: it.copyPath()}); clone.suits(ctx, t.maxPause()) {
			copiers = append(copiers, clone)
			continue
		}
		copiers = append(copiers, rsyncCopier{rsync.NewLocal(it.live, it.copyPath(), it.exclude)})
		needs = append(needs, need{folder: it.scratch.Path, bytes: size.Bytes, files: size.Files})
	}
	return copiers, checkRoom(fullReserve, needs)
}

// catchUp makes early passes until the last promises to be short, or more would not help. It returns pause.ErrTooLong
// if they show that the last would not fit in the limit.
func catchUp(ctx context.Context, copiers []copier, limit time.Duration) error {
	var before time.Duration
	for pass := 1; ; pass++ {
		began := time.Now()
		if err := each(copiers, func(c copier) error { return c.early(ctx) }); err != nil {
			return err
		}
		took := time.Since(began)
		levelled := pass == maxEarlyPasses || pass > 1 && took > before*3/4
		switch {
		case levelled && took > hopeless*limit:
			return pause.ErrTooLong
		case levelled || took <= min(limit, shortPass):
			return nil
		}
		before = took
		if err := each(copiers, func(c copier) error { return c.flush(ctx) }); err != nil {
			return err
		}
	}
}

func (t *taking) copyPaused(ctx context.Context, items []*item, copiers []copier) (at time.Time, err error) {
	writers, err := t.writers(ctx, items)
	if err != nil {
		return at, err
	}
	finish := func(ctx context.Context) error {
		at = nextInstant()
		// A writer that starts after this look changes the times of whatever it writes to, even through mmap.
		now, err := t.writers(ctx, items)
		if err != nil {
			return err
		}
		if slices.ContainsFunc(now, func(id string) bool { return !slices.Contains(writers, id) }) {
			return fmt.Errorf("%w: another writer has started", errSpoilt)
		}
		err = each(copiers, func(c copier) error { return c.last(ctx) })
		// A change also explains a failure of the last pass.
		if changed := unchangedSince(ctx, at, items); changed != nil {
			return fmt.Errorf("%w: %w", errSpoilt, changed)
		}
		return err
	}
	if len(writers) == 0 {
		err := finish(ctx)
		return at, err
	}
	t.doing("copies the rest with its writers paused")
	length, err := t.Pauser.During(ctx, t.project, writers, t.maxPause(), finish)
	for _, b := range backupsOf(items) {
		b.Paused = durationpb.New(max(length, b.GetPaused().AsDuration()))
	}
	return at, err
}

// each calls a function for all copiers at once, and returns the first error.
func each(copiers []copier, call func(copier) error) error {
	errs := make([]error, len(copiers))
	var running sync.WaitGroup
	for i, c := range copiers {
		running.Go(func() { errs[i] = call(c) })
	}
	running.Wait()
	return cmp.Or(errs...)
}
