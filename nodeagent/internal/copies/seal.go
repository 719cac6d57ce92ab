package copies

import (
	"context"
	"slices"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// checkStrangers names a container that would hold up a swap once the services have stopped. It leaves a place under the
// project's seal to Survey, but the node that data is moved to has no seal.
func (s *Store) checkStrangers(ctx context.Context, project string, at site) error {
	sealed := s.intent(project).plan.GetData().GetSeal().GetPlaces()
	if slices.ContainsFunc(sealed, func(place *tugv1.DataPlace) bool { return keyOf(project, place) == at.key }) {
		return nil
	}
	users, err := s.usersOf(ctx, project, []site{at})
	if i := slices.IndexFunc(users, func(u User) bool { return u.holdsPlace() && (u.Role == Foreign || u.Around) }); i >= 0 {
		return &inUseError{place: at.key, user: users[i]}
	}
	return err
}

// Survey says who uses the places of a seal. Its `quiet` leaves it to the caller whether the seal has been saved.
// The Store must be following a plan with the seal, so that no start can begin after the look.
func (s *Store) Survey(ctx context.Context, project string, seal *tugv1.Seal) (*tugv1.SealStatus, error) {
	// A start that ends after this look is in the list that follows.
	starting := slices.ContainsFunc(seal.GetPlaces(), func(place *tugv1.DataPlace) bool { return s.hasPass(keyOf(project, place)) })
	users, err := s.allUsers(ctx, project, seal.GetPlaces())
	if err != nil {
		return nil, err
	}
	status := &tugv1.SealStatus{Id: seal.GetId(), Quiet: seal.GetClosed() && !starting}
	for _, u := range users {
		if u.holdsPlace() {
			status.Quiet = false
			if u.Role != Replica {
				status.Strangers = append(status.Strangers, u.String())
			}
		}
	}
	slices.Sort(status.Strangers)
	for _, u := range users {
		if status.Quiet && u.Role == Replica && !u.onlyWatches() {
			// With `restart: always`, a stopped replica is a writer until it has been removed.
			returns, err := s.containers.ReturnsWithDocker(ctx, u.ID)
			if err != nil {
				return nil, err
			}
			status.Quiet = !returns
		}
	}
	return status, nil
}
