package backup

import (
	"context"
	"fmt"
	"io/fs"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// nextInstant returns the present, once every further change to a file must get a later time. The kernel takes files'
// times from a clock that lags by up to a tick.
func nextInstant() time.Time {
	at := time.Now()
	for {
		var coarse unix.Timespec
		err := unix.ClockGettime(unix.CLOCK_REALTIME_COARSE, &coarse)
		if err != nil || time.Unix(coarse.Unix()).After(at) || time.Since(at) > time.Second {
			return at
		}
		time.Sleep(time.Millisecond)
	}
}

// unchangedSince returns nil if nothing in the items' data has been written, made, renamed or deleted since an instant
// from nextInstant. It goes by ctime, which no program can set. So it finds every writer but one that had the file
// mapped before the instant.
func unchangedSince(ctx context.Context, at time.Time, items []*item) error {
	for _, it := range items {
		err := filepath.WalkDir(it.live, func(path string, entry fs.DirEntry, err error) error {
			var info fs.FileInfo
			if err == nil {
				info, err = entry.Info()
			}
			if err != nil {
				return fmt.Errorf("%s changed during the backup: %w", it.backup.GetName(), err)
			}
			name, _ := filepath.Rel(it.live, path)
			if entry.IsDir() && entry.Name()+"/" == spareFolders {
				return fs.SkipDir
			}
			// A time in the future is from before the clock was set back.
			if changed := time.Unix(info.Sys().(*syscall.Stat_t).Ctim.Unix()); changed.After(at) && !changed.After(time.Now()) {
				return fmt.Errorf("%q in %s was changed during the backup by something that was not paused", name, it.backup.GetName())
			}
			return context.Cause(ctx)
		})
		if err != nil {
			return err
		}
	}
	return nil
}
