package backups

import (
	"slices"
	"time"

	"github.com/tugctl/tug/controller/internal/state"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/volume"
)

// Trouble is some data whose backup has failed or is overdue.
type Trouble struct {
	Name, Node string
	// Failed is the newest backup, if it or its verification has failed. Otherwise OverdueSince is set.
	Failed       *tugv1.Backup
	OverdueSince time.Time
}

// Troubles returns a project's, in order of name.
func Troubles(p *state.Project, in Input, now time.Time) (all []Trouble) {
	if in.Destination == nil {
		return nil
	}
	inv, times := inventoryOf(p), newTimetable(p.State.Name)
	byData := histories(slices.DeleteFunc(Past(in.Catalog, now), (*tugv1.Backup).GetOrphaned), inv.data())
	for _, u := range inv.backedUp() {
		s := StandingOf(u.Name, u.Node, byData[u.subject()])
		if s.Last != s.Good {
			all = append(all, Trouble{Name: u.Name, Node: u.Node, Failed: s.Last})
		} else if since, overdue := u.overdue(p, s.Good, times, now); overdue {
			all = append(all, Trouble{Name: u.Name, Node: u.Node, OverdueSince: since})
		}
	}
	return all
}

// clockSlack is how far the clock of an earlier leader may have been ahead.
const clockSlack = time.Hour

// Past returns a copy of some records without those that a wrong clock has dated in the future. They stay the newest
// until their date, and would hide every failure.
func Past(records []*tugv1.Backup, now time.Time) []*tugv1.Backup {
	return slices.DeleteFunc(slices.Clone(records), func(b *tugv1.Backup) bool { return b.TakenAt.AsTime().Sub(now) > clockSlack })
}

// overdue reports whether the backup that was due after the last one has had all its time, and since when.
// A first backup was due when its run began.
func (u *unit) overdue(p *state.Project, last *tugv1.Backup, times timetable, now time.Time) (since time.Time, overdue bool) {
	var due time.Time
	runs := p.State.GetBackups().GetRuns()
	if last != nil {
		due = times.of(u.schedule, u.timezone).Next(last.TakenAt.AsTime())
	} else if i := slices.IndexFunc(runs, func(run *tugv1.BackupRun) bool {
		return run.Node == u.Node && len(run.Verify) == 0 && slices.Contains(run.Names, u.Name)
	}); i >= 0 {
		due = volume.IDTime(runs[i].Id)
	}
	since = due.Add(u.timeout)
	return since, !due.IsZero() && now.After(since)
}
