package copies

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/tugctl/tug/nodeagent/internal/datadir"
)

// lookAt returns nil for what does not exist. It follows no link at the path's end.
func lookAt(path string) (fs.FileInfo, error) {
	info, err := os.Lstat(path)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return nil, nil
	}
	return info, err
}

func exists(path string) bool {
	info, _ := lookAt(path)
	return info != nil
}

// isEmpty reports whether a path is a folder with nothing in it.
func isEmpty(path string) bool {
	folder, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
	if err != nil {
		return false
	}
	defer folder.Close()
	_, err = folder.Readdirnames(1)
	return errors.Is(err, io.EOF)
}

// maxLinks is how many links the kernel follows in one path.
const maxLinks = 40

// resolve follows the links in an absolute path, also to what does not exist: retiring a place leaves its links dangling.
func resolve(path string) string {
	for range maxLinks {
		if real, err := filepath.EvalSymlinks(path); err == nil {
			return real
		} else if !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ENOTDIR) {
			return path
		}
		existing := nearest(path)
		rest := strings.TrimPrefix(path, existing)
		if real, err := filepath.EvalSymlinks(existing); err == nil {
			return filepath.Join(real, rest)
		}
		target, err := os.Readlink(existing)
		if err != nil {
			return path
		}
		if !filepath.IsAbs(target) {
			target = filepath.Join(resolve(filepath.Dir(existing)), target)
		}
		path = filepath.Join(target, rest)
	}
	return path
}

// nearest returns a path if it exists, or else the nearest folder above it that does.
func nearest(path string) string {
	for !exists(path) && path != filepath.Dir(path) {
		path = filepath.Dir(path)
	}
	return path
}

// makeFolders is MkdirAll whatever the umask, and synced.
func makeFolders(path string, mode fs.FileMode) error {
	if info, err := lookAt(path); info != nil || err != nil {
		return err
	}
	if err := makeFolders(filepath.Dir(path), mode); err != nil {
		return err
	}
	if err := os.Mkdir(path, mode); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return errors.Join(os.Chmod(path, mode), datadir.SyncFolder(filepath.Dir(path)))
}

// syncFileSystem writes out all that is cached for the file system that holds a folder.
func syncFileSystem(path string) error {
	folder, err := os.Open(path)
	if err != nil {
		return err
	}
	defer folder.Close()
	return os.NewSyscallError("syncfs", unix.Syncfs(int(folder.Fd())))
}

// mountTable has the node's mount points.
type mountTable []string

func readMounts() (mountTable, error) {
	mounts, err := mountinfo.GetMounts(nil)
	var table mountTable
	for _, m := range mounts {
		table = append(table, m.Mountpoint)
	}
	return table, err
}

// holding returns the mount point that a resolved path is on.
func (t mountTable) holding(path string) (point string) {
	for _, m := range t {
		if inside(path, m) && len(m) > len(point) {
			point = m
		}
	}
	return point
}

// within returns a mount point that is a resolved path or lies below it, or "".
func (t mountTable) within(path string) string {
	for _, m := range t {
		if inside(m, path) {
			return m
		}
	}
	return ""
}

// removeTree deletes a folder, but nothing of a file system that is mounted inside it.
func removeTree(path string) error {
	mounts, err := readMounts()
	if err != nil {
		return err
	}
	if point := mounts.within(resolve(path)); point != "" {
		return fmt.Errorf("a file system is mounted at %q; unmount it", point)
	}
	return os.RemoveAll(path)
}

func statOf(info fs.FileInfo) *syscall.Stat_t { return info.Sys().(*syscall.Stat_t) }

// removeEmpty removes a folder that has nothing in it, and unlike os.Remove no file.
func removeEmpty(path string) error {
	if err := unix.Rmdir(path); err != nil {
		return &fs.PathError{Op: "rmdir", Path: path, Err: err}
	}
	return nil
}

// diskUsage returns the bytes that a file, or a folder with all that is in it, takes up.
func diskUsage(ctx context.Context, path string) (bytes uint64, err error) {
	linked := map[uint64]bool{}
	err = filepath.Walk(path, func(_ string, info fs.FileInfo, err error) error {
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		} else if err != nil {
			return err
		}
		stat := statOf(info)
		if !linked[stat.Ino] {
			bytes += uint64(stat.Blocks) * 512
		}
		if stat.Nlink > 1 && !info.IsDir() {
			linked[stat.Ino] = true
		}
		return ctx.Err()
	})
	return bytes, err
}
