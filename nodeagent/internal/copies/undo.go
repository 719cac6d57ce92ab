package copies

import (
	"context"
	"errors"
	"fmt"
	"slices"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// undoAll undoes all the swaps, or else makes all of them final. The caller holds s.changing.
func (s *Store) undoAll(ctx context.Context, plan *tugv1.NodePlan, swaps []*tugv1.Swap) error {
	final := false
	for _, swap := range swaps {
		irreversible, err := s.isIrreversible(ctx, plan.GetProject(), swap, swaps)
		if err != nil {
			return err
		}
		final = final || irreversible
	}
	if final {
		for _, swap := range swaps {
			if err := s.makeFinal(ctx, plan, swap); err != nil {
				return err
			}
		}
		return nil
	}
	for _, swap := range slices.Backward(swaps) {
		if err := s.undo(ctx, plan, swap); err != nil {
			return err
		}
	}
	return nil
}

// isIrreversible reports whether undoing a swap, together with all the others, could lose a write.
func (s *Store) isIrreversible(ctx context.Context, project string, swap *tugv1.Swap, all []*tugv1.Swap) (bool, error) {
	k := keyOf(project, swap.GetPlace())
	if s.hasPass(k) {
		// Docker may yet refuse that start.
		return false, fmt.Errorf("a container is being started with %v", k)
	}
	r, err := s.settled(k)
	if err != nil {
		return false, err
	}
	done := r.swap(swap.GetSerial())
	if done == nil || done.Undone {
		return false, nil
	}
	if done.InUse || done.Starts > 0 || done.Left == kept && r.Spares[done.KeepAs].State != kept {
		return true, nil
	}
	for _, later := range slices.Backward(r.Swaps) {
		if later.Serial == done.Serial {
			break
		}
		undoneToo := slices.ContainsFunc(all, func(other *tugv1.Swap) bool { return idOf(project, other) == swapID{k, later.Serial} })
		if !later.Undone && !undoneToo {
			return true, nil
		}
	}
	at, err := s.find(ctx, k)
	if err != nil {
		return false, err
	}
	// Someone else has started a container on the new copy.
	err = s.checkUnused(ctx, project, at)
	if _, inUse := errors.AsType[*inUseError](err); inUse {
		return true, nil
	}
	return false, err
}

// makeFinal does a swap if need be, and records that it will never be undone.
func (s *Store) makeFinal(ctx context.Context, plan *tugv1.NodePlan, swap *tugv1.Swap) error {
	if err := s.do(ctx, plan, swap); err != nil {
		return err
	}
	r := s.record(keyOf(plan.GetProject(), swap.GetPlace()))
	r.swap(swap.GetSerial()).InUse = true
	return s.save(r)
}

func (s *Store) undo(ctx context.Context, plan *tugv1.NodePlan, swap *tugv1.Swap) error {
	k := keyOf(plan.GetProject(), swap.GetPlace())
	r := s.record(k)
	done := r.swap(swap.GetSerial())
	if done == nil {
		never := recordOf(plan.GetProject(), swap)
		never.Undone = true
		r.Swaps = append(r.Swaps, never)
		return s.save(r)
	} else if done.Undone {
		return nil
	}
	at, err := s.find(ctx, k)
	if err != nil {
		return err
	}
	x, inID := &exchange{Live: at.live}, ""
	if old := r.Spares[done.KeepAs]; done.Left != "" && old.State == done.Left {
		x.In, inID = &old, done.KeepAs
		if err := s.provideVolume(ctx, plan, r, at, swap.GetLabels()); err != nil {
			return err
		}
	}
	if info, err := lookAt(at.live); err != nil {
		return err
	} else if info != nil && done.Take != "" {
		x.Out = new(done.Taken)
	} else if info != nil && x.In != nil {
		// A retired place holds at most the empty folder of a new volume.
		if err := removeEmpty(at.live); err != nil {
			return err
		}
	}
	x.After = r.afterExchange(inID, done.Take, x.Out)
	x.After.swap(done.Serial).Undone = true
	x.After.Standing, x.After.Shell = done.Before, done.WasShell || k.Kind == volumeKind && x.In == nil
	if err := s.carryOut(r, x); err != nil {
		return fmt.Errorf("cannot put %v back as it was: %w", k, err)
	}
	s.log.Info("undid a swap of data", "project", plan.GetProject(), "place", k.Name)
	return nil
}
