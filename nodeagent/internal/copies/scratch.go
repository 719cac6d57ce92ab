package copies

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/nodeagent/internal/datadir"
)

const scratchPrefix = "scratch-"

// Scratch is a directory for passing use. One that a killed agent has left is removed after the next start.
type Scratch struct {
	// Path is an empty directory that only the agent can enter.
	Path string

	store *Store
}

// Scratch makes a directory outside a place, and on its file system unless the place is a mount point or has a driver.
// The place need not exist. With a nil place, the directory is in the agent's folder.
func (s *Store) Scratch(ctx context.Context, project string, place *tugv1.DataPlace) (*Scratch, error) {
	home, err := s.scratchHome(ctx, project, place)
	if err != nil {
		return nil, err
	}
	name := scratchPrefix + strings.ToLower(rand.Text())
	scratch := &Scratch{Path: filepath.Join(home, name), store: s}
	s.mu.Lock()
	s.scratches[name] = true
	s.mu.Unlock()
	if err := scratch.make(); err != nil {
		return nil, errors.Join(fmt.Errorf("cannot make a scratch directory: %w", err), scratch.Remove())
	}
	return scratch, nil
}

func (s *Store) scratchHome(ctx context.Context, project string, place *tugv1.DataPlace) (string, error) {
	own := resolve(s.files.SparesFolder())
	if place.GetPlace() == nil {
		return own, nil
	}
	at, err := s.find(ctx, keyOf(project, place))
	if at.live != "" && inside(at.home, at.live) {
		return own, err
	}
	return at.home, err
}

// make first leaves a link among the records, by which the directory is found after a crash.
func (sc *Scratch) make() error {
	s := sc.store
	s.changing.Lock()
	defer s.changing.Unlock()
	if err := makeFolders(s.dir, 0o700); err != nil {
		return err
	}
	if err := os.Symlink(sc.Path, sc.link()); err != nil {
		return err
	}
	if err := datadir.SyncFolder(s.dir); err != nil {
		return err
	}
	return makeInHome(sc.Path)
}

func (sc *Scratch) link() string { return filepath.Join(sc.store.dir, filepath.Base(sc.Path)) }

// Remove deletes the directory and all that is in it. What it cannot delete is tried again later.
func (sc *Scratch) Remove() error {
	s := sc.store
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.scratches, filepath.Base(sc.Path))
	}()
	if err := s.removeFromHome(sc.Path); err != nil {
		return err
	}
	return os.RemoveAll(sc.link())
}

// removeStaleScratches removes the scratch directories that nothing uses.
func (s *Store) removeStaleScratches() (err error) {
	entries, _ := os.ReadDir(s.dir) // Without the folder there are none.
	for _, entry := range entries {
		s.mu.Lock()
		inUse := s.scratches[entry.Name()]
		s.mu.Unlock()
		if inUse || !strings.HasPrefix(entry.Name(), scratchPrefix) {
			continue
		}
		if path, _ := os.Readlink(filepath.Join(s.dir, entry.Name())); filepath.Base(path) == entry.Name() {
			err = errors.Join(err, (&Scratch{Path: path, store: s}).Remove())
		}
	}
	return err
}
