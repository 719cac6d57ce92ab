package copies

import (
	"context"
	"errors"
	"fmt"
	"slices"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/wait"
)

// Needs returns the spare copies that a project still names. known is false if that cannot be told for now.
type Needs func(project string) (named []*tugv1.Spare, known bool)

// Tidy removes what nothing needs: staged copies, scratch directories and emptied Docker volumes. It deletes no kept copy.
func (s *Store) Tidy(ctx context.Context, needs Needs) error {
	errs := []error{s.removeStaleScratches()}
	for _, r := range s.allRecords() {
		if r.Shell {
			errs = append(errs, s.tidyShell(ctx, r.Key))
		}
		for id, c := range r.Spares {
			unneeded := func(c spare) bool {
				if c.State == doomed {
					return true
				}
				named, known := needs(c.Project)
				disposable := c.staged() || c.State == vacant && isEmpty(c.data())
				return known && disposable && !slices.ContainsFunc(named, func(name *tugv1.Spare) bool {
					return name.GetId() == id && keyOf(c.Project, name.GetPlace()) == r.Key
				})
			}
			if unneeded(c) && ctx.Err() == nil {
				errs = append(errs, s.remove(r.Key, id, unneeded))
			}
		}
	}
	return errors.Join(errs...)
}

func (s *Store) tidyShell(ctx context.Context, k key) error {
	s.changing.Lock()
	defer s.changing.Unlock()
	r, err := s.settled(k)
	if err == nil && r.Shell {
		_, err = s.dropShell(ctx, r)
	}
	return err
}

// Delete deletes a kept copy, unless one of the project's swaps needs it.
func (s *Store) Delete(project string, name *tugv1.Spare) error {
	k, id := keyOf(project, name.GetPlace()), name.GetId()
	if err := s.checkRecord(k); err != nil {
		return err
	}
	free := func(c spare) bool { return c.Project == project && !s.awaitsSwap(project, k, id) }
	if !free(s.record(k).Spares[id]) {
		return nil
	}
	return s.remove(k, id, free)
}

// IsGone reports whether a project has no such spare copy, and is not about to get one. It does no I/O.
func (s *Store) IsGone(project string, name *tugv1.Spare) bool {
	k := keyOf(project, name.GetPlace())
	if s.checkRecord(k) != nil {
		return false
	}
	// In this order, a swap that ends meanwhile is seen by one look or the other.
	return !s.awaitsSwap(project, k, name.GetId()) && s.record(k).Spares[name.GetId()].Project != project
}

// awaitsSwap reports whether a pending swap takes or makes a spare copy.
func (s *Store) awaitsSwap(project string, k key, id string) bool {
	return slices.ContainsFunc(s.intent(project).swaps(), func(swap *tugv1.Swap) bool {
		names := keyOf(project, swap.GetPlace()) == k && (swap.GetTake() == id || swap.GetKeepAs() == id)
		return names && s.record(k).stateOf(swap) == swapPending
	})
}

// Measure finds the sizes of the kept copies that have none yet.
func (s *Store) Measure(ctx context.Context) (err error) {
	for _, r := range s.allRecords() {
		for id, c := range r.Spares {
			if c.State == kept && c.Size == nil {
				err = errors.Join(err, s.measure(ctx, r.Key, id, c))
			}
		}
	}
	return err
}

func (s *Store) measure(ctx context.Context, k key, id string, c spare) error {
	size, err := diskUsage(ctx, c.data())
	if s.record(k).Spares[id] != c {
		return nil // It has been swapped in again, or deleted.
	} else if err != nil {
		return fmt.Errorf("cannot measure the copy %s of %v: %w", id, k, err)
	}
	defer wait.Notify(s.changed)
	return s.update(k, func(r *record) error {
		if r.Spares[id] == c {
			c.Size = &size
			r.Spares[id] = c
		}
		return nil
	})
}
