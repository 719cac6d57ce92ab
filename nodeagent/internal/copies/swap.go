package copies

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/wait"
	"github.com/tugctl/tug/nodeagent/internal/engine"
)

const (
	swapPending = tugv1.SwapState_SWAP_STATE_UNSPECIFIED
	swapDone    = tugv1.SwapState_SWAP_STATE_DONE
	swapUndone  = tugv1.SwapState_SWAP_STATE_UNDONE
	swapInUse   = tugv1.SwapState_SWAP_STATE_IN_USE
)

// swapID identifies a swap on the node.
type swapID struct {
	key    key
	serial uint64
}

func idOf(project string, swap *tugv1.Swap) swapID {
	return swapID{keyOf(project, swap.GetPlace()), swap.GetSerial()}
}

// stateOf says how far a swap has come at the record's place. The record may be nil.
func (r *record) stateOf(swap *tugv1.Swap) tugv1.SwapState {
	if r == nil {
		return swapPending
	}
	switch done := r.swap(swap.GetSerial()); {
	case done != nil && done.Undone:
		return swapUndone
	case done != nil && done.InUse:
		return swapInUse
	case swap.GetUndo():
		return swapPending
	case done != nil:
		return swapDone
	}
	superseded := slices.ContainsFunc(r.Swaps, func(done swapRecord) bool { return !done.Undone && done.Serial > swap.GetSerial() })
	if superseded && !r.Spares[swap.GetTake()].staged() {
		return swapDone
	}
	return swapPending
}

// SwapStatuses answers the swaps of the plan that a project follows. It does no I/O.
func (s *Store) SwapStatuses(project string) (statuses []*tugv1.SwapStatus) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, swap := range s.intents[project].swaps() {
		id := idOf(project, swap)
		r := s.records[id.key]
		status := &tugv1.SwapStatus{Serial: swap.GetSerial(), State: r.stateOf(swap)}
		if status.State == swapPending {
			if err := s.problems[project][id]; err != nil {
				status.Problem = err.Error()
			}
		} else if done := r.swap(id.serial); done != nil && done.Left == kept && r.Spares[done.KeepAs].State == kept {
			status.Kept, status.KeptSize = true, r.Spares[done.KeepAs].Size
		}
		statuses = append(statuses, status)
	}
	return statuses
}

// Swap does, or undoes, as many of a project's swaps as it can now. It reports whether any is still pending.
func (s *Store) Swap(ctx context.Context, project string) (pending bool) {
	s.changing.Lock()
	defer s.changing.Unlock()
	return s.advance(ctx, project)
}

