package membership

import (
	"context"
	"strings"
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tugctl/tug/controller/internal/store"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// List returns every controller and how it is doing. Only the leader may call it.
func (m *Members) List(ctx context.Context) ([]*tugv1.Controller, error) {
	current, err := m.store.Membership(ctx)
	if err != nil {
		return nil, status.Error(codes.Unavailable, err.Error())
	}
	return m.probe(ctx, current), nil
}

// probe asks each member itself, because an entry in the election outlives its controller by some seconds.
func (m *Members) probe(ctx context.Context, current *store.Membership) []*tugv1.Controller {
	var (
		controllers []*tugv1.Controller
		asking      sync.WaitGroup
	)
	for _, record := range current.Controllers {
		c := &tugv1.Controller{
			Id: record.Id, Name: record.Name, Addresses: record.Addresses, PeerAddress: record.PeerAddress,
			Version: record.Version, ResticProblem: record.ResticProblem,
		}
		controllers = append(controllers, c)
		asking.Go(func() {
			switch {
			case record.Id == m.self.Id:
				c.State, c.ResticProblem = tugv1.ControllerState_CONTROLLER_STATE_LEADER, m.restic.Problem()
			case !m.votes(record):
				c.State = tugv1.ControllerState_CONTROLLER_STATE_JOINING
			case current.IsCandidate(record.Id) && (m.External() || m.member.Answers(ctx, record.PeerAddress) == nil):
				c.State = tugv1.ControllerState_CONTROLLER_STATE_STANDBY
			default:
				c.State = tugv1.ControllerState_CONTROLLER_STATE_DOWN
			}
		})
	}
	asking.Wait()
	return controllers
}

// IsSelf reports whether name is this controller's.
func (m *Members) IsSelf(name string) bool {
	return m.Now().Controller(m.self.Id).GetName() == name
}

// Remove takes a controller out of the cluster. If that is the leader, it resigns, so that the next leader can remove
// it.
func (m *Members) Remove(ctx context.Context, term *store.Term, name string) error {
	return m.change(ctx, func(ctx context.Context, current *store.Membership) error {
		record := named(current, name)
		if record == nil {
			return status.Errorf(codes.NotFound, "there is no controller %q; `tugctl controller ls` lists them", name)
		}
		if m.votes(record) {
			if err := m.checkRemaining(m.probe(ctx, current), name); err != nil {
				return err
			}
		}
		if record.Id == m.self.Id {
			term.Resign()
			return status.Errorf(codes.Unavailable, "%s is handing over to another controller", name)
		}
		// etcd comes first: a controller stops when it sees its record, and must not take a vote with it.
		if !m.External() {
			if err := m.member.Remove(ctx, record.EtcdMember); err != nil {
				return err
			}
		}
		record.Removed = true
		return term.PutController(ctx, record)
	})
}

// checkRemaining refuses unless the controllers other than name can go on by themselves.
func (m *Members) checkRemaining(controllers []*tugv1.Controller, name string) error {
	var up int
	var down []string
	for _, c := range controllers {
		switch {
		case c.Name == name || c.State == tugv1.ControllerState_CONTROLLER_STATE_JOINING:
		case c.State == tugv1.ControllerState_CONTROLLER_STATE_DOWN:
			down = append(down, c.Name)
		default:
			up++
		}
	}
	switch {
	case up+len(down) == 0:
		return status.Errorf(codes.FailedPrecondition,
			"%s is the only controller; add another first, with `tugctl controller token`", name)
	case up == 0 || !m.External() && up <= len(down):
		return status.Errorf(codes.FailedPrecondition,
			"without %s there would be no quorum; first bring back or remove what is down: %s",
			name, strings.Join(down, ", "))
	}
	return nil
}

// Prune marks as removed the controllers that the embedded etcd no longer has:
// after a recovery or a restore, or a leader's death in the middle of a removal.
func (m *Members) Prune(ctx context.Context, term *store.Term) error {
	if m.External() {
		return nil
	}
	return m.change(ctx, func(ctx context.Context, current *store.Membership) error {
		for _, record := range current.Controllers {
			peer, ok := m.peer(record)
			if record.Id == m.self.Id || ok && peer.ID != m.member.ID() {
				continue
			}
			var err error
			if record.Removed = true; record.JoiningSince != nil {
				err = term.DeleteController(ctx, record.Id)
			} else {
				err = term.PutController(ctx, record)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}
