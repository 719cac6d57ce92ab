package backup

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/types/known/timestamppb"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/english"
	"github.com/tugctl/tug/internal/restic"
	"github.com/tugctl/tug/nodeagent/internal/copies"
)

// spareFolders are where the node keeps spare copies beside a host path, which may lie inside another.
const spareFolders = ".tug-copies/"

// item is some data whose files are to be backed up.
type item struct {
	backup  *tugv1.Backup
	exclude []string
	// live is the path of the data in use.
	live string
	// scratch is set while there is a copy of the data, which is then at copyPath.
	scratch  *copies.Scratch
	sideData []byte
}

func newItem(ordered *tugv1.BackupItem, b *tugv1.Backup) *item {
	it := &item{backup: b, exclude: slices.Clone(ordered.GetExclude())}
	if ordered.GetPlace().GetHostPath() != "" {
		it.exclude = append(it.exclude, spareFolders)
	}
	return it
}

func (it *item) copyPath() string { return filepath.Join(it.scratch.Path, filesName) }

func backupsOf(items []*item) (backups []*tugv1.Backup) {
	for _, it := range items {
		backups = append(backups, it.backup)
	}
	return backups
}

// takeFiles backs up items as of one instant or, if it cannot, as they are while they change.
func (t *taking) takeFiles(ctx context.Context, items []*item) {
	items = slices.DeleteFunc(items, func(it *item) bool {
		at, err := t.Copies.Locate(ctx, t.project, it.backup.GetPlace())
		if it.live = at.Path; err != nil {
			fail(causeOr(ctx, err), it.backup)
		}
		return err != nil
	})
	if len(items) == 0 {
		return
	}
	reason := t.storeInstant(ctx, items)
	if reason == nil {
		return
	}
	// A copy may be what has filled the disk.
	t.deleting.Wait()
	// What has been stored from a copy is of that instant, whatever became of the copy afterwards.
	items = slices.DeleteFunc(items, func(it *item) bool { return it.backup.GetSnapshot() != "" })
	if ctx.Err() != nil {
		fail(context.Cause(ctx), backupsOf(items)...)
		return
	}
	t.store(ctx, items, tugv1.BackupMethod_BACKUP_METHOD_LIVE, time.Now())
	note(reason.Error(), backupsOf(items)...)
}

// storeInstant returns why it has not stored the items as of one instant. With nil, it has settled every record.
func (t *taking) storeInstant(ctx context.Context, items []*item) error {
	at := nextInstant()
	writers, err := t.writers(ctx, items)
	if err == nil && len(writers) == 0 {
		t.store(ctx, items, tugv1.BackupMethod_BACKUP_METHOD_INSTANT, at)
		changed := unchangedSince(ctx, at, items)
		if changed == nil {
			return nil
		}
		// Another try helps only if there is now a writer to pause.
		writers, err = t.writers(ctx, items)
		if canPause := err == nil && len(writers) > 0 && t.maxPause() > 0; !canPause {
			downgrade(causeOr(ctx, changed), items)
			return nil
		}
		forget(items)
	}
	if err != nil {
		return err
	}
	if t.maxPause() == 0 {
		return errors.New("its writers were not paused, since max_pause is 0 or has proved too short")
	}
	return t.storeCopy(ctx, items)
}

// downgrade says of snapshots that were taken for an instant that they are not of one.
func downgrade(reason error, items []*item) {
	for _, b := range backupsOf(items) {
		if b.GetSnapshot() != "" {
			b.Method = tugv1.BackupMethod_BACKUP_METHOD_LIVE
			note(reason.Error(), b)
		}
	}
}

// forget makes ready for another try. The snapshots stay unmarked, and so are no backups.
func forget(items []*item) {
	for _, b := range backupsOf(items) {
		b.Snapshot = ""
		if b.Remarks != nil {
			b.Remarks.Problem = ""
		}
	}
}

// store makes a snapshot of each item: of its copy if it has one, and otherwise of the data in use.
func (t *taking) store(ctx context.Context, items []*item, method tugv1.BackupMethod, at time.Time) {
	forget(items)
	// The side data is read first, so that it is as near to the instant as can be.
	items = slices.DeleteFunc(slices.Clone(items), func(it *item) bool {
		var err error
		if it.sideData, err = t.Copies.Export(t.project, it.backup.GetPlace()); err != nil {
			fail(err, it.backup)
		}
		return err != nil
	})
	for _, it := range items {
		it.backup.Method, it.backup.TakenAt = method, timestamppb.New(at)
		if err := t.storeItem(ctx, it); err != nil {
			fail(err, it.backup)
		}
	}
}

func (t *taking) storeItem(ctx context.Context, it *item) error {
	b, options := it.backup, t.snapshotOptions()
	source, target, scratch := it.live, it.live, it.scratch
	if scratch != nil {
		source, target, options.Dir = it.copyPath(), filesName, scratch.Path
		options.Stored = func(name string) { emptyCopy(filepath.Join(it.scratch.Path, name)) }
	}
	targets := []string{target}
	if len(it.sideData) > 0 {
		if scratch == nil {
			var err error
			if scratch, err = t.Copies.Scratch(ctx, t.project, nil); err != nil {
				return err
			}
			defer t.removeScratch(scratch)
		}
		if err := os.WriteFile(filepath.Join(scratch.Path, sideDataName), it.sideData, 0o600); err != nil {
			return err
		}
		targets, options.Dir = append(targets, sideDataName), scratch.Path
	}
	options.Exclude = resticPatterns(source, it.exclude)
	options.Progress = func(done, total uint64) {
		t.doing(fmt.Sprintf("stores %s: %s of %s", b.GetName(), english.Size(done), english.Size(max(done, total))))
	}
	t.doing("stores " + b.GetName())
	summary, err := t.repo.Backup(ctx, targets, options)
	if it.scratch == nil && errors.Is(err, restic.ErrVanished) {
		note("some files went away before they were read", b)
	} else if err != nil {
		return err
	}
	// restic passes over a target that does not exist.
	if _, err := os.Lstat(source); err != nil {
		return fmt.Errorf("the data went away during the backup: %w", err)
	}
	b.Snapshot, b.Path = summary.Snapshot, path.Join("/", target)
	b.Size = summary.Bytes - min(summary.Bytes, uint64(len(it.sideData)))
	return nil
}

// emptyCopy gives back the room of a large file in a scratch folder, once it has been stored. That also frees its
// page cache, and often spares the disk the write. To delete it would change its folder, which restic may not have read.
func emptyCopy(file string) {
	const large = 1 << 20
	var stat unix.Stat_t
	// restic has reached the file through no link, and nothing else writes here. A second name of it may be unread.
	if unix.Lstat(file, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFREG && stat.Nlink == 1 && stat.Size >= large {
		_ = os.Truncate(file, 0) // It goes with the rest in any case.
	}
}
