package backup

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

// holeSize is that of the blocks that become holes if they hold only zeros.
const holeSize = 64 << 10

// digHoles makes holes of the long runs of zeros in a tree's files, as restic itself does from 0.15 on.
func digHoles(ctx context.Context, root string) error {
	block, zeros := make([]byte, holeSize), make([]byte, holeSize)
	err := filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		info, err := entry.Info()
		if err != nil || info.Size() < holeSize || isPrivileged(path, info) {
			return err
		}
		file, err := os.OpenFile(path, os.O_RDWR|unix.O_NOFOLLOW, 0)
		if err != nil {
			return err
		}
		defer file.Close()
		for offset := int64(0); err == nil && ctx.Err() == nil; offset += holeSize {
			if _, err = file.ReadAt(block, offset); err == nil && bytes.Equal(block, zeros) {
				err = unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, offset, holeSize)
			}
		}
		if !errors.Is(err, io.EOF) {
			return cmp.Or(context.Cause(ctx), err)
		}
		return os.Chtimes(path, time.Time{}, info.ModTime())
	})
	if errors.Is(err, errors.ErrUnsupported) {
		return nil
	}
	return err
}

// isPrivileged reports whether a change to a file would take a privilege from it.
func isPrivileged(path string, info fs.FileInfo) bool {
	_, err := unix.Lgetxattr(path, "security.capability", nil)
	return err == nil || info.Mode()&(fs.ModeSetuid|fs.ModeSetgid) != 0
}
