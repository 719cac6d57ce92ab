package backups

import (
	"slices"
	"time"

	"github.com/tugctl/tug/controller/internal/state"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/schedule"
	"github.com/tugctl/tug/internal/volume"
)

// retryDelays has the pause before each retry of a scheduled run.
var retryDelays = []time.Duration{2 * time.Minute, 15 * time.Minute, time.Hour}

// Input is what the decisions about a project's backups depend on besides its draft.
type Input struct {
	Catalog []*tugv1.Backup
	// Destination is nil until `tugctl backup init`.
	Destination *tugv1.Destination
	// Generation is the cluster's, which a restore of its state raises.
	Generation uint64
}

// Result is what Advance has decided.
type Result struct {
	Catalog []*tugv1.Backup
	Ended   []Outcome
	// Next is when to decide again, or zero.
	Next time.Time
}

// Outcome is how a run has ended.
type Outcome struct {
	Node         string
	Verification bool
	// Records are the run's, as they now are in the catalog.
	Records []*tugv1.Backup
}

// pass is one round of decisions about a project.
type pass struct {
	*state.Draft
	*inventory
	Result
	// id is the ID of the runs that this pass begins, once it has begun one.
	id string
}

// newPass starts a schedule from now if the project has none, or has one from before a restore of the cluster.
// A backup that a restored cluster made up for at once could be of data that has yet to be restored.
func newPass(d *state.Draft, in Input) *pass {
	if d.State.Backups.GetCursor() == nil || d.State.Backups.Generation != in.Generation {
		d.State.Backups = &tugv1.BackupSchedule{Cursor: schedule.Start(nil, d.World.Now), Generation: in.Generation}
	}
	return &pass{Draft: d, inventory: inventoryOf(&d.Project), Result: Result{Catalog: in.Catalog}}
}

// Advance takes in the results that nodes have reported, begins the runs that are due, and gives each run its order.
func Advance(d *state.Draft, in Input) Result {
	if in.Destination == nil {
		d.State.Backups = nil
		return Result{Catalog: in.Catalog}
	}
	p := newPass(d, in)
	p.replaceRuns(p.observe)
	p.beginDue()
	p.replaceRuns(p.order)
	if len(p.backedUp()) == 0 && len(d.State.Backups.Runs) == 0 {
		d.State.Backups = nil
	}
	return p.Result
}

// replaceRuns replaces each run with those that next returns for it.
func (p *pass) replaceRuns(next func(*tugv1.BackupRun) []*tugv1.BackupRun) {
	var runs []*tugv1.BackupRun
	for _, run := range p.State.Backups.Runs {
		runs = append(runs, next(run)...)
	}
	p.State.Backups.Runs = runs
}

func (p *pass) wakeAt(at time.Time) { p.Next = state.Earliest(p.Next, at) }

func (p *pass) newID() string { return volume.SerialID(volume.NextSerial(p.State, p.World.Now)) }

// sharedID returns the ID of the runs that are begun together in this pass.
func (p *pass) sharedID() string {
	if p.id == "" {
		p.id = p.newID()
	}
	return p.id
}

// beginDue begins one run for all the due times that have passed since the schedules were last followed.
func (p *pass) beginDue() {
	units, times := p.backedUp(), newTimetable(p.State.Name)
	var schedules []schedule.Schedule
	for _, u := range units {
		schedules = append(schedules, times.of(u.schedule, u.timezone), times.of(u.verify, u.timezone))
	}
	progress := schedule.Follow(p.State.Backups.Cursor, p.World.Now, schedules...)
	p.State.Backups.Cursor = progress.Cursor
	p.wakeAt(progress.Next)

	var toTake, toVerify []*unit
	for i, u := range units {
		if !progress.Due[2*i].Latest().IsZero() {
			toTake = append(toTake, u)
		}
		if !progress.Due[2*i+1].Latest().IsZero() {
			toVerify = append(toVerify, u)
		}
	}
	p.begin(toTake, false)
	if len(toVerify) == 0 {
		return
	}
	byData := histories(p.Catalog, p.data())
	for _, u := range toVerify {
		if b := newest(byData[u.subject()], Stored); b != nil && !b.Orphaned {
			p.beginVerification(u, b, false)
		}
	}
}

