package secrets

import (
	"strings"

	"github.com/tugctl/tug/controller/internal/errdefs"
	"github.com/tugctl/tug/controller/internal/state"
	"github.com/tugctl/tug/controller/internal/store"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// Store is every project's stored secrets. It is not safe for concurrent use.
type Store struct {
	byProject map[string]map[string]store.Secret
	holds     Holds
}

// Holds knows which projects are held after a restore.
type Holds interface {
	// HeldBy returns the restore that holds a project, or nil.
	HeldBy(project string) *tugv1.RestoreRecord
}

// NewStore returns a store of the given secrets, which are by project and name.
func NewStore(stored map[string]map[string]store.Secret, holds Holds) *Store {
	return &Store{byProject: stored, holds: holds}
}

// Of returns a project's secrets. p is nil for a project that has not been deployed.
func (s *Store) Of(project string, p *state.Project) Set {
	set := Set{Stored: s.byProject[project], RestoredFrom: s.holds.HeldBy(project)}
	if p != nil {
		set.Definitions, set.Releases = p.Definitions, p.Releases
	}
	return set
}

// Put replaces a project's secrets.
func (s *Store) Put(project string, set Set) { s.byProject[project] = set.Stored }

// Remove forgets a secret, unless the project, which may be nil, uses it.
func (s *Store) Remove(project string, p *state.Project, name string) error {
	set := s.Of(project, p)
	if _, ok := set.Stored[name]; !ok {
		return errdefs.NotFound.Errorf("%s has no secret %q; `tugctl secret ls` lists them", project, name)
	}
	if users := set.Describe(p, name)[0].Services; len(users) > 0 {
		return errdefs.Refused.Errorf("secret %s is in use by %s; deploy a file without it first",
			name, strings.Join(users, ", "))
	}
	delete(s.byProject[project], name)
	return nil
}

// RemoveAll forgets a project's secrets, and returns their names.
func (s *Store) RemoveAll(project string) []string {
	names := s.Of(project, nil).Names()
	delete(s.byProject, project)
	return names
}
