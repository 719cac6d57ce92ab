package files

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"strings"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// SparesFolder is on the file system of the persistent directories, and is no project's folder.
func (s *Store) SparesFolder() string { return filepath.Join(s.dir, ".copies") }

// Directory returns where a persistent directory is on the node, or would be. It refuses one that lies behind a link.
func (s *Store) Directory(project, name string) (string, error) {
	if name != path.Clean(name) || path.IsAbs(name) {
		return "", fmt.Errorf("%q is not a clean relative path", name)
	}
	dir := filepath.Join(s.projectDir(project), mirrorName)
	root, err := os.OpenRoot(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return filepath.Join(dir, inMirror(name)), nil
	} else if err != nil {
		return "", err
	}
	defer root.Close()
	disk, data := newView(root), &tugv1.Mount{Type: tugv1.MountType_MOUNT_TYPE_DATA, Source: name}
	return filepath.Join(dir, inMirror(name)), errors.Join((&mirror{root: root}).checkSourcePath(disk, data), disk.err)
}

// Holds reports whether one persistent directory is another on the node, or has it inside.
func Holds(outer, name string) bool { return within(inMirror(name), inMirror(outer)) }

// Locked is a project's persistent directories while no release can check or change them.
type Locked struct {
	store   *Store
	project string
	// Unlock ends that.
	Unlock func()
}

// Lock waits for any sync of the project to end, and holds up the next.
func (s *Store) Lock(project string) Locked {
	return Locked{store: s, project: project, Unlock: s.lock(project)}
}

// Export returns what releases have shipped into a persistent directory, for Import. It is empty if that is nothing.
func (l Locked) Export(name string) ([]byte, error) {
	mirror, err := l.store.openMirror(l.project, nil)
	if err != nil {
		return nil, err
	}
	defer mirror.close()
	at, part := inMirror(name), record{}
	for inner, e := range mirror.shipped {
		if within(inner, at) {
			part["."+strings.TrimPrefix(inner, at)] = e
		}
	}
	if len(part) == 0 {
		return nil, nil
	}
	return part.encode()
}

// Import replaces what is known to have been shipped into a persistent directory, whose content has been replaced.
// Each container that mounts the directory has it synced again before its next start.
func (l Locked) Import(name string, exported []byte) error {
	part, err := decodeExport(exported)
	if err != nil {
		return err
	}
	at := inMirror(name)
	// An interrupted sync's journal tells of the old content too.
	for _, file := range []string{journalName, recordName} {
		stored := filepath.Join(l.store.projectDir(l.project), file)
		before, err := readRecord(stored)
		if err != nil {
			return err
		}
		after := maps.Clone(before)
		maps.DeleteFunc(after, func(inner string, _ entry) bool { return within(inner, at) })
		if file == recordName {
			for inner, e := range part {
				after[path.Join(at, inner)] = e
			}
		}
		if !maps.Equal(before, after) {
			if err := after.save(stored); err != nil {
				return err
			}
		}
	}
	return l.unapply(name)
}

// unapply removes the markers of the mounts that overlap a path. A marker from Tug's first release names no path.
func (l Locked) unapply(name string) error {
	dir := l.store.containersDir(l.project)
	markers, err := fs.Glob(os.DirFS(dir), "*/*.applied")
	for _, marker := range markers {
		marker = filepath.Join(dir, marker)
		if source, _ := os.ReadFile(marker); len(source) == 0 || Holds(string(source), name) || Holds(name, string(source)) {
			err = errors.Join(err, os.Remove(marker))
		}
	}
	return err
}

// CheckExport says why Import would refuse some bytes, which may have come from another node or from a backup.
func CheckExport(exported []byte) error {
	_, err := decodeExport(exported)
	return err
}

func decodeExport(exported []byte) (record, error) {
	if len(exported) == 0 {
		return nil, nil
	}
	part, err := decodeRecord(exported)
	if err != nil {
		return nil, fmt.Errorf("the list of shipped files is damaged: %w", err)
	}
	for name := range part {
		if !filepath.IsLocal(name) {
			return nil, fmt.Errorf("the list of shipped files is damaged: %q lies outside its directory", name)
		}
	}
	return part, nil
}
