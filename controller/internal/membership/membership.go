// Package membership keeps track of a cluster's controllers: who they are, which
// one leads, and who may join or leave.
package membership

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/tugctl/tug/controller/internal/etcd"
	"github.com/tugctl/tug/controller/internal/store"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/programs"
)

// quorumTimeout outlasts an election in etcd.
const quorumTimeout = 5 * time.Second

// ErrRemoved means that this controller is no longer one of the cluster's.
var ErrRemoved = errors.New("this controller has been removed from its cluster")

// Members is one controller's view of all the controllers.
type Members struct {
	store *store.Store
	// member is nil with an external etcd.
	member *etcd.Member
	self   *tugv1.ControllerRecord
	restic *programs.Program
	view   atomic.Pointer[View]
	// changing serializes joins and removals, since each counts the members first.
	changing sync.Mutex
}

// View is the controllers, as last read. It never changes.
type View struct {
	*store.Membership
	// Addresses are every controller's, this one's first. Former are those that only removed ones had.
	Addresses, Former []string
	// Obstacle says why no leader can be elected, if etcd has stopped answering.
	Obstacle string
	// OtherLeader is where another controller leads, if one is known to.
	OtherLeader string
}

// New returns the membership as the controller self sees it. It needs no quorum.
func New(ctx context.Context, s *store.Store, member *etcd.Member, self *tugv1.ControllerRecord) (*Members, error) {
	current, err := s.LocalMembership(ctx)
	if err != nil {
		return nil, err
	}
	m := &Members{store: s, member: member, self: self, restic: programs.Restic()}
	view := m.viewOf(current)
	view.OtherLeader = "" // It may be from long ago.
	m.view.Store(view)
	return m, nil
}

// Now returns the latest view.
func (m *Members) Now() *View { return m.view.Load() }

// External reports whether the controllers share an etcd that is not theirs.
func (m *Members) External() bool { return m.member == nil }

// Watch keeps the view current, and passes each view to see, until ctx ends, see
// fails, or this controller must stop: it has been removed, or cannot read the schema.
func (m *Members) Watch(ctx context.Context, see func(*View) error) error {
	answered, failures := time.Now(), 0
	for current, err := range m.store.WatchMembership(ctx) {
		view := *m.Now()
		switch {
		case errors.Is(err, store.ErrUnreadable):
			return err
		case err != nil:
			// One failure can be this process's own stall.
			if failures++; failures > 1 && time.Since(answered) > quorumTimeout {
				view.Obstacle, view.OtherLeader = m.whyNoLeader(view.Membership), ""
			}
		case current.Controller(m.self.Id).GetRemoved():
			return ErrRemoved
		default:
			view, answered, failures = *m.viewOf(current), time.Now(), 0
		}
		m.view.Store(&view)
		if err := see(&view); err != nil {
			return err
		}
	}
	return nil
}

func (m *Members) viewOf(current *store.Membership) *View {
	view := &View{Membership: current, Addresses: slices.Clone(m.self.Addresses)}
	if leader := current.Leader(); leader != nil && leader.Id != m.self.Id &&
		!slices.Contains(m.self.Addresses, leader.Address) {
		view.OtherLeader = leader.Address
	}
	for _, record := range current.Controllers {
		if record.Id != m.self.Id && record.JoiningSince == nil {
			view.Addresses = appendNew(view.Addresses, reachable(record.Addresses))
		}
	}
	for _, record := range current.Removed {
		view.Former = appendNew(view.Former, reachable(record.Addresses))
	}
	view.Former = slices.DeleteFunc(view.Former, func(address string) bool {
		return slices.Contains(view.Addresses, address)
	})
	return view
}

func appendNew(list, more []string) []string {
	for _, item := range more {
		if !slices.Contains(list, item) {
			list = append(list, item)
		}
	}
	return list
}

func onLoopback(address string) bool {
	parsed, err := netip.ParseAddrPort(address)
	return err == nil && parsed.Addr().IsLoopback()
}

// reachable leaves out another controller's loopback addresses, unless it has no others.
func reachable(addresses []string) []string {
	if others := slices.DeleteFunc(slices.Clone(addresses), onLoopback); len(others) > 0 {
		return others
	}
	return addresses
}

func (m *Members) whyNoLeader(last *store.Membership) string {
	if m.External() {
		return "the external etcd does not answer, or has no quorum; fix it, and the controllers carry on by themselves"
	}
	var names []string
	for _, record := range last.Controllers {
		if record.JoiningSince == nil {
			names = append(names, record.Name)
		}
	}
	if len(names) < 2 {
		return "the embedded etcd does not answer; see the controller's log"
	}
	return fmt.Sprintf("there is no quorum: %d of the controllers %s must run and reach each other. Bring them back or, "+
		"if they are gone for good, stop tugd on a survivor and run `tugd recover` there",
		len(names)/2+1, strings.Join(names, ", "))
}

// Register stores this controller's addresses and version, as one that has finished joining.
func (m *Members) Register(ctx context.Context) error {
	current, err := m.store.Membership(ctx)
	if err != nil {
		return err
	}
	record := proto.CloneOf(m.self)
	switch known := current.Controller(record.Id); {
	case known == nil:
		record.Name = freeName(current, record.Name)
	case known.Removed:
		return ErrRemoved
	default:
		record.Name, record.ResticProblem = known.Name, known.ResticProblem
	}
	if !m.External() {
		record.EtcdMember = m.member.ID()
		if err := m.member.Advertise(ctx); err != nil {
			return err
		}
	}
	return m.store.RegisterController(ctx, current, record)
}

func named(current *store.Membership, name string) *tugv1.ControllerRecord {
	for _, record := range current.Controllers {
		if record.Name == name {
			return record
		}
	}
	return nil
}

func freeName(current *store.Membership, wanted string) string {
	name := wanted
	for n := 2; named(current, name) != nil; n++ {
		name = fmt.Sprintf("%s-%d", wanted, n)
	}
	return name
}

// SpeedUpFailover runs until ctx ends. etcd renews every lease when its own
// leader changes, a dead controller's too. So the member that takes over asks
// the leading controller for a sign of life, and ends its term if none comes.
func (m *Members) SpeedUpFailover(ctx context.Context) {
	for !m.External() {
		select {
		case <-m.member.LeaderChanged():
		case <-ctx.Done():
			return
		}
		view := m.Now()
		leader := view.Controller(view.Leader().GetId())
		if leader != nil && leader.Id != m.self.Id && m.member.Leader() == m.member.ID() &&
			m.member.Answers(ctx, leader.PeerAddress) != nil {
			attempt, cancel := context.WithTimeout(ctx, quorumTimeout)
			_ = m.store.EndCandidacy(attempt, leader.Id) // At worst its lease runs out.
			cancel()
		}
	}
}
