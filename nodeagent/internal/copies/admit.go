package copies

import (
	"context"
	"errors"
	"fmt"
	"slices"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/wait"
	"github.com/tugctl/tug/nodeagent/internal/engine"
)

// Pass lets one container be created or started. Until it ends, its places are neither swapped nor reported quiet.
type Pass struct {
	store  *Store
	claims []claim
}

// Admit comes before each creation and each start of a container of a plan, which may be a one-off container's. It does
// the swaps that the container waits for, or says why the container cannot have its data. The caller must end the Pass.
func (s *Store) Admit(ctx context.Context, plan *tugv1.NodePlan, c *tugv1.ContainerPlan) (*Pass, error) {
	p := &Pass{store: s, claims: claimsOf(plan, c, s.intent(plan.GetProject()).plan)}
	for _, c := range p.claims {
		if err := s.checkRecord(c.key); err != nil {
			return nil, err
		}
	}
	if p.enterIfUntouched() {
		return p, nil
	}
	s.changing.Lock()
	defer s.changing.Unlock()
	s.mu.Lock()
	barriers := facing(s.barriers(), p.claims)
	s.mu.Unlock()
	advanced := map[string]bool{}
	for _, b := range barriers {
		if b.swap != nil && !advanced[b.project] {
			advanced[b.project] = true
			s.advance(ctx, b.project)
		}
	}
	for _, r := range p.records() {
		if _, err := s.settled(r.Key); err != nil {
			return nil, err
		}
	}
	if err := p.enter(); err != nil {
		return nil, err
	}
	if err := s.open(ctx, p.claims); err != nil {
		p.End()
		return nil, err
	}
	return p, nil
}

// enterIfUntouched is the short way for places that have never had a spare copy or a swap, as most have not.
func (p *Pass) enterIfUntouched() bool {
	s := p.store
	s.mu.Lock()
	defer s.mu.Unlock()
	for k := range s.records {
		if touches(p.claims, k) {
			return false
		}
	}
	if len(facing(s.barriers(), p.claims)) > 0 {
		return false
	}
	s.passes[p] = true
	return true
}

func (p *Pass) enter() error {
	s := p.store
	s.mu.Lock()
	defer s.mu.Unlock()
	if barriers := facing(s.barriers(), p.claims); len(barriers) > 0 {
		return s.refusal(barriers[0])
	}
	s.passes[p] = true
	return nil
}

// End gives up the Pass.
func (p *Pass) End() {
	s := p.store
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.passes, p)
}

func (s *Store) hasPass(k key) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for p := range s.passes {
		if touches(p.claims, k) {
			return true
		}
	}
	return false
}

// records returns those of the container's places, which must not be changed.
func (p *Pass) records() []*record {
	return slices.DeleteFunc(p.store.allRecords(), func(r *record) bool { return !touches(p.claims, r.Key) })
}

