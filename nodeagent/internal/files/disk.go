package files

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"syscall"

	"golang.org/x/sync/errgroup"

	"github.com/tugctl/tug/internal/blob"
	"github.com/tugctl/tug/internal/tree"
)

// view is one look at a folder that containers write to. It follows no link:
// whatever lies below anything but a folder is absent. Its first error sticks.
type view struct {
	root    *os.Root
	infos   map[string]fs.FileInfo
	digests map[string]string
	err     error
}

func newView(root *os.Root) *view {
	return &view{root: root, infos: map[string]fs.FileInfo{}, digests: map[string]string{}}
}

func (v *view) fail(err error) {
	if v.err == nil {
		v.err = err
	}
}

// stat returns nil for what is absent.
func (v *view) stat(name string) fs.FileInfo {
	info, seen := v.infos[name]
	if seen {
		return info
	}
	if parent := path.Dir(name); parent == "." || v.isFolder(parent) {
		var err error
		if info, err = v.root.Lstat(name); err != nil && !errors.Is(err, fs.ErrNotExist) {
			v.fail(err)
		}
	}
	v.infos[name] = info
	return info
}

func (v *view) isFolder(name string) bool {
	info := v.stat(name)
	return info != nil && info.IsDir()
}

func (v *view) isLink(name string) bool {
	info := v.stat(name)
	return info != nil && info.Mode()&fs.ModeSymlink != 0
}

// holds reports whether a place has an entry's content, whatever its mode and owner.
func (v *view) holds(name string, e tree.Entry) bool {
	switch info := v.stat(name); {
	case info == nil:
		return false
	case e.Kind == tree.Folder:
		return info.IsDir()
	case e.Kind == tree.File:
		return info.Mode().IsRegular() && info.Size() == e.Size && v.digest(name) == e.Digest
	case e.Kind == tree.Link && v.isLink(name):
		target, err := v.root.Readlink(name)
		v.fail(err)
		return target == e.Target
	}
	return false
}

func (v *view) digest(name string) string {
	if _, seen := v.digests[name]; !seen {
		v.fail(withOpen(v.root, name, func(file *os.File) (err error) {
			v.digests[name], _, err = blob.DigestOf(file)
			return err
		}))
	}
	return v.digests[name]
}

// list returns the places in a folder.
func (v *view) list(folder string) (names []string) {
	v.fail(withOpen(v.root, folder, func(file *os.File) (err error) {
		names, err = file.Readdirnames(0)
		return err
	}))
	for i, name := range names {
		names[i] = path.Join(folder, name)
	}
	return names
}

// holdsOnly reports whether everything in a folder is among some paths.
func (v *view) holdsOnly(folder string, paths map[string]bool) bool {
	return !slices.ContainsFunc(v.list(folder), func(name string) bool { return !paths[name] })
}

// changedSince reports whether a container has touched a place since the view saw it.
func (v *view) changedSince(name string) bool {
	before := v.stat(name)
	now, err := v.root.Lstat(name)
	if before == nil || err != nil {
		return err == nil
	}
	return !os.SameFile(before, now) || !now.IsDir() && (before.Size() != now.Size() || !before.ModTime().Equal(now.ModTime()))
}

// withOpen opens a file or folder for use, and does not hang if a container has swapped it for a pipe.
func withOpen(root *os.Root, name string, use func(*os.File) error) error {
	file, err := root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	return use(file)
}

func setMode(root *os.Root, name string, mode fs.FileMode) error {
	return withOpen(root, name, func(file *os.File) error { return file.Chmod(mode) })
}

func syncFolder(root *os.Root, name string) error { return withOpen(root, name, (*os.File).Sync) }

// makeFolders is MkdirAll with mode 0755 whatever the umask, and synced.
func makeFolders(root *os.Root, name string) error {
	if _, err := root.Lstat(name); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := makeFolders(root, path.Dir(name)); err != nil {
		return err
	}
	if err := root.Mkdir(name, 0o755); err != nil {
		return err
	}
	return errors.Join(setMode(root, name, 0o755), syncFolder(root, path.Dir(name)))
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// writeFile creates a file with an entry's content, and calls finish before closing it.
func writeFile(cache *blob.Cache, root *os.Root, name string, e tree.Entry, finish func(*os.File) error) error {
	content, err := cache.Open(e.Digest)
	if err != nil {
		return err
	}
	defer content.Close()
	file, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	if size, err := io.Copy(file, io.LimitReader(content, e.Size+1)); err != nil {
		return err
	} else if size != e.Size {
		return fmt.Errorf("%q does not have the %d bytes that its tree says", e.Path, e.Size)
	}
	return finish(file)
}

// inParallel exists for syncs: the disk commits many at once in the time of one.
func inParallel[T any](ctx context.Context, items []T, do func(T) error) error {
	group, running := errgroup.WithContext(ctx)
	group.SetLimit(16)
	for _, item := range items {
		if running.Err() != nil {
			break
		}
		group.Go(func() error { return do(item) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return ctx.Err()
}