// begin returns the run that backs up each unit. A run that has the unit already is joined, and waits for no retry.
func (p *pass) begin(units []*unit, asked bool) map[*unit]*tugv1.BackupRun {
	runOf := map[*unit]*tugv1.BackupRun{}
	var others []*unit
	for _, u := range units {
		at := slices.IndexFunc(p.State.Backups.Runs, func(run *tugv1.BackupRun) bool {
			return len(run.Verify) == 0 && slices.Contains(p.unitsOf(run), u)
		})
		if at < 0 {
			others = append(others, u)
			continue
		}
		run := p.State.Backups.Runs[at]
		runOf[u], run.NotBefore, run.Asked = run, nil, run.Asked || asked
	}
	for _, group := range together(others) {
		run := &tugv1.BackupRun{Id: p.sharedID(), Node: group[0].Node, Names: state.Union(namesOf(group), nil), Asked: asked}
		p.State.Backups.Runs = append(p.State.Backups.Runs, run)
		for _, u := range group {
			runOf[u] = run
		}
	}
	return runOf
}

// unitsOf returns the data of a run where it is now.
func (inv *inventory) unitsOf(run *tugv1.BackupRun) (units []*unit) {
	for _, name := range run.Names {
		var here, elsewhere []*unit
		for _, u := range inv.units {
			switch {
			case u.Name != name || u.choice != backedUp && len(run.Verify) == 0:
			case u.Node == run.Node:
				here = append(here, u)
			default:
				elsewhere = append(elsewhere, u)
			}
		}
		// Where several nodes have data of one name, none is known to be the data that has left.
		if units = append(units, here...); len(here) == 0 && len(elsewhere) == 1 {
			units = append(units, elsewhere...)
		}
	}
	return units
}

// withSameDump adds to some units the others that their dumps stand for.
func (inv *inventory) withSameDump(units []*unit) []*unit {
	return slices.DeleteFunc(slices.Clone(inv.units), func(u *unit) bool {
		return !slices.ContainsFunc(units, func(chosen *unit) bool { return chosen == u || u.dump != nil && chosen.dump == u.dump })
	})
}

// retry returns the run that repeats a failed one for some of its data, if that is to be tried.
func (p *pass) retry(failed *tugv1.BackupRun, names []string) []*tugv1.BackupRun {
	if len(names) == 0 || failed.Asked || int(failed.Failures) >= len(retryDelays) {
		return nil
	}
	at := p.World.Now.Add(retryDelays[failed.Failures])
	p.wakeAt(at)
	return []*tugv1.BackupRun{{
		Id: p.newID(), Node: failed.Node, Names: state.Union(names, nil), Verify: failed.Verify,
		Failures: failed.Failures + 1, NotBefore: timestamp(at),
	}}
}

// timetable has a project's schedules, so that its data shares them.
type timetable struct {
	project   string
	schedules map[timing]schedule.Schedule
}

// timing is a schedule as it is written.
type timing struct{ text, timezone string }

// usualSchedules spares most steps the parser.
var usualSchedules = map[timing]schedule.Schedule{
	{text: defaultSchedule}: timing{text: defaultSchedule}.parse(),
	{text: defaultVerify}:   timing{text: defaultVerify}.parse(),
}

// parse returns a schedule that never fires for "never". Validation has refused all other text that does not parse.
func (t timing) parse() schedule.Schedule {
	s, _ := schedule.ParseIn(t.text, t.timezone)
	return s
}

func newTimetable(project string) timetable {
	return timetable{project, map[timing]schedule.Schedule{}}
}

// of returns a schedule as it holds for the project.
func (t timetable) of(text, timezone string) schedule.Schedule {
	key := timing{text, timezone}
	s, known := t.schedules[key]
	if !known {
		if s, known = usualSchedules[key]; !known {
			s = key.parse()
		}
		s = s.Spread(t.project)
		t.schedules[key] = s
	}
	return s
}