// open refuses a retired place to a container that expects data, and lets any other start afresh there.
// The caller holds s.changing.
func (s *Store) open(ctx context.Context, claims []claim) error {
	for _, c := range claims {
		if err := s.checkRetired(ctx, c); err != nil {
			return err
		}
	}
	for _, c := range claims {
		r := s.record(c.key)
		if r.Shell {
			if err := s.reuseShell(ctx, r, c); err != nil {
				return err
			}
		}
		if mark := s.standingOf(c.key); mark.Retired {
			r.Standing = standing{Serial: mark.Serial}
			if err := s.save(r); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *Store) checkRetired(ctx context.Context, c claim) error {
	mark := s.standingOf(c.key)
	switch {
	case !mark.Retired:
		return nil
	case c.key.Kind == hostPathKind:
		return checkRetiredHostPath(c.key, mark)
	case c.expectsData:
		return retiredError(c.key, mark)
	case !mark.InPlace:
		return nil
	}
	at, err := s.find(ctx, c.key)
	if err != nil {
		return err
	}
	if info, err := lookAt(at.live); err != nil || info == nil || isEmpty(at.live) {
		return err
	}
	return oldCopyError(c.key, mark, at.live)
}

// checkRetiredHostPath takes an empty folder or file that someone has made for a wish to start afresh. A plan cannot tell:
// it lets Docker create most host paths, whether or not they have held data.
func checkRetiredHostPath(k key, mark standing) error {
	live := resolve(k.Name)
	info, err := lookAt(live)
	switch {
	case err != nil:
		return err
	case info == nil:
		return fmt.Errorf("%w; to start afresh, make an empty folder or file at %q", retiredError(k, mark), live)
	case isEmpty(live) || info.Mode().IsRegular() && info.Size() == 0:
		return nil
	}
	return oldCopyError(k, mark, live)
}

func oldCopyError(k key, mark standing, live string) error {
	return fmt.Errorf("%w; to start afresh, remove the old copy from %q", retiredError(k, mark), live)
}

// reuseShell gives a container a new volume, or the old one if Docker will not remove that.
func (s *Store) reuseShell(ctx context.Context, r *record, c claim) error {
	at, err := s.dropShell(ctx, r)
	if err != nil || !r.Shell {
		return err
	}
	if c.expectsData {
		return fmt.Errorf("%v has held data and %w; use `tugctl restore`, or start empty with `tugctl volume rm --forget %s`",
			c.key, ErrMissing, c.key.Name)
	}
	if err := makeFolders(at.live, 0o755); err != nil {
		return err
	}
	r.Shell = false
	return s.save(r)
}

// CheckPreparation says which of the data that a plan's next containers expect is retired, and is not being brought back.
func (s *Store) CheckPreparation(plan *tugv1.NodePlan) error {
	project := plan.GetProject()
	var expected, coming []claim
	for _, v := range plan.GetPreparation().GetVolumes() {
		expected = append(expected, volumeClaim(v.GetVolume().GetName(), v))
	}
	for _, p := range plan.GetPreparation().GetPaths() {
		expected = append(expected, claim{key: key{directoryKind, project, p.GetName()}, expectsData: p.GetMustExist()})
	}
	for _, fill := range plan.GetData().GetFills() {
		for _, place := range fill.GetPlaces() {
			coming = append(coming, claim{key: keyOf(project, place)})
		}
	}
	for _, swap := range plan.GetData().GetSwaps() {
		if swap.GetTake() != "" {
			coming = append(coming, claim{key: keyOf(project, swap.GetPlace())})
		}
	}
	for _, c := range expected {
		if err := s.checkRecord(c.key); err != nil {
			return err
		}
		if mark := s.standingOf(c.key); mark.Retired && c.expectsData && !touches(coming, c.key) {
			return retiredError(c.key, mark)
		}
	}
	return nil
}

// undoable returns those of a record's swaps that could still be undone.
func (r *record) undoable() (serials []uint64) {
	for _, done := range r.Swaps {
		if !done.Undone && !done.InUse {
			serials = append(serials, done.Serial)
		}
	}
	return serials
}

// NewVolumes returns the container's volumes that hold a copy with which nothing has started yet. Docker would fill
// one that is empty from the image, and change its owner.
func (p *Pass) NewVolumes() (names []string) {
	for _, r := range p.records() {
		taken := func(serial uint64) bool { return r.swap(serial).Take != "" && serial >= r.Standing.Serial }
		if r.Key.Kind == volumeKind && slices.ContainsFunc(r.undoable(), taken) {
			names = append(names, r.Key.Name)
		}
	}
	return names
}

// Start makes the call that starts the container. It first records that the container may have started with its new
// copies, so that their swaps are not undone, and takes that back only if the start is known to have failed.
func (p *Pass) Start(start func() error) error {
	s := p.store
	counted, err := p.countStart()
	mayHaveRun := false
	if err == nil {
		err = start()
		mayHaveRun = err == nil || errors.Is(err, engine.ErrUnavailable) || errors.Is(err, context.Canceled)
	}
	for _, id := range counted {
		err := s.update(id.key, func(r *record) error {
			done := r.swap(id.serial)
			done.Starts, done.InUse = done.Starts-1, done.InUse || mayHaveRun
			return nil
		})
		if err != nil {
			// The start stays counted, which is safe.
			s.log.Warn("cannot record how a first start has ended", "place", id.key.Name, "error", err)
		}
		wait.Notify(s.changed)
	}
	return err
}

func (p *Pass) countStart() (counted []swapID, err error) {
	for _, r := range p.records() {
		for _, serial := range r.undoable() {
			if err := p.store.update(r.Key, func(r *record) error { r.swap(serial).Starts++; return nil }); err != nil {
				return counted, fmt.Errorf("cannot record the first start with %v: %w", r.Key, err)
			}
			counted = append(counted, swapID{r.Key, serial})
		}
	}
	return counted, nil
}
