package leader

import (
	"time"

	"github.com/tugctl/tug/controller/internal/backups"
	"github.com/tugctl/tug/controller/internal/events"
	"github.com/tugctl/tug/controller/internal/state"
	"github.com/tugctl/tug/controller/internal/store"
)

// stepBackups takes the decisions about the backups of a draft that has been advanced. deletesData means that the
// project is being removed with its volumes.
func (s *stepper) stepBackups(batch *store.Batch, p *project, draft *state.Draft, deletesData bool) {
	name := p.State.Name
	result := backups.Result{Catalog: s.catalog.records[name]}
	if !s.holds.Held(name) {
		result = backups.Advance(draft, s.catalog.input(name))
	}
	if deletesData || draft.Vacated() && len(draft.State.Pins) == 0 {
		result.Catalog = backups.Orphan(result.Catalog)
	}
	s.catalog.replace(batch, name, result.Catalog)
	for _, outcome := range result.Ended {
		s.term.record(batch, events.OfBackupRun(name, outcome)...)
	}
	s.queue.alarms.set(p, result.Next)
}

// alarms holds a far-off time for each of many projects. Unlike the queue's timers, they cost nothing until one is due,
// and the loop does not wake for them, so one may be a tick late.
type alarms struct {
	at map[*project]time.Time
	// earliest is no later than any of the times, or zero if there are none.
	earliest time.Time
}

// set replaces a project's alarm. The zero time cancels it.
func (a *alarms) set(p *project, at time.Time) {
	if at.IsZero() {
		delete(a.at, p)
		return
	}
	if a.at == nil {
		a.at = map[*project]time.Time{}
	}
	a.at[p], a.earliest = at, state.Earliest(a.earliest, at)
}

// take removes and returns the projects whose time has come.
func (a *alarms) take(now time.Time) (due []*project) {
	if a.earliest.IsZero() || now.Before(a.earliest) {
		return nil
	}
	a.earliest = time.Time{}
	for p, at := range a.at {
		if now.Before(at) {
			a.earliest = state.Earliest(a.earliest, at)
		} else {
			delete(a.at, p)
			due = append(due, p)
		}
	}
	return due
}
