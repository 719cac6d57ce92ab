package backups

import (
	"cmp"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/tugctl/tug/controller/internal/state"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/targets"
)

func isDump(b *tugv1.Backup) bool { return b.Method == tugv1.BackupMethod_BACKUP_METHOD_DUMP }

// beginVerification returns the run that verifies a unit's backup, which it begins unless there is one. The run also has
// the backups that cannot be tested apart from it: the others of its dump, or of its database's files.
func (p *pass) beginVerification(u *unit, b *tugv1.Backup, asked bool) *tugv1.BackupRun {
	for _, run := range p.State.Backups.Runs {
		if index(run.Verify)[idOf(b)] != nil {
			run.NotBefore, run.Asked = nil, run.Asked || asked
			return run
		}
	}
	_, files := p.databaseOn(u)
	run := &tugv1.BackupRun{Id: p.newID(), Node: u.Node, Asked: asked}
	for _, other := range p.Catalog {
		sameDump := isDump(b) && isDump(other) && other.Snapshot == b.Snapshot && other.Service == b.Service
		sameFiles := !isDump(b) && !isDump(other) && Stored(other) && slices.Contains(namesOf(files), other.Name)
		if other.Id == b.Id && other.Node == b.Node && (other == b || sameDump || sameFiles) {
			other = proto.CloneOf(other)
			other.Remarks = nil
			run.Verify, run.Names = append(run.Verify, other), append(run.Names, other.Name)
		}
	}
	p.State.Backups.Runs = append(p.State.Backups.Runs, run)
	return run
}

// databaseOn returns the slot whose database has files in a unit, and all of that database's files. Without one, files is nil.
func (inv *inventory) databaseOn(u *unit) (s slot, files []*unit) {
	for _, m := range u.writers() {
		if files := inv.databaseFiles(m.slot, presetOf(m.service)); m.serves() && slices.Contains(files, u) {
			return m.slot, files
		}
	}
	return slot{}, nil
}

// orderVerification is order for a verification. It runs where the data is now.
func (p *pass) orderVerification(run *tugv1.BackupRun, units []*unit) []*tugv1.BackupRun {
	b := run.Verify[0]
	u := units[max(0, slices.IndexFunc(units, func(u *unit) bool { return u.Name == b.Name && (u.Place == nil) == (b.Place == nil) }))]
	run.Node = u.Node
	units = slices.DeleteFunc(units, func(other *unit) bool { return other.Node != u.Node })
	run.Names = state.Union(namesOf(units), nil)

	order := &tugv1.BackupOrder{Verify: run.Verify, Timeout: timeoutOf(units)}
	switch s, files := p.databaseOn(u); {
	case !isDump(b) && files != nil:
		order.Start, order.Slot = s.service.Name, s.number
	case isDump(b) && b.Place != nil:
		dump, err := p.loaderOf(u, b)
		if err != nil && !p.Deploying() {
			return p.fail(run, err.Error())
		} else if err != nil {
			return []*tugv1.BackupRun{run}
		}
		order.Dumps = append(order.Dumps, dump)
	// A command's dump that covers no data may be of something that a scratch container cannot reach, so it is only read.
	case isDump(b) && b.Preset != "" && u.dump.GetPreset() == b.Preset:
		order.Dumps = append(order.Dumps, &tugv1.Dump{Service: u.dump.Service, Slot: u.dump.Slot, Preset: b.Preset})
	}
	if service, _ := scratchSlot(order); service != "" && !p.Deploying() && scratchModel(&p.Project, run.Node, order) == nil {
		return p.fail(run, fmt.Sprintf("%s has no container on %s to test the backup with; start the service first", service, run.Node))
	}
	return p.issue(run, order, units)
}

// scratchSlot returns the slot that an order starts on a scratch copy. The service is empty if there is none.
func scratchSlot(order *tugv1.BackupOrder) (service string, number uint32) {
	if len(order.Verify) > 0 && len(order.Dumps) > 0 {
		return order.Dumps[0].Service, order.Dumps[0].Slot
	}
	return order.Start, order.Slot
}

// scratchModel returns the container after which an order's scratch container is made, or nil.
func scratchModel(p *state.Project, node string, order *tugv1.BackupOrder) *tugv1.Container {
	service, number := scratchSlot(order)
	for _, c := range p.State.Containers {
		if r := c.Replica; r.Service == service && r.Slot == number && r.Node == node && !targets.Leaving(c) {
			return c
		}
	}
	return nil
}

// endVerification is end for a verification. One that came to no result leaves the last result standing.
func (p *pass) endVerification(run *tugv1.BackupRun, progress *tugv1.BackupProgress) []*tugv1.BackupRun {
	problem, verified := line(progress.VerifyProblem), index(run.Verify)
	var records []*tugv1.Backup
	for _, b := range p.Catalog {
		if verified[idOf(b)] == nil {
			continue
		}
		b = proto.CloneOf(b)
		b.Remarks = cmp.Or(b.Remarks, &tugv1.BackupRemarks{})
		if progress.Inconclusive {
			b.Remarks.VerifyObstacle = cmp.Or(problem, run.Node+" gave no reason")
		} else {
			b.VerifiedAt, b.Remarks.VerifyProblem, b.Remarks.VerifyObstacle = timestamp(p.World.Now), problem, ""
		}
		records = append(records, b)
	}
	if len(records) == 0 {
		return nil
	}
	p.Catalog = Add(p.Catalog, records...)
	p.Ended = append(p.Ended, Outcome{Node: run.Node, Verification: true, Records: records})
	if !progress.Inconclusive {
		return nil
	}
	return p.retry(run, run.Names)
}
