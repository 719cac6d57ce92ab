package filecopy

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"
)

// maxHosts bounds the memory, in bytes, for the paths of the existing folders that a copy writes to.
const maxHosts = 32 << 20

// stage keeps a copy out of sight until it is whole. Each existing folder that gets new entries is the host of a hidden
// folder, in which they wait. That is on the host's own file system, so each takes its place with one rename.
type stage struct {
	target *Target
	// hidden is the name of every hidden folder.
	hidden string
	// hosts has the paths of the folders that have a hidden folder, and hostBytes is their size.
	hosts     map[string]bool
	hostBytes int
	// open leads from the target's folder down to the folder of the last entry.
	open []*level
}

// folder is open, and has its path from the target's folder.
type folder struct {
	root *os.Root
	path string
}

// level is a folder of the stream.
type level struct {
	folder
	name string
	// isNew means that it lies in a hidden folder.
	isNew bool
	// waiting is its own hidden folder, once that is open.
	waiting folder
	// modified is set on a new folder when the stream leaves it.
	modified time.Time
}

func newStage(t *Target) *stage {
	return &stage{
		target: t, hidden: ".tug-cp-" + rand.Text()[:12], hosts: map[string]bool{},
		open: []*level{{folder: folder{t.place.folder, "."}}},
	}
}

// addFolder leaves a folder that exists as it is. Its owner can always enter and change a new one.
func (s *stage) addFolder(parts []string, mode fs.FileMode, modified time.Time) error {
	l, err := s.walk(parts)
	if err != nil || !l.isNew {
		return err
	}
	l.modified = modified
	return l.root.Chmod(".", mode|0o700)
}

// addEntry has create make a file or a link, which must fail if the name is taken.
func (s *stage) addEntry(parts []string, create func(in folder, name string) error) error {
	parent, err := s.walk(parts[:len(parts)-1])
	if err != nil {
		return err
	}
	name := parts[len(parts)-1]
	if !parent.isNew {
		if err := s.checkReplaceable(parent.folder, name); err != nil {
			return err
		}
	}
	in, err := s.roomFor(parent, name)
	if err != nil {
		return err
	}
	if err := create(in, name); !errors.Is(err, fs.ErrExist) {
		return err
	}
	// Of two entries with one name, the later counts.
	if err := s.checkReplaceable(in, name); err != nil {
		return err
	}
	if err := in.root.Remove(name); err != nil {
		return err
	}
	return create(in, name)
}

func (s *stage) checkReplaceable(in folder, name string) error {
	info, err := in.root.Lstat(name)
	// A link there, such as /dev/stdout, stands for a device.
	amongDevices := s.resolved(in, ".") == "/dev"
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case info.IsDir():
		return fmt.Errorf("it cannot replace the folder %s", s.resolved(in, name))
	case !info.Mode().IsRegular() && (amongDevices || info.Mode().Type() != fs.ModeSymlink):
		return fmt.Errorf("it cannot replace %s, which is no ordinary file", s.resolved(in, name))
	}
	return nil
}

func (s *stage) resolved(in folder, name string) string {
	return filepath.Join(s.target.place.at, in.path, name)
}

// fileAt returns the path at which an ordinary file of the stream waits.
func (s *stage) fileAt(parts []string) (string, error) {
	if len(parts) == 0 {
		return "", fs.ErrNotExist
	}
	parent, err := s.walk(parts[:len(parts)-1])
	if err != nil {
		return "", err
	}
	name := parts[len(parts)-1]
	if !parent.isNew {
		name = filepath.Join(s.hidden, name)
	}
	if info, err := parent.root.Lstat(name); err != nil || !info.Mode().IsRegular() {
		return "", fs.ErrNotExist
	}
	return filepath.Join(parent.path, name), nil
}

// walk opens a folder of the stream, and makes it and those above it if they are missing.
func (s *stage) walk(parts []string) (*level, error) {
	s.target.Await()
	shared := 0
	for shared < len(parts) && shared+1 < len(s.open) && s.open[shared+1].name == parts[shared] {
		shared++
	}
	if err := s.closeBelow(shared); err != nil {
		return nil, err
	}
	for _, name := range parts[shared:] {
		next, err := s.enter(s.open[len(s.open)-1], name)
		if err != nil {
			return nil, err
		}
		s.open = append(s.open, next)
	}
	return s.open[len(s.open)-1], nil
}

