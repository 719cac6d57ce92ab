package copies

import (
	"context"
	"slices"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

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
