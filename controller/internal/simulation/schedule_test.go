package simulation

import (
	"maps"
	"slices"
	"time"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	ids "github.com/tugctl/tug/internal/volume"
)

const (
	ruleDue       = "the rule that each due time starts at most one backup"
	ruleRetention = "the rule that the last good backup is never expired"
)

// backupChecker checks when backups begin, and which are removed. Every schedule here is due each minute.
type backupChecker struct {
	*cluster
	// usedAt holds, by project, the last due time that has started a run.
	usedAt map[string]time.Time
	// asking is set while an operator's `backup run` is being answered.
	asking bool
}

// checkRuns is called with each change of a project's record.
func (ch *backupChecker) checkRuns(before, after *tugv1.ProjectState) {
	earlier, seen := before.GetBackups().GetRuns(), map[string]bool{}
	for _, run := range earlier {
		seen[run.Id] = true
	}
	for _, run := range after.GetBackups().GetRuns() {
		if seen[run.Id] || len(run.Verify) > 0 {
			continue
		}
		seen[run.Id] = true
		replaced := slices.ContainsFunc(earlier, func(old *tugv1.BackupRun) bool {
			return !slices.ContainsFunc(after.Backups.Runs, func(other *tugv1.BackupRun) bool { return other.Id == old.Id })
		})
		// A leader may stall between a decision and its write, so the ID says when that was.
		due := ids.IDTime(run.Id).Truncate(time.Minute)
		switch {
		case run.Asked && ch.asking:
			ch.counts["backups begun: on request"]++
		case run.Failures > 0 && replaced:
			ch.counts["backups begun: as a retry"]++
		case due.After(ch.usedAt[after.Name]):
			ch.counts["backups begun: when due"]++
			ch.usedAt[after.Name] = due
		default:
			ch.fail(ruleDue, "%s begins the backup %s, and has had one for %s", after.Name, run.Id, due.Format(time.TimeOnly))
		}
	}
}

// checkExpiry is called before some snapshots are removed. A backup is good until the catalog tells of a failed verification.
func (ch *backupChecker) checkExpiry(project string, catalog, expired []*tugv1.Backup) {
	for _, b := range slices.Backward(ch.marks(project)) {
		same := func(other *tugv1.Backup) bool { return other.Snapshot == b.Snapshot }
		if i := slices.IndexFunc(catalog, same); i < 0 || catalog[i].Remarks.GetVerifyProblem() != "" {
			continue
		}
		if slices.ContainsFunc(expired, same) {
			ch.fail(ruleRetention, "the backup %s of %s is expired", b.Id, project)
		}
		return
	}
}

// marks returns the records that a project's repository holds, the oldest first.
func (cl *cluster) marks(project string) (found []*tugv1.Backup) {
	for _, id := range slices.Sorted(maps.Keys(cl.repository)) {
		if mark := cl.repository[id].mark; mark.Project == project {
			found = append(found, mark)
		}
	}
	slices.SortStableFunc(found, func(a, b *tugv1.Backup) int { return a.TakenAt.AsTime().Compare(b.TakenAt.AsTime()) })
	return found
}

// keepRepositories does the work of the leader's keeper: it reads the marks, and removes what retention has expired.
func (w *world) keepRepositories(c *controller) {
	for _, project := range projectNames {
		var catalog, expired []*tugv1.Backup
		// After an error the leader has ended, and nothing is expired.
		w.control.call(func() {
			_ = c.Backups.Import(project, w.marks(project), time.Now())
			catalog, _ = c.Backups.List(project)
			expired, _ = c.Backups.Expired(project)
		})
		w.check.backups.checkExpiry(project, catalog, expired)
		for _, b := range expired {
			w.note("the backup %s of %s is removed", b.Id, project)
			w.counts["backups expired"]++
			delete(w.repository, b.Snapshot)
		}
		w.control.call(func() { _ = c.Backups.Drop(project, expired) })
	}
}