// closeBelow closes the levels below a depth.
func (s *stage) closeBelow(depth int) (err error) {
	for _, l := range s.open[depth+1:] {
		if !l.modified.IsZero() {
			err = errors.Join(err, l.root.Chtimes(".", l.modified, l.modified))
		}
		l.waiting.close()
		l.close()
	}
	s.open = s.open[:depth+1]
	return err
}

func (f folder) close() {
	if f.root != nil {
		f.root.Close()
	}
}

func (s *stage) enter(parent *level, name string) (*level, error) {
	if !parent.isNew {
		if found, err := s.openFolder(parent.folder, name); !errors.Is(err, fs.ErrNotExist) {
			return &level{folder: found, name: name}, err
		}
	}
	in, err := s.roomFor(parent, name)
	if err != nil {
		return nil, err
	}
	switch err := in.root.Mkdir(name, 0o700); {
	case errors.Is(err, fs.ErrExist):
	case err != nil:
		return nil, err
	default:
		if err := s.grant(in, name); err != nil {
			return nil, err
		}
	}
	made, err := s.openFolder(in, name)
	return &level{folder: made, name: name, isNew: true}, err
}

// grant gives a new folder its owner, and the mode that it keeps if the stream has no entry for it.
func (s *stage) grant(in folder, name string) error {
	if owner := s.target.Owner; owner != nil {
		if err := in.root.Lchown(name, owner.UID, owner.GID); err != nil {
			return err
		}
	}
	return in.root.Chmod(name, 0o755)
}

// openFolder refuses a link, wherever that leads.
func (s *stage) openFolder(in folder, name string) (folder, error) {
	info, err := in.root.Lstat(name)
	if err != nil {
		return folder{}, err
	} else if !info.IsDir() {
		return folder{}, fmt.Errorf("a folder cannot replace the file or link %s", s.resolved(in, name))
	}
	root, err := OpenFolderIn(in.root, name)
	return folder{root, filepath.Join(in.path, name)}, err
}

// roomFor returns the folder in which a new entry of a level is made.
func (s *stage) roomFor(l *level, name string) (_ folder, err error) {
	if l.isNew {
		return l.folder, nil
	}
	if err := s.target.Admit(s.resolved(l.folder, name)); err != nil || l.waiting.root != nil {
		return l.waiting, err
	}
	if !s.hosts[l.path] {
		if s.hostBytes += len(l.path) + 64; s.hostBytes > maxHosts {
			return folder{}, errors.New("the copy changes too many existing folders; copy it in parts")
		}
		if err := l.root.Mkdir(s.hidden, 0o700); err != nil {
			return folder{}, fmt.Errorf("cannot write in %w", about(s.resolved(l.folder, "."), err))
		}
		s.hosts[l.path] = true
	}
	l.waiting, err = s.openFolder(l.folder, s.hidden)
	return l.waiting, err
}

// closeAll leaves only the target's folder open.
func (s *stage) closeAll() error {
	s.target.Await()
	s.open[0].waiting.close()
	return s.closeBelow(0)
}

// commit gives every entry its final name.
func (s *stage) commit() error {
	if err := s.closeAll(); err != nil {
		return err
	}
	for path := range s.hosts {
		if err := s.commitIn(path); err != nil {
			return fmt.Errorf("only a part of the copy may be in place: %w", err)
		}
		delete(s.hosts, path)
	}
	return nil
}

func (s *stage) commitIn(path string) error {
	root, err := OpenFolderIn(s.target.place.folder, path)
	if err != nil {
		return err
	}
	defer root.Close()
	for {
		// A listing may pass over entries once others have been taken away, so each starts anew.
		names, err := someNames(root, s.hidden)
		if errors.Is(err, io.EOF) {
			return root.Remove(s.hidden)
		} else if err != nil {
			return err
		}
		for _, name := range names {
			s.target.Await()
			if err := root.Rename(filepath.Join(s.hidden, name), name); err != nil {
				return about(s.resolved(folder{root, path}, name), err)
			}
		}
	}
}

func someNames(root *os.Root, folder string) ([]string, error) {
	list, err := root.Open(folder + "/.")
	if err != nil {
		return nil, err
	}
	defer list.Close()
	return list.Readdirnames(namesAtOnce)
}

// discard removes whatever has not been committed. The copy's own error says more than a failure here would.
func (s *stage) discard() {
	_ = s.closeAll()
	for path := range s.hosts {
		s.target.Await()
		_ = s.target.place.folder.RemoveAll(filepath.Join(path, s.hidden))
	}
}
