// Package files keeps projects' files on a node: a copy of what is shipped for
// each container, and the persistent directories that containers write to.
//
//	PROJECT/containers/CONTAINER/ID          a mount's copy or a secret, which never changes
//	PROJECT/containers/CONTAINER/ID.applied  a persistent mount, whose path it holds, has been made ready
//	PROJECT/lasting/                         the mirror of the user's paths
//	PROJECT/lasting/replaced/TIME/           what a release has set aside
//	PROJECT/shipped, PROJECT/shipping        what was put in the mirror, and what is about to be
//	PROJECT/preview                          the ID of the preview that made the mirror
//	.copies/                                 spare copies of persistent directories: see the package copies
package files

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/blob"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/internal/tree"
)

// Store is the files of every project on a node. It is safe for concurrent use,
// and its methods pass over mounts of types that are not theirs.
type Store struct {
	dir   string
	cache *blob.Cache
	fetch func(ctx context.Context, project string, digests []string) error
	// locks has a *sync.Mutex for each project. None is held during a fetch.
	locks sync.Map
}

// Open returns the store in dir, which is an absolute path. fetch puts blobs
// in the cache, and is called only for those that the cache lacks.
func Open(dir string, cache *blob.Cache, fetch func(ctx context.Context, project string, digests []string) error) *Store {
	return &Store{dir: dir, cache: cache, fetch: fetch}
}

func (s *Store) lock(project string) (unlock func()) {
	value, _ := s.locks.LoadOrStore(project, new(sync.Mutex))
	mu := value.(*sync.Mutex)
	mu.Lock()
	return mu.Unlock
}

// element makes any text one name in a folder.
func element(text string) string {
	name := url.PathEscape(text)
	if name == "" || name[0] == '.' {
		return "%" + name
	}
	return name
}

func (s *Store) projectDir(project string) string { return filepath.Join(s.dir, element(project)) }

func (s *Store) containersDir(project string) string {
	return filepath.Join(s.projectDir(project), "containers")
}

// mountPath is where a container has its copy of a mount.
func (s *Store) mountPath(project, container string, m *tugv1.Mount) string {
	id := sha256.Sum256(fmt.Appendf(nil, "%s\x00%s\x00%s", m.Source, m.Target, m.Tree))
	return filepath.Join(s.containersDir(project), element(container), fmt.Sprintf("%x", id[:8]))
}

func (s *Store) markerPath(project, container string, m *tugv1.Mount) string {
	return s.mountPath(project, container, m) + ".applied"
}

// Source is the path on the node to bind for a SHIPPED, DATA or SECRET mount. container
// is any name that is unique to the container. Source does not touch the disk.
func (s *Store) Source(project, container string, m *tugv1.Mount) string {
	if model.InPersistentDir(m) {
		return filepath.Join(s.projectDir(project), mirrorName, inMirror(m.Source))
	}
	return s.mountPath(project, container, m)
}

func isShipped(m *tugv1.Mount) bool { return m.Type == tugv1.MountType_MOUNT_TYPE_SHIPPED }
func isCopied(m *tugv1.Mount) bool  { return isShipped(m) && !m.Lasting }

// persistentMounts returns the mounts of persistent directories, the outer before the inner.
func persistentMounts(mounts []*tugv1.Mount) []*tugv1.Mount {
	persistent := slices.DeleteFunc(slices.Clone(mounts), func(m *tugv1.Mount) bool { return !model.InPersistentDir(m) })
	slices.SortStableFunc(persistent, func(a, b *tugv1.Mount) int { return strings.Compare(inMirror(a.Source), inMirror(b.Source)) })
	return persistent
}

// Prepare fetches the mounts' blobs and checks the persistent directories, changing
// none. It fails if one that must exist is gone, or if a file has changed both
// on the node and in the release.
func (s *Store) Prepare(ctx context.Context, project string, mounts []*tugv1.Mount, paths []*tugv1.PathPlan) error {
	trees, err := s.load(ctx, project, mounts)
	if err != nil {
		return err
	}
	persistent := persistentMounts(mounts)
	if len(persistent) == 0 && len(paths) == 0 {
		return nil
	}
	defer s.lock(project)()
	mirror, err := s.openMirror(project, paths)
	if err != nil {
		return err
	}
	defer mirror.close()
	_, err = mirror.check(ctx, persistent, trees, paths)
	return err
}

// Apply makes the sources of a container's mounts ready, and is called before
// each start. After Prepare it fetches nothing. mounts should be all that the
// container has, and paths all that the project has on the node.
//
// A persistent directory is synced once for each container, until that container is
// forgotten, so the restart of an old one does not undo a newer release.
func (s *Store) Apply(
	ctx context.Context, project, container string, mounts []*tugv1.Mount, paths []*tugv1.PathPlan, owner User,
) error {
	todo := s.unapplied(project, container, mounts)
	if len(todo) == 0 {
		return nil
	}
	trees, err := s.load(ctx, project, todo)
	if err != nil {
		return err
	}
	defer s.lock(project)()
	if err := os.MkdirAll(filepath.Join(s.containersDir(project), element(container)), 0o700); err != nil {
		return err
	}
	if persistent := persistentMounts(todo); len(persistent) > 0 {
		if err := s.applyPersistent(ctx, project, container, persistent, trees, paths, owner); err != nil {
			return err
		}
	}
	// A copy needs to see what is mounted inside it, so the inner come first.
	slices.SortFunc(todo, func(a, b *tugv1.Mount) int { return strings.Compare(b.Target, a.Target) })
	for _, m := range todo {
		if isCopied(m) {
			if err := s.makeCopy(ctx, project, container, m, trees[m.Tree], mounts, owner); err != nil {
				return fmt.Errorf("unpacking %s: %w", display(m.Source), err)
			}
		}
	}
	return nil
}

func (s *Store) unapplied(project, container string, mounts []*tugv1.Mount) (todo []*tugv1.Mount) {
	defer s.lock(project)()
	for _, m := range mounts {
		switch {
		case isCopied(m) && !exists(s.mountPath(project, container, m)),
			model.InPersistentDir(m) && !(exists(s.markerPath(project, container, m)) && isSettled(s.projectDir(project), m.Source)):
			todo = append(todo, m)
		}
	}
	return todo
}

func (s *Store) applyPersistent(
	ctx context.Context, project, container string, persistent []*tugv1.Mount,
	trees map[string]tree.Tree, paths []*tugv1.PathPlan, owner User,
) error {
	mirror, err := s.openMirror(project, paths)
	if err != nil {
		return err
	}
	defer mirror.close()
	// Making a path makes the folders above it, which must not stand in for lost ones.
	needed := slices.DeleteFunc(slices.Clone(paths), func(p *tugv1.PathPlan) bool {
		return !slices.ContainsFunc(persistent, func(m *tugv1.Mount) bool { return model.Within(m.Source, p.Name) })
	})
	if _, err := mirror.check(ctx, persistent, trees, needed); err != nil {
		return err
	}
	for _, m := range persistent {
		if err := mirror.apply(ctx, m, trees[m.Tree], owner); err != nil {
			return err
		}
		if err := os.WriteFile(s.markerPath(project, container, m), []byte(m.Source), 0o600); err != nil {
			return err
		}
	}
	return nil
}
