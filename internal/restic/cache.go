package restic

import (
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

const (
	// cacheLimit is the size at which the cache is emptied, between runs.
	cacheLimit = 256 << 20
	// cacheNeedsFree is the free space below which restic runs without a cache.
	cacheNeedsFree = 2 << 30
)

// cache is one run's use of a cache folder. Each run holds a shared lock on it, so that none is emptied under another.
type cache struct {
	flag   string
	env    []string
	folder *os.File
}

func openCache(dir string) (*cache, error) {
	c := &cache{flag: "--no-cache"}
	if dir == "" {
		return c, nil
	}
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	if c.folder, err = os.Open(dir); err != nil {
		return nil, err
	}
	if err := unix.Flock(int(c.folder.Fd()), unix.LOCK_SH); err != nil {
		c.folder.Close()
		return nil, err
	}
	c.env = []string{"TMPDIR=" + dir}
	var disk unix.Statfs_t
	if unix.Statfs(dir, &disk) == nil && disk.Bavail*uint64(disk.Bsize) >= cacheNeedsFree {
		c.flag = "--cache-dir=" + filepath.Join(dir, "cache")
	}
	return c, nil
}

func (c *cache) close() {
	if c.folder == nil {
		return
	}
	defer c.folder.Close()
	if unix.Flock(int(c.folder.Fd()), unix.LOCK_EX|unix.LOCK_NB) != nil {
		return
	}
	if dir := filepath.Join(c.folder.Name(), "cache"); sizeOf(dir) > cacheLimit {
		_ = os.RemoveAll(dir) // The next run tries again.
	}
}

// sizeOf leaves out what it cannot read.
func sizeOf(dir string) (size int64) {
	_ = filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error {
		if err == nil {
			if info, err := entry.Info(); err == nil {
				size += info.Size()
			}
		}
		return nil
	})
	return size
}
