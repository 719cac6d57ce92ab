package leader

import (
	"errors"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/placement"
)

// OneOff plans a one-off container of a service. Nothing is stored.
func (l *Leader) OneOff(name, service string, slot uint32) (o placement.OneOff, err error) {
	err = l.withProject(name, func(p *project) error {
		if p.State.Removed {
			return status.Errorf(codes.FailedPrecondition, "%s has been removed; deploy it again", name)
		} else if l.frozen(p) {
			return errFrozen(p)
		}
		if o, err = placement.PlaceOneOff(l.cluster, p.State, p.Definitions, p.Reports, service, slot); errors.Is(err, placement.ErrNoService) {
			return status.Error(codes.NotFound, err.Error())
		} else if err != nil {
			return status.Error(codes.FailedPrecondition, err.Error())
		}
		o.Notices = append(o.Notices, pendingNotices(p.current(), l.secretsOf(name))...)
		l.addLogins(o.Plan, p.Logins())
		return nil
	})
	return o, err
}

// RecordData stores the pins of a one-off container that has started. When it returns, they are in etcd.
func (l *Leader) RecordData(name string, pins []*tugv1.Pin) error {
	return l.withProject(name, func(p *project) error {
		draft := p.Draft(l.world(p))
		draft.RecordData(pins)
		return l.apply(p, draft)
	})
}
