package pipes

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/tugctl/tug/internal/filecopy"
	"github.com/tugctl/tug/nodeagent/internal/engine"
	"github.com/tugctl/tug/nodeagent/internal/procfs"
)

// maxLinks is the kernel's own limit for one path.
const maxLinks = 40

// containerFiles is a container's filecopy.FileSystem. Its root keeps every step inside, whatever the container
// renames meanwhile.
type containerFiles struct{ root *os.Root }

func openContainerFiles(c *engine.Entrance) (containerFiles, error) {
	root, err := procfs.OpenRoot(c.ID, c.Pid)
	if errors.Is(err, os.ErrPermission) {
		return containerFiles{}, errors.New("the agent may not open the container's files; run it as root")
	} else if err != nil {
		return containerFiles{}, err
	}
	// Under a runtime that makes virtual machines, the process is one of the node's. The agent's own root may differ
	// from the node's.
	top, err := root.Stat(".")
	for _, outside := range []string{"/", "/proc/1/root"} {
		if other, _ := os.Stat(outside); err == nil && other != nil && os.SameFile(top, other) {
			err = errors.New("its runtime hides the container's files from the node; use tar through `tugctl exec`")
		}
	}
	if err != nil {
		root.Close()
	}
	return containerFiles{root}, err
}

// Resolve reads links as the container does: an absolute one starts at its root, and ".." stops there.
func (f containerFiles) Resolve(typed string) (string, fs.FileInfo, error) {
	resolved, links := "/", 0
	for rest := strings.Split(typed, "/"); len(rest) > 0; {
		next := path.Join(resolved, rest[0])
		rest = rest[1:]
		info, err := f.root.Lstat("." + next)
		switch {
		case err != nil:
			return "", nil, err
		case info.Mode().Type() != fs.ModeSymlink:
			if !info.IsDir() && len(rest) > 0 {
				return "", nil, unix.ENOTDIR
			}
			resolved = next
			continue
		case links == maxLinks:
			return "", nil, unix.ELOOP
		}
		target, err := f.root.Readlink("." + next)
		if err != nil {
			return "", nil, err
		}
		if path.IsAbs(target) {
			resolved = "/"
		}
		rest, links = append(strings.Split(target, "/"), rest...), links+1
	}
	info, err := f.root.Lstat("." + resolved)
	return resolved, info, err
}

func (f containerFiles) OpenFolder(resolved string) (*os.Root, error) {
	return filecopy.OpenFolderIn(f.root, "."+resolved)
}

// openOrdinary looks at a file before it opens it. The agent has rights that the container lacks: it could use a device
// that the container has made, and read what the kernel tells only the node's root.
func openOrdinary(folder *os.Root, name string) (*os.File, error) {
	handle, err := folder.OpenFile(name, unix.O_PATH, 0)
	if err != nil {
		return nil, err
	}
	defer handle.Close()
	var file unix.Stat_t
	var system unix.Statfs_t
	if err := errors.Join(unix.Fstat(int(handle.Fd()), &file), unix.Fstatfs(int(handle.Fd()), &system)); err != nil {
		return nil, err
	}
	if kind := file.Mode & unix.S_IFMT; kind != unix.S_IFREG && kind != unix.S_IFDIR {
		return nil, filecopy.ErrSpecial
	}
	switch system.Type {
	case unix.PROC_SUPER_MAGIC, unix.SYSFS_MAGIC, unix.CGROUP_SUPER_MAGIC, unix.CGROUP2_SUPER_MAGIC,
		unix.DEBUGFS_MAGIC, unix.TRACEFS_MAGIC, unix.SECURITYFS_MAGIC:
		return nil, filecopy.ErrSpecial
	}
	return os.Open("/proc/self/fd/" + strconv.Itoa(int(handle.Fd())))
}

// userOf returns who a process is now, in the node's numbers. An entrypoint may have changed that from the image's user.
func userOf(process string) (*filecopy.Owner, error) {
	status, err := os.ReadFile(process + "/status")
	if err != nil {
		return nil, procfs.ErrNoProcess
	}
	var owner filecopy.Owner
	for field, id := range map[string]*int{"\nUid:": &owner.UID, "\nGid:": &owner.GID} {
		_, rest, _ := strings.Cut(string(status), field)
		if _, err := fmt.Sscan(rest, new(int), id); err != nil {
			return nil, fmt.Errorf("read the user of the container's process: %w", err)
		}
	}
	return &owner, nil
}
