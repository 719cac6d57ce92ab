package files

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

const defaultSecretMode = 0o444

func isSecret(m *tugv1.Mount) bool { return m.Type == tugv1.MountType_MOUNT_TYPE_SECRET }

// PlaceSecret writes the source of a container's SECRET mount, unless it is
// there. It precedes Apply, and the file goes when the container is forgotten.
func (s *Store) PlaceSecret(project, container string, m *tugv1.Mount, value []byte, user User) error {
	defer s.lock(project)()
	path := s.mountPath(project, container, m)
	if exists(path) {
		return nil
	}
	access, err := accessTo(m, user)
	if err != nil {
		return err
	}
	access.writes = false
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	file, err := renameio.NewPendingFile(path, renameio.WithTempDir(filepath.Dir(path)))
	if err != nil {
		return err
	}
	defer file.Cleanup() //nolint:errcheck // What stays goes with the container's folder.
	mode := fs.FileMode(cmp.Or(m.SecretMode, defaultSecretMode)).Perm()
	_, err = file.Write(value)
	if err := errors.Join(err, file.Chmod(mode), access.grant(file.File, mode)); err != nil {
		return err
	}
	return file.CloseAtomicallyReplace()
}
