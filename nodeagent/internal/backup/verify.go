package backup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/english"
	"github.com/tugctl/tug/nodeagent/internal/dump"
	"github.com/tugctl/tug/nodeagent/internal/engine"
)

// verifyPatience is short, since an inconclusive verification harms nothing, and other backups wait for it.
const verifyPatience = 5 * time.Second

// verifying is an order to verify backups, while it runs.
type verifying struct {
	*job
	order *tugv1.BackupOrder
	doing func(string)
}

// verify restores backups into scratch copies, and deletes those.
func (j *job) verify(ctx context.Context, order *tugv1.BackupOrder, doing func(string)) *tugv1.BackupProgress {
	v := &verifying{job: j, order: order, doing: doing}
	// Unless a container needs them together, one scratch copy at a time takes less room.
	together := 1
	if isDump(order.GetVerify()[0]) || order.GetStart() != "" {
		together = len(order.GetVerify())
	}
	retrying := func(err error) { doing("tries again after: " + engine.Excerpt(err.Error())) }
	for backups := range slices.Chunk(order.GetVerify(), together) {
		if err := v.withRepository(ctx, verifyPatience, retrying, func() error { return v.try(ctx, backups) }); err != nil {
			_, bad := errors.AsType[badBackupError](err)
			return &tugv1.BackupProgress{VerifyProblem: engine.Excerpt(err.Error()), Inconclusive: !bad}
		}
	}
	return &tugv1.BackupProgress{}
}

func (v *verifying) try(ctx context.Context, backups []*tugv1.Backup) error {
	var into []dump.Copy
	var needs []need
	var folders []string
	for _, b := range backups {
		scratch, err := v.Copies.Scratch(ctx, v.project, b.GetPlace())
		if err != nil {
			return err
		}
		defer v.removeScratch(scratch)
		folders = append(folders, scratch.Path)
		into = append(into, dump.Copy{Place: b.GetPlace(), Path: filepath.Join(scratch.Path, filesName)})
		if !isDump(b) {
			needs = append(needs, need{folder: scratch.Path, bytes: b.GetSize()})
		}
	}
	if err := checkRoom(fullReserve, needs); err != nil {
		return fmt.Errorf("there is no room for a scratch copy: %w", err)
	}
	guarded, stop := guard(ctx, fullReserve, folders...)
	defer stop()
	check := v.checkFiles
	if isDump(backups[0]) {
		check = v.checkDump
	}
	err := causeOr(guarded, check(guarded, backups, into))
	if err == nil {
		return nil
	}
	// A disk that has filled between two looks of the guard is no fault of the backup.
	for _, folder := range folders {
		if full := fullReserve.allows(need{folder: folder}); full != nil {
			return fmt.Errorf("there is no room for a scratch copy: %w", full)
		}
	}
	return err
}

func (v *verifying) checkFiles(ctx context.Context, backups []*tugv1.Backup, into []dump.Copy) error {
	for i, b := range backups {
		v.doing("restores " + b.GetName() + " into a scratch copy")
		if _, err := v.fetchFiles(ctx, b, filepath.Dir(into[i].Path), into[i].Path); err != nil {
			return fmt.Errorf("%s: %w", b.GetName(), err)
		}
	}
	if v.order.GetStart() == "" {
		return nil
	}
	v.doing("starts " + v.order.GetStart() + " on the scratch copy")
	return verdictOf(v.Dumps.Check(ctx, v.project, v.plan, v.order.GetStart(), v.order.GetSlot(), into))
}

func (v *verifying) checkDump(ctx context.Context, backups []*tugv1.Backup, into []dump.Copy) error {
	b := backups[0]
	progress := func(done uint64) {
		v.doing(fmt.Sprintf("loads the dump of %s: %s of %s", b.GetService(), english.Size(done), english.Size(b.GetSize())))
	}
	// Without a way to load the dump, all that can be known is that it reads back whole.
	if len(v.order.GetDumps()) == 0 {
		return v.readDump(ctx, b, io.Discard, progress)
	}
	into = slices.DeleteFunc(into, func(c dump.Copy) bool { return c.Place.GetPlace() == nil })
	for _, c := range into {
		if err := os.Mkdir(c.Path, 0o755); err != nil {
			return err
		}
	}
	return v.loadDump(ctx, b, v.order.GetDumps()[0], into, progress)
}
