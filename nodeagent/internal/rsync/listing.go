package rsync

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// top is the path of a tree's own directory, or of its only file.
const top = "."

// inode identifies a file on its node.
type inode struct{ Device, Number uint64 }

// stamp identifies a file as of one change. No program can set a ctime.
type stamp struct {
	Inode inode
	Ctime int64
}

// entry is one name in a tree.
type entry struct {
	Path  string
	Stamp stamp
	// LinkTo is the earliest path of the listing that is a hard link to the same file, unless this is the earliest.
	LinkTo         string
	Mode, UID, GID uint32
	Mtime          unix.Timespec
	// Size is zero for all but regular files.
	Size      int64
	Allocated uint64
	// Target is a symbolic link's text, and Rdev is a device's number.
	Target string
	Rdev   uint64
	// Xattrs include ACLs and capabilities.
	Xattrs map[string]string
}

func (e entry) kind() uint32 { return e.Mode & unix.S_IFMT }
func (e entry) isDir() bool  { return e.kind() == unix.S_IFDIR }
func (e entry) isFile() bool { return e.kind() == unix.S_IFREG }

func (e entry) hasHoles() bool { return e.isFile() && e.Allocated < uint64(e.Size) }

func (e entry) firstName() string {
	if e.LinkTo != "" {
		return e.LinkTo
	}
	return e.Path
}

// canBecome reports whether e can be updated in place to match want.
func (e entry) canBecome(want entry) bool {
	return e.kind() == want.kind() && e.Target == want.Target && e.Rdev == want.Rdev
}

// difference names something that a copy of e has wrong, apart from its content and its hard links.
func (e entry) difference(copied entry) string {
	// Some filesystems keep only whole seconds.
	sameTime := e.Mtime == copied.Mtime || copied.Mtime == unix.Timespec{Sec: e.Mtime.Sec}
	switch {
	case !copied.canBecome(e):
		return "type or target"
	case e.Size != copied.Size:
		return "size"
	case e.UID != copied.UID || e.GID != copied.GID:
		return "owner"
	case e.Mode != copied.Mode:
		return "mode"
	case !sameTime:
		return "modification time"
	case !maps.Equal(e.Xattrs, copied.Xattrs):
		return "extended attributes or ACL"
	}
	return ""
}

// listing describes a whole tree.
type listing struct {
	// Entries are in order of name, with each directory followed by its contents.
	Entries []entry
	// Settled is a time, in nanoseconds, such that any write from now on changes a ctime that is older.
	// It is zero if there is no such time.
	Settled int64
}

// isSettled reports whether a later write to a file would change its stamp. Settled says nothing of other filesystems.
func (l listing) isSettled(e entry) bool {
	return l.Settled != 0 && e.Stamp.Ctime < l.Settled && e.Stamp.Inode.Device == l.Entries[0].Stamp.Inode.Device
}

// validate checks a listing from another node, so that no path in it leads out of the copy.
func (l listing) validate() error {
	if len(l.Entries) == 0 || l.Entries[0].Path != top || !l.Entries[0].isDir() && !l.Entries[0].isFile() {
		return errors.New("the listing does not begin with a directory or a file")
	}
	isDir := map[string]bool{top: l.Entries[0].isDir()}
	for _, e := range l.Entries[1:] {
		if _, repeated := isDir[e.Path]; repeated || !isInside(e.Path) || !isDir[path.Dir(e.Path)] {
			return fmt.Errorf("the listing has %q out of place", e.Path)
		}
		isDir[e.Path] = e.isDir()
	}
	return nil
}

func isInside(name string) bool {
	return filepath.IsLocal(name) && path.Clean(name) == name && !strings.Contains(name, "\x00")
}

func (l listing) byPath() map[string]entry {
	all := make(map[string]entry, len(l.Entries))
	for _, e := range l.Entries {
		all[e.Path] = e
	}
	return all
}

// Size is how much room a tree takes.
type Size struct {
	// Bytes are those on disk: holes count for nothing, and hard links once.
	Bytes uint64
	// Files counts directories and links too.
	Files uint64
}

func (l listing) size() (size Size) {
	for _, e := range l.Entries {
		if e.LinkTo == "" {
			size.Bytes += e.Allocated
			size.Files++
		}
	}
	return size
}

// group is all the names of one file. rsync keeps hard links only among the names of one run.
type group []entry

// groups returns the files of which at least one name is picked.
func (l listing) groups(pick func(entry) bool) (picked []group) {
	index := map[string]int{}
	for _, e := range l.Entries {
		if _, known := index[e.firstName()]; !known && pick(e) {
			index[e.firstName()] = len(picked)
			picked = append(picked, nil)
		}
	}
	for _, e := range l.Entries {
		if i, ok := index[e.firstName()]; ok {
			picked[i] = append(picked[i], e)
		}
	}
	return picked
}

// firstChange compares two listings of the same tree.
func (l listing) firstChange(later listing) (path string, changed bool) {
	for i, e := range l.Entries {
		if i == len(later.Entries) {
			return e.Path, true
		}
		if now := later.Entries[i]; now.Path != e.Path || now.Stamp != e.Stamp || now.Size != e.Size {
			return e.Path, true
		}
	}
	if len(later.Entries) > len(l.Entries) {
		return later.Entries[len(l.Entries)].Path, true
	}
	return "", false
}

// compare returns the paths that a copy has wrong, and an error about one of them.
func (l listing) compare(copied listing) (wrong map[string]bool, mismatch error) {
	wrong = map[string]bool{}
	note := func(path, problem string) {
		wrong[path] = true
		mismatch = fmt.Errorf("the copy of %q %s; both filesystems must be able to hold it, and the agent must run as root",
			path, problem)
	}
	left := copied.byPath()
	for _, e := range l.Entries {
		have, exists := left[e.Path]
		delete(left, e.Path)
		switch what := e.difference(have); {
		case !exists:
			note(e.Path, "is missing")
		case what != "":
			note(e.Path, "differs in its "+what)
		case e.LinkTo != have.LinkTo:
			note(e.Path, "differs in its hard links")
		}
	}
	for path := range left {
		note(path, "has no original")
	}
	return wrong, mismatch
}

func stampOf(stat *unix.Stat_t) stamp {
	ctime := time.Unix(stat.Ctim.Unix())
	return stamp{Inode: inode{Device: stat.Dev, Number: stat.Ino}, Ctime: ctime.UnixNano()}
}

// hasVanished reports whether an error means that a path no longer leads to what it did.
func hasVanished(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP)
}
