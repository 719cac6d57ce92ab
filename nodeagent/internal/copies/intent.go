package copies

import (
	"errors"
	"fmt"
	"slices"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

// intent is the plan that a project follows. The zero intent asks for nothing.
type intent struct {
	plan *tugv1.NodePlan
	// saved means that the agent would follow the plan after a restart too.
	saved bool
}

func (in intent) swaps() []*tugv1.Swap { return in.plan.GetData().GetSwaps() }

// checkBinding says why the plan's swaps may not be done yet.
func (in intent) checkBinding() error {
	switch {
	case in.plan.GetHold():
		return errors.New("the node replaces no data while its controller holds the project; see `tugctl status`")
	case !in.saved:
		return errors.New("the node replaces no data until it has saved its plan")
	}
	return nil
}

// Follow takes a project's plan, or nil. From then on its seal and its swaps hold up starts. It does no I/O.
func (s *Store) Follow(project string, plan *tugv1.NodePlan, saved bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.intents[project] = (intent{plan, saved}); plan == nil {
		delete(s.intents, project)
	}
	if len(plan.GetData().GetSwaps()) == 0 {
		delete(s.problems, project)
	}
}

func (s *Store) intent(project string) intent {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.intents[project]
}

// barrier is a place with which no container may start for now.
type barrier struct {
	key key
	// project is the one whose plan has raised it.
	project string
	// swap is set if a swap has yet to be done, and nil if the place is closed until the plan changes.
	swap *swapID
}

// barriers returns those of all projects. The caller holds s.mu.
func (s *Store) barriers() (all []barrier) {
	for project, in := range s.intents {
		if seal := in.plan.GetData().GetSeal(); seal.GetClosed() {
			for _, place := range seal.GetPlaces() {
				all = append(all, barrier{key: keyOf(project, place), project: project})
			}
		}
		var unused []key
		var awaited *swapID
		for _, swap := range in.swaps() {
			id := idOf(project, swap)
			switch state := s.records[id.key].stateOf(swap); {
			case state == swapUndone || state == swapPending && swap.GetUndo():
				all = append(all, barrier{key: id.key, project: project})
			case state == swapPending:
				all = append(all, barrier{key: id.key, project: project, swap: &id})
				if swap.GetTake() != "" {
					awaited = &id
				}
			case state == swapDone && swap.GetTake() != "":
				unused = append(unused, id.key)
			}
		}
		// A start would keep the other swaps from being undone, so the new copies come into use together.
		for _, k := range unused {
			if awaited != nil {
				all = append(all, barrier{key: k, project: project, swap: awaited})
			}
		}
	}
	return all
}

// Holdup is why a planned container cannot start at once.
type Holdup struct {
	// Closed names a place that is closed until a plan changes. If it is empty, a swap has to come first.
	Closed string
}

// Holdups returns those of a plan's containers. It does no I/O.
func (s *Store) Holdups(plan *tugv1.NodePlan) map[model.Key]Holdup {
	s.mu.Lock()
	defer s.mu.Unlock()
	barriers := s.barriers()
	if len(barriers) == 0 {
		return nil
	}
	holdups := map[model.Key]Holdup{}
	for _, c := range plan.GetContainers() {
		for _, b := range facing(barriers, claimsOf(plan, c, plan)) {
			holdup := holdups[model.KeyOf(c.GetKey())]
			if b.swap == nil {
				holdup.Closed = b.key.String()
			}
			holdups[model.KeyOf(c.GetKey())] = holdup
		}
	}
	return holdups
}

// InFlux reports whether any of the places is sealed, or about to be swapped, for any project. It does no I/O.
func (s *Store) InFlux(project string, places []*tugv1.DataPlace) bool {
	var claims []claim
	for _, place := range places {
		claims = append(claims, claim{key: keyOf(project, place)})
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(facing(s.barriers(), claims)) > 0
}

// facing returns the barriers that stand in the way of the claims.
func facing(barriers []barrier, claims []claim) []barrier {
	return slices.DeleteFunc(slices.Clone(barriers), func(b barrier) bool { return !touches(claims, b.key) })
}

// refusal says why a container cannot pass a barrier. The caller holds s.mu.
func (s *Store) refusal(b barrier) error {
	if b.swap == nil {
		return fmt.Errorf("%v is being moved or restored; try again when the release of %s has ended", b.key, b.project)
	}
	if err := s.problems[b.project][*b.swap]; err != nil {
		return err
	}
	return fmt.Errorf("%v is about to be replaced; try again", b.swap.key)
}
