package backups

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/tugctl/tug/controller/internal/errdefs"
	"github.com/tugctl/tug/controller/internal/state"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// ErrNoDestination refuses what needs a destination.
var ErrNoDestination = errdefs.Refused.Errorf("backups have no destination; set one with `tugctl backup init`")

// Ticket stands for the runs that an operator has begun or joined.
type Ticket struct {
	// Names is what users call the data.
	Names []string
	// Notices is what the operator should know, a sentence each.
	Notices []string

	verification bool
	since        time.Time
	runs         map[string]bool
	// results are the records that the runs make or verify.
	results []recordID
}

func (t *Ticket) add(run *tugv1.BackupRun, result recordID) {
	t.Names, t.runs[run.Id], t.results = state.Union(t.Names, []string{result.name}), true, append(t.results, result)
}

// selected returns the units that some names stand for, as in Select.
func (inv *inventory) selected(names []string) ([]*unit, error) {
	data, err := Select(inv.data(), names)
	// A dump that covers no data has its service's name, which must still stand for the service's data.
	var ofServices []Datum
	for _, u := range inv.units {
		if u.Place == nil && slices.Contains(names, u.Name) {
			isAnothers := func(d Datum) bool { return !slices.Contains(d.Services, u.Name) }
			ofServices = append(ofServices, slices.DeleteFunc(inv.data(), isAnothers)...)
		}
	}
	return slices.DeleteFunc(slices.Clone(inv.units), func(u *unit) bool {
		return !slices.ContainsFunc(slices.Concat(data, ofServices), func(d Datum) bool { return d.subject() == u.subject() })
	}), err
}

func checkRequest(d *state.Draft, in Input) error {
	switch {
	case in.Destination == nil:
		return ErrNoDestination
	case d.State.Removed:
		return errdefs.Refused.Errorf("%s has been removed; deploy it first", d.State.Name)
	case d.SkipsBackups():
		return errdefs.Refused.Errorf("%s is a preview, which has no backups; set x-tug.preview.backups, and deploy it", d.State.Name)
	}
	return nil
}

// Run begins to back up the data that some names stand for, or all that is backed up. Advance must follow.
func Run(d *state.Draft, in Input, names []string) (*Ticket, error) {
	if err := checkRequest(d, in); err != nil {
		return nil, err
	}
	p := newPass(d, in)
	all, err := p.selected(names)
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		named, _ := p.selected([]string{name}) // All the names have just been found.
		if !slices.ContainsFunc(named, func(u *unit) bool { return u.choice == backedUp }) {
			return nil, errdefs.Refused.Errorf("%s is not backed up%s", named[0].Name, named[0].whyNot())
		}
	}
	units := p.withSameDump(slices.DeleteFunc(slices.Clone(all), func(u *unit) bool { return u.choice != backedUp }))

	t, left := &Ticket{since: d.World.Now, runs: map[string]bool{}}, &notes{}
	runOf := p.begin(units, true)
	for _, u := range units {
		t.add(runOf[u], recordID{runOf[u].Id, u.subject()})
		if runOf[u].Id != p.id {
			left.add(u.Name, "this joins the backup of ", " that is under way")
		}
	}
	if len(units) == 0 {
		t.Notices = append(t.Notices, d.State.Name+" has no data to back up")
	}
	if sentence := pauses(units, histories(in.Catalog, p.data())); sentence != "" {
		t.Notices = append(t.Notices, sentence)
	}
	for _, u := range all {
		left.addLeftOut(u)
	}
	t.Notices = append(t.Notices, left.sentences()...)
	return t, nil
}

// Verify begins to verify the backups with an ID, or else the newest, of the data that some names stand for.
// Advance must follow.
func Verify(d *state.Draft, in Input, names []string, id string) (*Ticket, error) {
	if err := checkRequest(d, in); err != nil {
		return nil, err
	}
	p := newPass(d, in)
	units, err := p.selected(names)
	if err != nil {
		return nil, err
	}
	t, left := &Ticket{verification: true, since: d.World.Now, runs: map[string]bool{}}, &notes{}
	byData := histories(in.Catalog, p.data())
	for _, u := range units {
		b := newest(byData[u.subject()], Stored)
		if id != "" {
			if b, err = Choose(in.Catalog, p.data(), u.Datum, id); err != nil && !errors.Is(err, errdefs.NotFound) {
				return nil, err
			}
		}
		if b != nil {
			t.add(p.beginVerification(u, b, true), idOf(b))
		} else if u.choice == backedUp && id == "" {
			left.add(u.Name, "there is no backup of ", " to verify")
		}
	}
	switch {
	case len(t.results) > 0:
		t.Notices = left.sentences()
		return t, nil
	case id != "":
		return nil, errdefs.NotFound.Errorf("that data has no backup %q; `tugctl backup ls` lists the backups", id)
	}
	return nil, errdefs.NotFound.Errorf("that data has no backup to verify; `tugctl backup run` takes one")
}

// News says what a ticket's runs wait for or, once they have all ended, how they went.
func (t *Ticket) News(d *state.Draft, catalog []*tugv1.Backup) *tugv1.BackupNews {
	news := &tugv1.BackupNews{}
	for _, run := range d.State.Backups.GetRuns() {
		if t.runs[run.Id] && slices.ContainsFunc(run.Names, func(name string) bool { return slices.Contains(t.Names, name) }) {
			news.WaitingFor = append(news.WaitingFor, fmt.Sprintf("%s on %s: %s", list(run.Names), run.Node, doing(d, run)))
		}
	}
	if len(news.WaitingFor) > 0 {
		return news
	}
	records := index(catalog)
	for _, result := range t.results {
		b := records[result]
		if b == nil && !t.verification {
			// The run may have followed its data to another node.
			b = newest(catalog, func(b *tugv1.Backup) bool {
				return b.Id == result.id && b.Name == result.name && !slices.Contains(t.results, idOf(b))
			})
		}
		if b != nil {
			news.Backups = append(news.Backups, b)
		}
		if problem := t.problemOf(b); problem != "" {
			news.Problems = append(news.Problems, fmt.Sprintf("%s on %s: %s", result.name, result.node, problem))
		}
	}
	return news
}

// problemOf returns what has gone wrong with one of a ticket's results, which is nil if it has no record.
func (t *Ticket) problemOf(b *tugv1.Backup) string {
	switch remarks := b.GetRemarks(); {
	case b != nil && !t.verification:
		return remarks.GetProblem()
	case b.GetVerifiedAt() != nil && !b.VerifiedAt.AsTime().Before(t.since):
		return remarks.GetVerifyProblem()
	case remarks.GetVerifyObstacle() != "":
		return "it could not be verified: " + remarks.VerifyObstacle
	}
	return "it was cancelled, because the data has left the project or is no longer backed up"
}

func doing(d *state.Draft, run *tugv1.BackupRun) string {
	switch text := line(progressOf(&d.Project, run).GetDoing()); {
	case run.Order == nil && d.Deploying():
		return fmt.Sprintf("waits for release %d to end", d.State.Release)
	case !d.World.Online(run.Node):
		return "waits for the node, which is offline"
	case text != "":
		return text
	}
	return "waits for the node to begin"
}
