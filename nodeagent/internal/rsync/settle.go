package rsync

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/cespare/xxhash/v2"
	"golang.org/x/sys/unix"
)

// settleMargin covers the coarse clock that ctimes come from, and filesystems that keep only whole seconds.
// Tests shorten it.
var settleMargin = 1100 * time.Millisecond

// settle returns a time for listing.Settled.
//
// A write through mmap changes a file's ctime only when it finds its page clean. syncfs cleans every page, so
// that the next write shows. That holds for ext4 and XFS. tmpfs never cleans a page, and for other filesystems it has
// not been shown, so there no file is ever settled.
func (t Tree) settle(ctx context.Context) (int64, error) {
	file, err := t.open(top, new(unix.Stat_t))
	if err != nil {
		return 0, err
	}
	var filesystem unix.Statfs_t
	err = unix.Fstatfs(int(file.Fd()), &filesystem)
	file.Close()
	if err != nil || filesystem.Type != unix.EXT4_SUPER_MAGIC && filesystem.Type != unix.XFS_SUPER_MAGIC {
		return 0, err
	}
	settled := time.Now().Add(-settleMargin).UnixNano()
	return settled, t.flush(ctx)
}

// flush writes out all that is cached for the tree's filesystem.
func (t Tree) flush(ctx context.Context) error {
	file, err := t.open(top, new(unix.Stat_t))
	if err != nil {
		return err
	}
	synced := make(chan error, 1)
	go func() { // Nothing interrupts it.
		defer file.Close()
		synced <- unix.Syncfs(int(file.Fd()))
	}()
	select {
	case <-ctx.Done():
		return ctx.Err()
	case err := <-synced:
		if err != nil {
			return fmt.Errorf("flush the filesystem of %s: %w", t.Path, err)
		}
		return nil
	}
}

func (t Tree) digests(ctx context.Context, files []entry) (map[string]uint64, error) {
	return t.hash(ctx, files, func(e entry, now stamp) bool { return e.Stamp == now })
}

// hash returns the digests of those files that exist and are accepted, by path.
func (t Tree) hash(ctx context.Context, files []entry, accept func(entry, stamp) bool) (map[string]uint64, error) {
	digests := make(map[string]uint64, len(files))
	buffer := make([]byte, 128<<10)
	for _, e := range files {
		var stat unix.Stat_t
		file, err := t.open(e.Path, &stat)
		if hasVanished(err) {
			continue
		} else if err != nil {
			return nil, err
		}
		if stat.Mode&unix.S_IFMT == unix.S_IFREG && accept(e, stampOf(&stat)) {
			// A write sets the ctime before it copies its bytes. This takes the file's lock, and so waits for a slow one.
			_, _ = unix.Seek(int(file.Fd()), stat.Size, unix.SEEK_DATA) // It finds nothing, and leaves the offset alone.
			digests[e.Path], err = digestOf(ctx, io.NewSectionReader(file, 0, stat.Size), buffer)
		}
		if file.Close(); err != nil {
			return nil, err
		}
	}
	return digests, nil
}

func digestOf(ctx context.Context, r io.Reader, buffer []byte) (uint64, error) {
	digest := xxhash.New()
	for ctx.Err() == nil {
		n, err := r.Read(buffer)
		_, _ = digest.Write(buffer[:n]) // It never fails.
		if err == io.EOF {
			return digest.Sum64(), nil
		} else if err != nil {
			return 0, err
		}
	}
	return 0, ctx.Err()
}
