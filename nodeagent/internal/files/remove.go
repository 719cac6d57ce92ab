package files

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// Forget removes the copies of all but these containers. It never touches a persistent directory.
func (s *Store) Forget(project string, keepContainers []string) error {
	defer s.lock(project)()
	entries, err := os.ReadDir(s.containersDir(project))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	keep := map[string]bool{}
	for _, container := range keepContainers {
		keep[element(container)] = true
	}
	for _, entry := range entries {
		if !keep[entry.Name()] {
			err = cmp.Or(err, discard(filepath.Join(s.containersDir(project), entry.Name())))
		}
	}
	s.removeEmptyFolders(project)
	return err
}

// Discard removes one container's copies.
func (s *Store) Discard(project, container string) error {
	defer s.lock(project)()
	defer s.removeEmptyFolders(project)
	return discard(filepath.Join(s.containersDir(project), element(container)))
}

// discard removes a folder. It is renamed first, so that a crash leaves no half of a copy in its place.
func discard(dir string) error {
	trash := filepath.Join(filepath.Dir(dir), ".trash")
	if err := os.RemoveAll(trash); err != nil {
		return err
	}
	if err := os.Rename(dir, trash); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return os.RemoveAll(trash)
}

// DeletePaths deletes all the project's persistent directories. No container may be using them.
// A preview keeps those that it has not claimed, and that is no error.
func (s *Store) DeletePaths(project, preview string) error {
	defer s.lock(project)()
	if preview != "" {
		if own, err := s.claimedBy(project, preview); !own {
			return err
		}
	}
	for _, name := range []string{mirrorName, recordName, journalName, claimName} {
		if err := os.RemoveAll(filepath.Join(s.projectDir(project), name)); err != nil {
			return fmt.Errorf("deleting the project's persistent paths: %w", err)
		}
	}
	s.removeEmptyFolders(project)
	return nil
}

// removeEmptyFolders removes a project's own folders if they are empty.
func (s *Store) removeEmptyFolders(project string) {
	os.Remove(s.containersDir(project))
	os.Remove(s.projectDir(project))
}
