package backup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/restic"
	"github.com/tugctl/tug/internal/wait"
	"github.com/tugctl/tug/nodeagent/internal/dump"
	"github.com/tugctl/tug/nodeagent/internal/engine"
)

// reachTimeout bounds the look at whether the repository can be reached at all.
const reachTimeout = 30 * time.Second

var retryBackoff = wait.Backoff{First: time.Second, Max: 10 * time.Second}

// badBackupError means that a backup has been tried, and does not restore.
type badBackupError struct{ error }

func (e badBackupError) Unwrap() error { return e.error }

// readError is a failure of restic, which may be the fault of the backup or of the way to it.
type readError struct{ error }

func (e readError) Unwrap() error { return e.error }

// passingError is a failure that says nothing about the backup, and that another try may not meet.
type passingError struct{ error }

func (e passingError) Unwrap() error { return e.error }

// withRepository calls try with the repository open. It tries again after a failure that may pass, for as long as
// patience from the first, and tells retrying of each.
func (j *job) withRepository(ctx context.Context, patience time.Duration, retrying func(error), try func() error) error {
	var giveUp time.Time
	backoff, unreadable := retryBackoff, false
	for {
		err := j.tryWithRepository(ctx, try)
		if err == nil || ctx.Err() != nil {
			return causeOr(ctx, err)
		}
		if giveUp.IsZero() {
			giveUp = time.Now().Add(patience)
		}
		_, passing := errors.AsType[passingError](err)
		_, read := errors.AsType[readError](err)
		switch {
		case passing || errors.Is(err, engine.ErrUnavailable):
			if !time.Now().Before(giveUp) {
				return err
			}
		case read && unreadable:
			return badBackupError{err}
		case read:
			// A prune may have moved the data while it was being read.
			unreadable = true
		default:
			return err
		}
		retrying(err)
		if !wait.Sleep(ctx, backoff.Next()) {
			return context.Cause(ctx)
		}
	}
}

// tryWithRepository returns a bare readError only if the repository answers.
func (j *job) tryWithRepository(ctx context.Context, try func() error) error {
	repo, _, release, err := j.Repositories.Open(ctx, j.project)
	if err != nil {
		return passingError{err}
	}
	defer release()
	j.repo = repo
	err = try()
	if _, read := errors.AsType[readError](err); read {
		reaching, cancel := context.WithTimeout(ctx, reachTimeout)
		defer cancel()
		if errors.Is(err, restic.ErrNoRepository) || repo.Check(reaching) != nil {
			return passingError{err}
		}
	}
	return err
}

// fetchFiles restores a backup of files to target, which must not exist, and returns its side data. work is an empty
// folder on the same file system. restic reads the files back, and compares them with the snapshot.
func (j *job) fetchFiles(ctx context.Context, b *tugv1.Backup, work, target string) (sideData []byte, err error) {
	// What restic makes would inherit these.
	_ = unix.Removexattr(work, "system.posix_acl_default")
	root := filepath.Join(work, "snapshot")
	if err := j.repo.Restore(ctx, b.GetSnapshot(), root, restic.RestoreOptions{Verify: true}); err != nil {
		return nil, causeOr(ctx, readError{err})
	}
	data, err := within(root, b.GetPath())
	if err != nil {
		return nil, badBackupError{fmt.Errorf("the snapshot %s has no data at %q: %w", b.GetSnapshot(), b.GetPath(), err)}
	}
	if side, err := within(root, sideDataName); err == nil {
		if sideData, err = os.ReadFile(side); err != nil {
			return nil, err
		}
	}
	if !restic.RestoresHoles(ctx) {
		if err := digHoles(ctx, data); err != nil {
			return nil, err
		}
	}
	if err := os.Rename(data, target); err != nil {
		return nil, err
	}
	return sideData, os.RemoveAll(root)
}

// within returns the path of a file or folder below root, to which no link leads.
func within(root, name string) (string, error) {
	root, err := filepath.EvalSymlinks(root)
	if err != nil {
		return "", err
	}
	path := filepath.Join(root, filepath.Join("/", name))
	if real, err := filepath.EvalSymlinks(path); err != nil || real != path || path == root {
		return "", fs.ErrNotExist
	}
	if info, err := os.Lstat(path); err != nil || !info.IsDir() && !info.Mode().IsRegular() {
		return "", fs.ErrNotExist
	}
	return path, nil
}

func (j *job) readDump(ctx context.Context, b *tugv1.Backup, to io.Writer, progress func(uint64)) error {
	out := &counter{to: to, report: progress}
	if err := j.repo.Dump(ctx, b.GetSnapshot(), b.GetPath(), out); err != nil {
		return readError{err}
	}
	if out.written != b.GetSize() {
		return badBackupError{fmt.Errorf("the dump has %d bytes, and should have %d", out.written, b.GetSize())}
	}
	return nil
}

// loadDump streams a dump from the repository into empty copies.
func (j *job) loadDump(ctx context.Context, b *tugv1.Backup, d *tugv1.Dump, into []dump.Copy, progress func(uint64)) error {
	reading, cancel := context.WithCancel(ctx)
	defer cancel()
	from, to := io.Pipe()
	read := make(chan error, 1)
	var reader sync.WaitGroup
	reader.Go(func() {
		err := j.readDump(reading, b, to, progress)
		read <- err
		to.CloseWithError(err)
	})
	err := j.Dumps.Load(ctx, j.project, j.plan, d, into, from)
	if err == nil {
		// A command need not read to the end, but only the end shows that the dump was whole.
		_, _ = io.Copy(io.Discard, from)
	}
	select {
	case readErr := <-read:
		if readErr != nil {
			return causeOr(ctx, readErr)
		}
	default:
		cancel()
		from.Close()
		reader.Wait()
	}
	return causeOr(ctx, verdictOf(err))
}

// verdictOf classifies an error of Dumps.Load or Dumps.Check.
func verdictOf(err error) error {
	if _, setup := errors.AsType[*dump.SetupError](err); setup || errors.Is(err, engine.ErrUnavailable) {
		return passingError{err}
	} else if err != nil {
		return badBackupError{err}
	}
	return nil
}