// advance is Swap for a caller that holds s.changing.
func (s *Store) advance(ctx context.Context, project string) (pending bool) {
	in, problems := s.intent(project), map[swapID]error{}
	isPending := func(swap *tugv1.Swap) bool { return s.record(idOf(project, swap).key).stateOf(swap) == swapPending }
	undos := slices.DeleteFunc(slices.Clone(in.swaps()), func(swap *tugv1.Swap) bool { return !swap.GetUndo() })
	var undoErr error
	if slices.ContainsFunc(undos, isPending) {
		if undoErr = in.checkBinding(); undoErr == nil {
			undoErr = s.undoAll(ctx, in.plan, undos)
		}
	}
	for _, swap := range in.swaps() {
		if !isPending(swap) {
			continue
		}
		id, err := idOf(project, swap), in.checkBinding()
		if swap.GetUndo() {
			err = cmp.Or(err, undoErr)
		}
		for earlier, problem := range problems {
			if earlier.key.overlaps(id.key) {
				err = cmp.Or(err, problem)
			}
		}
		if err == nil {
			err = s.do(ctx, in.plan, swap)
		}
		if err != nil {
			problems[id] = err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.problems[project] = problems; len(problems) == 0 {
		delete(s.problems, project)
	}
	wait.Notify(s.changed)
	return len(problems) > 0
}

func (s *Store) do(ctx context.Context, plan *tugv1.NodePlan, swap *tugv1.Swap) error {
	project := plan.GetProject()
	k := keyOf(project, swap.GetPlace())
	r, err := s.settled(k)
	if err != nil || r.swap(swap.GetSerial()) != nil {
		return err
	}
	at, err := s.findSwappable(ctx, k)
	// What cannot be moved aside is retired where it lies.
	inPlace := swap.GetTake() == "" && errors.Is(err, ErrNotSwappable)
	if err != nil && !inPlace {
		return err
	}
	done := recordOf(project, swap)
	done.Before = r.Standing
	x := &exchange{Live: at.live}
	if done.Take != "" {
		if done.Taken, err = r.takable(project, done.Take); err != nil {
			return err
		}
		x.In = &done.Taken
	}
	if err := s.checkUnused(ctx, project, at); err != nil {
		return err
	}
	if x.In != nil {
		if err := s.provideVolume(ctx, plan, r, at, swap.GetLabels()); err != nil {
			return err
		}
	}
	if info, err := lookAt(at.live); err != nil {
		return err
	} else if info != nil && !inPlace {
		if done.Left = kept; isEmpty(at.live) {
			done.Left = vacant
		}
		if _, taken := r.Spares[done.KeepAs]; taken {
			return fmt.Errorf("%v already has a copy %s", k, done.KeepAs)
		}
		out, err := at.newSpare(project, done.KeepAs, done.Left)
		if err != nil {
			return err
		}
		x.Out = &out
	}
	done.WasShell = r.Shell
	x.After = r.afterExchange(done.Take, done.KeepAs, x.Out)
	x.After.Swaps = append(x.After.Swaps, done)
	x.After.Shell = k.Kind == volumeKind && x.In == nil && !inPlace
	x.After.Standing = standing{Serial: max(done.Serial, s.standingOf(k).Serial)}
	if x.In == nil {
		x.After.Standing.Retired, x.After.Standing.MovedTo, x.After.Standing.InPlace = true, swap.GetMovedTo(), inPlace
	}
	if err := s.carryOut(r, x); err != nil {
		return fmt.Errorf("cannot replace %v: %w", k, err)
	}
	s.log.Info("swapped a copy of data", "project", project, "place", k.Name, "took", done.Take, "kept", done.Left == kept)
	return nil
}

// takable returns a spare copy that may be put in use.
func (r *record) takable(project, id string) (spare, error) {
	c := r.Spares[id]
	switch {
	case c.Project != project || c.State == doomed || c.State == vacant:
		return c, fmt.Errorf("the node has no copy %s of %v", id, r.Key)
	case c.State == filling:
		return c, fmt.Errorf("the new copy of %v is not complete", r.Key)
	}
	return c, nil
}

// afterExchange returns a copy of the record in which one spare copy has left, and another may have come.
func (r *record) afterExchange(inID, outID string, out *spare) *record {
	after := r.clone()
	delete(after.Spares, inID)
	if out != nil {
		after.Spares[outID] = *out
	}
	return after
}

// checkUnused says which container keeps a place from being swapped.
func (s *Store) checkUnused(ctx context.Context, project string, at site) error {
	if s.hasPass(at.key) {
		return fmt.Errorf("a container is being started with %v", at.key)
	}
	users, err := s.usersOf(ctx, project, []site{at})
	if i := slices.IndexFunc(users, User.holdsPlace); i >= 0 {
		return &inUseError{place: at.key, user: users[i]}
	}
	return err
}

// inUseError means that a running container mounts a place.
type inUseError struct {
	place key
	user  User
}

func (e *inUseError) Error() string {
	if e.user.Around {
		return fmt.Sprintf("%v cannot be replaced while %v can write to a folder around it; "+
			"stop that container, or make its mount read-only", e.place, e.user)
	}
	return fmt.Sprintf("%v cannot be replaced while %v mounts it; stop that container", e.place, e.user)
}

// provideVolume makes sure that Docker has the volume into which a copy is about to be swapped.
func (s *Store) provideVolume(ctx context.Context, plan *tugv1.NodePlan, r *record, at site, labels map[string]string) error {
	if at.key.Kind != volumeKind {
		return nil
	}
	v := plannedVolume(plan, at.key.Name).GetVolume()
	if !at.needsVolume && v.GetExternal() {
		return nil
	}
	if at.needsVolume {
		if cmp.Or(v.GetDriver(), "local") != "local" || len(v.GetDriverOpts()) > 0 {
			return notSwappable(at.key, "it has a driver or a driver's options")
		}
		// Until the copy is in it, the new volume must not pass for the data.
		r.Shell = true
		if err := s.save(r); err != nil {
			return err
		}
	}
	defer s.checkpoint()
	// This also refuses another project's volume.
	return s.volumes.Create(ctx, plan, at.key.Name, labels)
}

func plannedVolume(plan *tugv1.NodePlan, name string) *tugv1.VolumePlan {
	for _, v := range plan.GetVolumes() {
		if v.GetVolume().GetName() == name {
			return v
		}
	}
	return nil
}

// dropShell removes the Docker volume that a swap has left without data. Docker refuses while a stopped container refers
// to the volume, and the record then stays as it is. The caller holds s.changing.
func (s *Store) dropShell(ctx context.Context, r *record) (site, error) {
	at, err := s.find(ctx, r.Key)
	if err != nil {
		return at, err
	}
	info, err := lookAt(at.live)
	if err != nil {
		return at, err
	}
	// Otherwise it is gone, or someone has put data there.
	if !at.needsVolume && at.storage == engine.Plain && (info == nil || isEmpty(at.live)) {
		if err := s.volumes.RemoveShell(ctx, r.Key.Name); errors.Is(err, engine.ErrUnavailable) {
			return at, err
		} else if err != nil {
			s.log.Debug("cannot remove an emptied volume yet", "volume", r.Key.Name, "error", err)
			return at, nil
		}
	}
	r.Shell = false
	return at, s.save(r)
}
