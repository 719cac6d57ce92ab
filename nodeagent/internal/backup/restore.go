package backup

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/disk"
	"github.com/tugctl/tug/internal/wait"
	"github.com/tugctl/tug/nodeagent/internal/copies"
	"github.com/tugctl/tug/nodeagent/internal/dump"
	"github.com/tugctl/tug/nodeagent/internal/engine"
)

// restorePatience is how long a restore goes on trying after a failure that may pass.
const restorePatience = time.Minute

// restoring is a fill from backups, while it runs.
type restoring struct {
	*job
	fill     *tugv1.Fill
	progress func(*tugv1.FillStatus)
	total    uint64
}

// Fill restores backups into staged copies. Each try begins with empty copies.
func (r *Runner) Fill(
	ctx context.Context, project string, plan *tugv1.NodePlan, fill *tugv1.Fill,
	_ <-chan struct{}, progress func(*tugv1.FillStatus),
) error {
	backups := fill.GetBackups()
	if len(backups) == 0 || len(backups) != len(fill.GetPlaces()) {
		return fmt.Errorf("the restore has %d backups for %d places", len(backups), len(fill.GetPlaces()))
	}
	if isDump(backups[0]) && fill.GetDump() == nil {
		return errors.New("the backup is a dump, and the restore has no way to load it")
	}
	re := &restoring{job: &job{Runner: r, project: project, plan: plan}, fill: fill, progress: progress}
	for _, b := range backups {
		if re.total += b.GetSize(); isDump(b) {
			break
		}
	}
	re.report(0)
	retrying := func(err error) { progress(&tugv1.FillStatus{Total: re.total, Problem: engine.Excerpt(err.Error())}) }
	if err := re.withRepository(ctx, restorePatience, retrying, func() error { return re.try(ctx) }); err != nil {
		// What has arrived is of no use, and may be what has filled the disk.
		return errors.Join(err, re.discard())
	}
	re.report(re.total)
	return nil
}

func isDump(b *tugv1.Backup) bool { return b.GetMethod() == tugv1.BackupMethod_BACKUP_METHOD_DUMP }

func (re *restoring) report(done uint64) {
	re.progress(&tugv1.FillStatus{Done: min(done, re.total), Total: re.total})
}

func (re *restoring) spare(i int) *tugv1.Spare {
	return &tugv1.Spare{Id: re.fill.GetCopy(), Place: re.fill.GetPlaces()[i]}
}

func (re *restoring) discard() error {
	for i := range re.fill.GetPlaces() {
		if err := re.Copies.Discard(re.project, re.spare(i)); err != nil {
			return err
		}
	}
	return nil
}

func (re *restoring) try(ctx context.Context) error {
	if err := re.discard(); err != nil {
		return err
	}
	var staged []copies.Staged
	var needs []need
	var folders []string
	for i, b := range re.fill.GetBackups() {
		s, err := re.Copies.Stage(ctx, re.project, re.spare(i))
		if err != nil {
			return err
		}
		staged, folders = append(staged, s), append(folders, s.Work)
		// A dump's size says little about that of its database, so only the guard applies.
		if !isDump(b) {
			needs = append(needs, need{folder: s.Work, bytes: b.GetSize()})
		}
	}
	if err := checkRoom(lastReserve, needs); err != nil {
		return fmt.Errorf("there is no room for the restored data beside the data in use: %w", err)
	}
	guarded, stop := guard(ctx, lastReserve, folders...)
	defer stop()
	if isDump(re.fill.GetBackups()[0]) {
		return causeOr(guarded, re.load(guarded, staged))
	}
	return causeOr(guarded, re.fetch(guarded, staged))
}

func (re *restoring) load(ctx context.Context, staged []copies.Staged) error {
	var into []dump.Copy
	for i, s := range staged {
		into = append(into, dump.Copy{Place: re.fill.GetPlaces()[i], Path: s.Path})
	}
	return re.loadDump(ctx, re.fill.GetBackups()[0], re.fill.GetDump(), into, re.report)
}

func (re *restoring) fetch(ctx context.Context, staged []copies.Staged) error {
	var done uint64
	for i, b := range re.fill.GetBackups() {
		if err := os.Remove(staged[i].Path); err != nil {
			return err
		}
		stop := followGrowth(ctx, staged[i].Work, func(grown uint64) { re.report(done + min(grown, b.GetSize())) })
		sideData, err := re.fetchFiles(ctx, b, staged[i].Work, staged[i].Path)
		stop()
		if err == nil {
			err = re.Copies.Import(re.project, re.spare(i), sideData)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", b.GetName(), err)
		}
		done += b.GetSize()
	}
	return nil
}

// followGrowth reports how much fuller a folder's disk has become. restic 0.14 tells nothing of a restore's progress.
func followGrowth(ctx context.Context, folder string, report func(grown uint64)) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	before := disk.Measure(folder).GetFree()
	var following sync.WaitGroup
	following.Go(func() {
		for least := before; wait.Sleep(ctx, reportEvery); {
			least = min(least, disk.Measure(folder).GetFree())
			report(before - least)
		}
	})
	return func() {
		cancel()
		following.Wait()
	}
}
