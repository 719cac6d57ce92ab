// Package filecopy is both ends of `tugctl cp`: it packs a path into a tar stream, and unpacks a stream that it does
// not trust, under the rules of `docker cp`.
//
// Every step goes through an os.Root and names one entry of one folder, so no symbolic link is ever followed.
package filecopy

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
)

// Contents is the name of a stream that holds what is in a folder, and not the folder itself.
const Contents = "."

// maxDepth bounds the folders that are open at once.
const maxDepth = 256

var errTooDeep = fmt.Errorf("its folders are nested more than %d deep", maxDepth)

// NameOf returns the name that the stream of a source has. The path has slashes.
func NameOf(source string) string {
	if name := path.Base(source); name != "/" && name != ".." {
		return name
	}
	return Contents
}

// FileSystem is where the path that a user has typed is looked up.
type FileSystem interface {
	// Resolve follows every link in a path.
	Resolve(path string) (resolved string, info fs.FileInfo, err error)
	// OpenFolder opens a resolved path.
	OpenFolder(resolved string) (*os.Root, error)
}

// Local is this machine's file system.
type Local struct{}

// Resolve is as in FileSystem.
func (Local) Resolve(path string) (string, fs.FileInfo, error) {
	resolved, err := filepath.EvalSymlinks(path)
	if err != nil {
		return "", nil, err
	}
	info, err := os.Stat(resolved)
	return resolved, info, err
}

// OpenFolder is as in FileSystem.
func (Local) OpenFolder(resolved string) (*os.Root, error) { return os.OpenRoot(resolved) }

// OpenFolderIn is root.OpenRoot, but never opens a device or a named pipe that has taken the folder's place.
func OpenFolderIn(root *os.Root, name string) (*os.Root, error) { return root.OpenRoot(name + "/.") }

// place is an entry of an open folder, which need not exist. With the name "." it is that folder.
type place struct {
	folder *os.Root
	// at is the folder's resolved path.
	at, name string
	// mustBeFolder is set for a path that ends in a slash.
	mustBeFolder bool
}

// find follows a link at the end of the path only if follow accepts what it leads to, or the path ends in a slash.
func find(files FileSystem, typed string, follow func(fs.FileInfo) bool) (p place, err error) {
	trimmed := strings.TrimRight(filepath.FromSlash(typed), string(filepath.Separator))
	parent, name := filepath.Split(trimmed)
	p.mustBeFolder = len(trimmed) < len(typed) || name == "" || name == "." || name == ".."
	resolved, info, err := files.Resolve(typed)
	switch {
	case err == nil && info.IsDir() && (p.mustBeFolder || follow(info)):
		p.at, p.name = resolved, "."
	case err == nil && p.mustBeFolder:
		return p, fmt.Errorf("%s is not a folder", typed)
	case err == nil && follow(info):
		p.at, p.name = filepath.Dir(resolved), filepath.Base(resolved)
	case err != nil && p.mustBeFolder && (!errors.Is(err, fs.ErrNotExist) || NameOf(name) == Contents):
		return p, about(typed, err)
	default:
		if p.at, _, err = files.Resolve(parent + "."); err != nil {
			return p, about(parent, err)
		}
		p.name = name
	}
	p.folder, err = files.OpenFolder(p.at)
	return p, about(p.at, err)
}

// about words a system call's error with the path that the user knows.
func about(path string, err error) error {
	if err == nil {
		return nil
	}
	if failed, ok := errors.AsType[*fs.PathError](err); ok {
		err = failed.Err
	} else if failed, ok := errors.AsType[*os.LinkError](err); ok {
		err = failed.Err
	}
	return fmt.Errorf("%.500s: %w", path, err)
}

// Skipped counts the devices, sockets, named pipes and kernel files that a copy has left out.
type Skipped struct {
	count int
	first string
}

func (s *Skipped) add(path string) {
	if s.count++; s.count == 1 {
		s.first = path
	}
}

// Notify passes on a line about them, if there are any.
func (s Skipped) Notify(notify func(string)) {
	switch {
	case s.count == 1:
		notify(fmt.Sprintf("left out %.500s, which is no ordinary file, folder or link", s.first))
	case s.count > 1:
		notify(fmt.Sprintf("left out %.500s and %d more that are no ordinary files, folders or links", s.first, s.count-1))
	}
}
