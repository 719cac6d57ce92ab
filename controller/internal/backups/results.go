package backups

import (
	"cmp"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/tugctl/tug/controller/internal/state"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/volume"
)

// progressOf returns what a run's node says of its order, or nil.
func progressOf(p *state.Project, run *tugv1.BackupRun) *tugv1.BackupProgress {
	for _, progress := range p.Reports[run.Node].GetData().GetBackups() {
		if run.Order != nil && progress.Key == run.Order.Key {
			return progress
		}
	}
	return nil
}

// observe ends a run whose node has finished or cannot, and takes back an order that has to give way.
func (p *pass) observe(run *tugv1.BackupRun) []*tugv1.BackupRun {
	if run.Order == nil {
		return []*tugv1.BackupRun{run}
	}
	progress, units := progressOf(&p.Project, run), p.unitsOf(run)
	if progress.GetEnded() {
		return p.end(run, progress)
	}
	hasLeft := func(name string) bool {
		return !slices.ContainsFunc(units, func(u *unit) bool { return u.Name == name && u.Node == run.Node })
	}
	if givesWay(p.State, run.Order) || slices.ContainsFunc(run.Names, hasLeft) {
		run.Order, run.UnansweredSince = nil, nil
		return []*tugv1.BackupRun{run}
	}
	if problem := p.obstacle(run, units); problem != "" {
		return p.fail(run, problem)
	}
	switch timeout := run.Order.Timeout.AsDuration(); {
	case progress != nil && p.World.Heard(run.Node):
		run.UnansweredSince = nil
	case !p.awaitAnswer(run):
	case p.World.Online(run.Node):
		return p.fail(run, fmt.Sprintf("%s has not answered for %s; see its agent's log", run.Node, timeout))
	default:
		return p.fail(run, fmt.Sprintf("%s has been offline for %s; bring it back, or run `tugctl restore --node`", run.Node, timeout))
	}
	return []*tugv1.BackupRun{run}
}

// fail ends a run without an answer from its node.
func (p *pass) fail(run *tugv1.BackupRun, problem string) []*tugv1.BackupRun {
	progress := &tugv1.BackupProgress{VerifyProblem: problem, Inconclusive: true}
	for _, asked := range expected(run) {
		asked.Remarks = &tugv1.BackupRemarks{Problem: problem}
		progress.Backups = append(progress.Backups, asked)
	}
	return p.end(run, progress)
}

// expected returns the start of each record that a run's order asks for.
func expected(run *tugv1.BackupRun) (records []*tugv1.Backup) {
	add := func(name string, place *tugv1.DataPlace, dump *tugv1.Dump) {
		records = append(records, &tugv1.Backup{
			Id: run.Id, Name: name, Node: run.Node, Place: place, Service: dump.GetService(), Preset: dump.GetPreset(),
		})
	}
	for _, item := range run.Order.GetItems() {
		var covering *tugv1.Dump
		for _, dump := range run.Order.Dumps {
			if slices.Contains(dump.Covers, item.Name) {
				covering = dump
			}
		}
		add(item.Name, item.Place, covering)
	}
	for _, dump := range run.Order.GetDumps() {
		if len(dump.Covers) == 0 {
			add(dump.Service, nil, dump)
		}
	}
	return records
}

// end records a run's results, and returns its retry, if any.
func (p *pass) end(run *tugv1.BackupRun, progress *tugv1.BackupProgress) []*tugv1.BackupRun {
	if len(run.Verify) > 0 {
		return p.endVerification(run, progress)
	}
	var records []*tugv1.Backup
	var failed []string
	for _, asked := range expected(run) {
		asked.Project = p.State.Name
		record := p.recordOf(asked, newest(progress.Backups, func(b *tugv1.Backup) bool {
			return b.GetName() == asked.Name && (b.GetPlace() == nil) == (asked.Place == nil)
		}))
		if records = append(records, record); !Stored(record) {
			failed = append(failed, record.Name)
		}
	}
	p.explainSkippedPause(run, records)
	p.Catalog = Add(p.Catalog, records...)
	p.Ended = append(p.Ended, Outcome{Node: run.Node, Records: records})
	return p.retry(run, failed)
}

// recordOf joins what a node was asked for with what it has answered, which may be nil.
func (p *pass) recordOf(asked, answer *tugv1.Backup) *tugv1.Backup {
	problem := line(answer.GetRemarks().GetProblem())
	if Stored(answer) && problem == "" {
		b := proto.CloneOf(answer)
		b.Project, b.Id, b.Node, b.Place, b.Service, b.Preset = asked.Project, asked.Id, asked.Node, asked.Place, asked.Service, asked.Preset
		err := checkResult(b)
		if err == nil {
			b = cleaned(b, p.World.Now)
			// A node whose clock is behind must not make a new backup the first to expire.
			if begun := volume.IDTime(b.Id); b.TakenAt.AsTime().Before(begun) && begun.Before(p.World.Now) {
				b.TakenAt = timestamp(begun)
			}
			return b
		}
		problem = fmt.Sprintf("%s reported a result that makes no sense: %s", asked.Node, line(err.Error()))
	}
	asked.TakenAt = timestamp(p.World.Now)
	asked.Remarks = &tugv1.BackupRemarks{Problem: cmp.Or(problem, asked.Node+" reported no result for it; see its agent's log")}
	return asked
}

// explainSkippedPause says why new records are not of one instant, if that is because a pause was known not to fit.
// The data that did not fit keeps that knowledge.
func (p *pass) explainSkippedPause(run *tugv1.BackupRun, records []*tugv1.Backup) {
	units, byData := p.unitsOf(run), histories(p.Catalog, p.data())
	if len(units) == 0 || run.Order.MaxPause.AsDuration() > 0 {
		return
	}
	_, tooBig := pauseOf(units, byData)
	for _, b := range records {
		if len(tooBig) == 0 || !Stored(b) || b.Method == tugv1.BackupMethod_BACKUP_METHOD_DUMP {
			continue
		}
		note := fmt.Sprintf("it is copied together with %s, whose pause did not fit", list(tooBig))
		if slices.Contains(tooBig, b.Name) {
			b.PauseExceeded = newest(byData[subjectOf(b)], Stored).GetPauseExceeded()
			note = fmt.Sprintf("an earlier pause did not fit in %s", b.PauseExceeded.AsDuration())
		}
		if b.Method == tugv1.BackupMethod_BACKUP_METHOD_LIVE {
			b.Remarks = &tugv1.BackupRemarks{Note: note + ", so none was tried; raise x-tug.backup.max_pause"}
		}
	}
}
