// Package treesize measures what a tree of files takes on its disk, without getting in the way of those who use it.
package treesize

import (
	"context"
	"errors"
	"io"
	"os"
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tugctl/tug/internal/wait"
)

const (
	// After each burst of work the walk rests for restFactor times as long.
	burst      = 20 * time.Millisecond
	restFactor = 4
	// maxDepth and namesAtOnce bound its open files and its memory.
	maxDepth    = 128
	namesAtOnce = 256

	// These are from linux/ioprio.h.
	ioprioOfThread, ioprioIdle = 1, 3 << 13
)

// A Size is the result of a walk.
type Size struct {
	Bytes uint64
	// Partial means that some of the tree was left out: it took too long, was too deep, or could not be read.
	Partial bool
	// Work is the time that it took, without the rests.
	Work time.Duration
}

// Measure walks a tree, or looks at a file, for at most limit of work. It follows no link and enters no other file
// system. It returns when ctx ends, even if the disk hangs.
func Measure(ctx context.Context, path string, limit time.Duration) (Size, error) {
	w := &walk{limit: limit}
	done := make(chan error, 1)
	go func() {
		// The thread ends with this goroutine, and its priority with it. Its CPU priority stays, since the garbage
		// collector would keep the whole agent waiting for a thread that is starved.
		runtime.LockOSThread()
		_, _, _ = unix.Syscall(unix.SYS_IOPRIO_SET, ioprioOfThread, 0, ioprioIdle)
		done <- w.run(ctx, path)
	}()
	select {
	case err := <-done:
		return w.size, err
	case <-ctx.Done():
		return Size{}, ctx.Err()
	}
}

type walk struct {
	limit  time.Duration
	device uint64
	// rested is when the last rest ended.
	rested time.Time
	size   Size
}

func (w *walk) run(ctx context.Context, path string) error {
	w.rested = time.Now()
	var root unix.Stat_t
	if err := unix.Lstat(path, &root); err != nil {
		return err
	}
	w.device = root.Dev
	w.add(ctx, unix.AT_FDCWD, path, 0)
	w.size.Work += time.Since(w.rested)
	return ctx.Err()
}

// add counts one entry of a folder, with all that is in it.
func (w *walk) add(ctx context.Context, parent int, name string, depth int) {
	var info unix.Stat_t
	if err := unix.Fstatat(parent, name, &info, unix.AT_SYMLINK_NOFOLLOW|unix.AT_NO_AUTOMOUNT); err != nil {
		w.skip(err)
		return
	}
	bytes := uint64(info.Blocks) * 512
	switch {
	case info.Mode&unix.S_IFMT != unix.S_IFDIR:
		// Each name of a file takes its share, so that none need be remembered.
		w.size.Bytes += bytes / max(uint64(info.Nlink), 1) //nolint:unconvert // It is narrower on arm64.
	case info.Dev != w.device:
	case depth >= maxDepth:
		w.size.Partial = true
	default:
		w.size.Bytes += bytes
		w.skip(w.enter(ctx, parent, name, depth))
	}
}

func (w *walk) enter(ctx context.Context, parent int, name string, depth int) error {
	fd, err := unix.Openat(parent, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	folder := os.NewFile(uintptr(fd), name)
	defer folder.Close()
	for {
		names, err := folder.Readdirnames(namesAtOnce)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		for _, name := range names {
			if !w.pace(ctx) {
				return context.DeadlineExceeded
			}
			w.add(ctx, fd, name, depth+1)
		}
	}
}

// skip notes why something was not counted. What has been deleted meanwhile takes no space.
func (w *walk) skip(err error) {
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		w.size.Partial = true
	}
}

// pace rests if that is due, and reports whether the walk may go on.
func (w *walk) pace(ctx context.Context) bool {
	worked := time.Since(w.rested)
	if w.size.Work+worked >= w.limit || ctx.Err() != nil {
		return false
	}
	if worked >= burst {
		wait.Sleep(ctx, restFactor*worked)
		w.size.Work, w.rested = w.size.Work+worked, time.Now()
	}
	return true
}
