package files

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/google/renameio/v2"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

const claimName = "preview"

// Claim marks a project's persistent directories as a preview's, before it uses one for these mounts.
// It refuses if an earlier project of the name has left files there. preview is the plan's preview_id.
func (s *Store) Claim(project, preview string, mounts []*tugv1.Mount) error {
	if preview == "" || !slices.ContainsFunc(mounts, model.InPersistentDir) {
		return nil
	}
	defer s.lock(project)()
	if own, err := s.claimedBy(project, preview); own || err != nil {
		return err
	}
	dir := filepath.Join(s.projectDir(project), mirrorName)
	err := filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			return fmt.Errorf("an earlier project named %s has left persistent directories in %s, and a preview deletes all that it has; "+
				"choose another name with -p, or move that folder away", project, dir)
		}
		return err
	})
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := os.MkdirAll(s.projectDir(project), 0o700); err != nil {
		return err
	}
	return renameio.WriteFile(filepath.Join(s.projectDir(project), claimName), []byte(preview), 0o600, renameio.WithTempDir(s.projectDir(project)))
}

func (s *Store) claimedBy(project, preview string) (bool, error) {
	id, err := os.ReadFile(filepath.Join(s.projectDir(project), claimName))
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return string(id) == preview, err
}
