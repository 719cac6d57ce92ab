package rsync

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Tree is a directory or a file of this node. No symbolic link inside it is ever followed.
type Tree struct {
	// Path is absolute. Its last element must not be a symbolic link.
	Path string
	// Exclude has patterns in the manner of .gitignore, without "!".
	Exclude []string
}

// localXattrs are the extended attributes that belong to a node or a filesystem and not to the data, as patterns.
// ACLs are among them, but rsync carries those by other means.
var localXattrs = []string{"system.*", "security.selinux", "security.ima", "security.evm", "btrfs.*", "trusted.SGI_*"}

// xattrLimit is the kernel's limit on a value, and on a list of names.
const xattrLimit = 64 << 10

// Measure returns the size of what a copy of src would hold.
func Measure(ctx context.Context, src string, exclude []string) (Size, error) {
	l, err := Tree{Path: src, Exclude: exclude}.list(ctx, false)
	return l.size(), err
}

func (t Tree) list(ctx context.Context, settle bool) (l listing, err error) {
	if settle {
		if l.Settled, err = t.settle(ctx); err != nil {
			return listing{}, err
		}
	}
	parent, name, err := t.openParent(top)
	if err != nil {
		return listing{}, err
	}
	defer unix.Close(parent)
	w := walker{exclude: parsePatterns(t.Exclude), firstNames: map[inode]string{}, buffer: make([]byte, xattrLimit)}
	if err := w.visit(ctx, parent, name, top); err != nil {
		return listing{}, fmt.Errorf("list %s: %w", t.Path, err)
	}
	if e := w.entries[0]; !e.isDir() && !e.isFile() {
		return listing{}, fmt.Errorf("%s is neither a directory nor a regular file, so it cannot be copied", t.Path)
	}
	l.Entries = w.entries
	return l, nil
}

// openParent opens the directory that holds a path of the tree, and returns the path's name in it.
func (t Tree) openParent(inside string) (dir int, name string, err error) {
	const flags = unix.O_PATH | unix.O_DIRECTORY | unix.O_CLOEXEC
	dir, err = unix.Open(filepath.Dir(t.Path), flags, 0)
	name = filepath.Base(t.Path)
	for next := range strings.SplitSeq(inside, "/") {
		if err != nil || inside == top {
			break
		}
		parent := dir
		dir, err = unix.Openat(parent, name, flags|unix.O_NOFOLLOW, 0)
		name = next
		_ = unix.Close(parent)
	}
	if err != nil {
		return -1, "", &fs.PathError{Op: "open", Path: filepath.Join(t.Path, inside), Err: err}
	}
	return dir, name, nil
}

// has reports whether a path is in the tree now.
func (t Tree) has(inside string) (bool, error) {
	dir, name, err := t.openParent(inside)
	if err == nil {
		defer unix.Close(dir)
		err = unix.Fstatat(dir, name, new(unix.Stat_t), unix.AT_SYMLINK_NOFOLLOW)
	}
	if hasVanished(err) {
		return false, nil
	}
	return err == nil, err
}

// open opens a regular file or a directory. Anything else counts as missing, since to open a device may have effects.
func (t Tree) open(inside string, stat *unix.Stat_t) (*os.File, error) {
	dir, name, err := t.openParent(inside)
	if err != nil {
		return nil, err
	}
	defer unix.Close(dir)
	handle, err := unix.Openat(dir, name, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err == nil {
		defer unix.Close(handle)
		err = unix.Fstat(handle, stat)
	}
	if kind := stat.Mode & unix.S_IFMT; err == nil && kind != unix.S_IFREG && kind != unix.S_IFDIR {
		err = fs.ErrNotExist
	}
	fd := -1
	if err == nil {
		fd, err = unix.Open(pathOf(handle), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	}
	full := filepath.Join(t.Path, inside)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: full, Err: err}
	}
	return os.NewFile(uintptr(fd), full), nil
}

func pathOf(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

// walker lists a tree by file descriptors, so that a directory that turns into a link meanwhile leads nowhere.
type walker struct {
	exclude    patterns
	entries    []entry
	firstNames map[inode]string
	buffer     []byte
}

func (w *walker) visit(ctx context.Context, parent int, name, inside string) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	e, links, err := w.describe(parent, name, inside)
	switch {
	case inside != top && (hasVanished(err) || w.exclude.match(inside, e.isDir())):
		return nil
	case err != nil:
		return &fs.PathError{Op: "read", Path: inside, Err: err}
	}
	if links > 1 && !e.isDir() {
		if e.LinkTo = w.firstNames[e.Stamp.Inode]; e.LinkTo == "" {
			w.firstNames[e.Stamp.Inode] = inside
		}
	}
	w.entries = append(w.entries, e)
	if e.isDir() {
		return w.descend(ctx, parent, name, inside)
	}
	return nil
}

func (w *walker) descend(ctx context.Context, parent int, name, inside string) error {
	var names []string
	fd, err := unix.Openat(parent, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err == nil {
		dir := os.NewFile(uintptr(fd), inside)
		defer dir.Close()
		names, err = dir.Readdirnames(0)
	}
	if err != nil && !hasVanished(err) {
		return &fs.PathError{Op: "read", Path: inside, Err: err}
	}
	slices.Sort(names)
	for _, name := range names {
		if err := w.visit(ctx, fd, name, path.Join(inside, name)); err != nil {
			return err
		}
	}
	return nil
}

func (w *walker) describe(parent int, name, inside string) (e entry, links uint64, err error) {
	var stat unix.Stat_t
	if err := unix.Fstatat(parent, name, &stat, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return entry{}, 0, err
	}
	e = entry{
		Path: inside, Stamp: stampOf(&stat), Mode: stat.Mode, UID: stat.Uid, GID: stat.Gid, Mtime: stat.Mtim,
		Allocated: uint64(stat.Blocks) * 512,
	}
	switch e.kind() {
	case unix.S_IFREG:
		e.Size = stat.Size
	case unix.S_IFCHR, unix.S_IFBLK:
		e.Rdev = stat.Rdev
	case unix.S_IFLNK:
		n, err := unix.Readlinkat(parent, name, w.buffer)
		if errors.Is(err, unix.EINVAL) {
			return e, 0, fs.ErrNotExist // It is no link any more.
		} else if err != nil {
			return e, 0, err
		}
		e.Target = string(w.buffer[:n])
	}
	e.Xattrs, err = w.xattrs(pathOf(parent) + "/" + name)
	return e, uint64(stat.Nlink), err //nolint:unconvert // Its type differs by architecture.
}

func (w *walker) xattrs(file string) (all map[string]string, err error) {
	n, err := unix.Llistxattr(file, w.buffer)
	if errors.Is(err, unix.ENOTSUP) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	for name := range strings.SplitSeq(string(w.buffer[:n]), "\x00") {
		if name == "" || !isCarried(name) {
			continue
		}
		n, err := unix.Lgetxattr(file, name, w.buffer)
		if errors.Is(err, unix.ENODATA) {
			continue
		} else if err != nil {
			return nil, err
		}
		if all == nil {
			all = map[string]string{}
		}
		all[name] = string(w.buffer[:n])
	}
	return all, nil
}

func isCarried(xattr string) bool {
	return strings.HasPrefix(xattr, "system.posix_acl_") || !slices.ContainsFunc(localXattrs, func(pattern string) bool {
		local, _ := path.Match(pattern, xattr) // The patterns are well formed.
		return local
	})
}
