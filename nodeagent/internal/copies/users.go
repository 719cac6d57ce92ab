package copies

import (
	"context"
	"fmt"
	"slices"

	"github.com/docker/docker/api/types/container"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/nodeagent/internal/engine"
)

// Role is what a container is to a project.
type Role int

const (
	// Foreign is a container of another project, or not Tug's at all.
	Foreign Role = iota
	// Replica is one of the project's planned containers, or was.
	Replica
	// OneOff is the project's container for one command.
	OneOff
)

// User is a container that mounts a place.
type User struct {
	ID, Name string
	Role     Role
	// Key is that of a Replica or a OneOff.
	Key model.Key
	// Active means running, paused or restarting.
	Active bool
	State  container.ContainerState
	// Writes means that it can write to one of the places.
	Writes bool
	// Around means that it mounts only folders around the places, as a monitor does that mounts "/".
	Around bool

	owner string
}

// String names the container for a message.
func (u User) String() string {
	switch u.Role {
	case Replica:
		return fmt.Sprintf("%s.%d", u.Key.Service, u.Key.Slot)
	case OneOff:
		return "a `tugctl run` container of " + u.Key.Service
	default:
		return fmt.Sprintf("the container %s of %s", u.Name, u.owner)
	}
}

// onlyWatches reports whether the container neither changes the data nor would be left with an old copy by a swap.
func (u User) onlyWatches() bool { return u.Around && !u.Writes }

// holdsPlace reports whether the container keeps a place from being quiet, or from being swapped.
func (u User) holdsPlace() bool { return u.Active && !u.onlyWatches() }

// Users returns the running, paused and restarting containers that mount any of the places: by name, through
// volumes_from, or by a path inside or around it.
func (s *Store) Users(ctx context.Context, project string, places []*tugv1.DataPlace) ([]User, error) {
	users, err := s.allUsers(ctx, project, places)
	return slices.DeleteFunc(users, func(u User) bool { return !u.Active }), err
}

// allUsers is Users with the stopped containers too.
func (s *Store) allUsers(ctx context.Context, project string, places []*tugv1.DataPlace) ([]User, error) {
	var sites []site
	for _, place := range places {
		at, err := s.find(ctx, keyOf(project, place))
		if err != nil {
			return nil, err
		}
		sites = append(sites, at)
	}
	return s.usersOf(ctx, project, sites)
}

func (s *Store) usersOf(ctx context.Context, project string, sites []site) ([]User, error) {
	holders, err := s.containers.Holders(ctx)
	if err != nil {
		return nil, err
	}
	var users []User
	for _, h := range holders {
		u := User{ID: h.ID, Name: h.Name, Active: h.Active(), State: h.State, Around: true, owner: h.Owner}
		if h.Project == project && project != "" {
			if u.Role, u.Key = Replica, h.Key; h.OneOff {
				u.Role = OneOff
			}
		}
		uses := false
		for _, m := range h.Mounts {
			if m.Source != "" {
				m.Source = resolve(m.Source)
			}
			for _, at := range sites {
				if direct, around := at.reachedBy(m); direct || around {
					uses, u.Writes, u.Around = true, u.Writes || m.Writes, u.Around && !direct
				}
			}
		}
		if uses {
			users = append(users, u)
		}
	}
	return users, nil
}

// reachedBy says whether a mount is of the place or of something inside it, or else of a folder around it.
func (at site) reachedBy(m engine.HeldMount) (direct, around bool) {
	if at.key.Kind == volumeKind && m.Volume == at.key.Name {
		return true, false
	}
	if m.Source == "" || at.live == "" {
		return false, false
	}
	return inside(m.Source, at.live), inside(at.live, m.Source)
}
