package leader

import (
	"github.com/tugctl/tug/controller/internal/errdefs"
	"github.com/tugctl/tug/controller/internal/events"
	"github.com/tugctl/tug/controller/internal/release"
	"github.com/tugctl/tug/controller/internal/restore"
	"github.com/tugctl/tug/controller/internal/state"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// Stops stops services, and starts them again.
type Stops struct {
	term     *term
	projects *projectTable
	holds    *restore.Holds
	drafts   *drafter
	stepper  *stepper
}

// Pending is a stop or a start that is in etcd.
type Pending struct {
	// Services are all that it covers, in name order.
	Services []string
	// Waits says what it waits for now, and returns a channel that is closed when that may have changed.
	Waits func() (lines []string, changed <-chan struct{}, err error)
}

// direction is what differs between a stop and a start.
type direction struct {
	change func(d *state.Draft, names []string) (covered, changed []string, err error)
	event  func(author, project string, services []string) *tugv1.Event
	waits  func(d *state.Draft, services []string) ([]string, error)
}

// Stop is release.Stop.
func (s *Stops) Stop(author, project string, services []string) (Pending, error) {
	return s.begin(direction{release.Stop, events.OfStop, release.StopWaits}, author, project, services)
}

// Start is release.Start.
func (s *Stops) Start(author, project string, services []string) (Pending, error) {
	return s.begin(direction{release.Start, events.OfStart, release.StartWaits}, author, project, services)
}

func (s *Stops) begin(dir direction, author, name string, services []string) (Pending, error) {
	covered, err := withProject(s.term, s.projects, name, func(p *project) ([]string, error) {
		switch err := s.holds.CheckNotPaused(&p.Project); {
		case err != nil:
			return nil, err
		case p.Current() == nil:
			return nil, errRunsNothing(name)
		case p.Deploying():
			return nil, errdefs.Refused.Wrap(errBusy(p))
		}
		draft := s.drafts.of(p)
		covered, changed, err := dir.change(draft, services)
		if err != nil || len(changed) == 0 {
			return covered, errdefs.Refused.Wrap(err)
		}
		return covered, s.stepper.apply(p, draft, dir.event(author, name, changed))
	})
	waits := func() (lines []string, changed <-chan struct{}, err error) {
		err = onProject(s.term, s.projects, name, func(p *project) (err error) {
			changed = p.changed.Next()
			lines, err = dir.waits(s.drafts.of(p), covered)
			return errdefs.Aborted.Wrap(err)
		})
		return lines, changed, err
	}
	return Pending{Services: covered, Waits: waits}, err
}
