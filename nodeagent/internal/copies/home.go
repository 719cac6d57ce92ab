package copies

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/tugctl/tug/nodeagent/internal/datadir"
)

// A home is a folder for spare copies and scratch directories. It exists only while it has any.
const (
	// homeName is that of a home in Docker's folder, and beside a host path.
	homeName = ".tug-copies"
	// guardedHomeName is that of a home among Docker's volumes. Once it has restarted, Docker takes any folder there for a
	// volume, even under a name that no volume can be given.
	guardedHomeName = ".tug-volume-copies"
	// guardName is where Docker expects that volume's data. It is a link to itself: Docker follows it before it mounts,
	// removes or prunes the volume, and gives up.
	guardName = "_data"
)

// homeOfVolumes returns the home for the volumes in Docker's folder of volumes, whose path is resolved.
func homeOfVolumes(folder string) (string, error) {
	mounts, err := readMounts()
	if slices.Contains(mounts, folder) {
		return filepath.Join(folder, guardedHomeName), nil
	}
	return filepath.Join(filepath.Dir(folder), homeName), err
}

// makeInHome makes a folder in a home. The caller holds s.changing.
func makeInHome(dir string) error {
	home := filepath.Dir(dir)
	if err := makeFolders(filepath.Dir(home), 0o755); err != nil {
		return err
	}
	if err := makeFolders(home, 0o700); err != nil {
		return err
	}
	// Beside a host path, others may be able to put something there first.
	if info, err := os.Lstat(home); err != nil {
		return err
	} else if !info.IsDir() || int(statOf(info).Uid) != os.Geteuid() {
		return fmt.Errorf("%q is not a folder that belongs to the agent; move it away", home)
	}
	if filepath.Base(home) == guardedHomeName {
		if err := os.Symlink(guardName, filepath.Join(home, guardName)); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
		if err := datadir.SyncFolder(home); err != nil {
			return err
		}
	}
	return makeFolders(dir, 0o700)
}

// removeFromHome deletes a folder in a home, and the home if that leaves it empty.
func (s *Store) removeFromHome(dir string) error {
	if err := removeTree(dir); err != nil {
		return err
	}
	s.changing.Lock()
	defer s.changing.Unlock()
	removeUnusedHome(filepath.Dir(dir))
	return nil
}

// removeUnusedHome removes a home that has at most its guard. One that stays does no harm. The caller holds s.changing.
func removeUnusedHome(home string) {
	if entries, err := os.ReadDir(home); err == nil && len(entries) == 1 && entries[0].Name() == guardName {
		os.Remove(filepath.Join(home, guardName))
	}
	os.Remove(home)
}
