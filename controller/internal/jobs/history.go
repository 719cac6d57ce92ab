package jobs

import (
	"slices"

	"github.com/tugctl/tug/controller/internal/state"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// A history keeps so many runs that were launched, and so many that never were. They are counted apart,
// so that the times which a long run skips do not push out the real runs.
const (
	KeptLaunched   = 20
	KeptUnlaunched = 10
)

// withRun returns another history, which begins with a run. A history is stored before the project's record, so after a
// change of leader it may have the run already.
func withRun(history *tugv1.JobHistory, run *tugv1.JobRun) *tugv1.JobHistory {
	others := slices.DeleteFunc(slices.Clone(history.GetRuns()), func(old *tugv1.JobRun) bool { return old.Id == run.Id })
	all := slices.Insert(others, 0, run)
	verdict := lastVerdict(all)
	room := map[bool]int{true: KeptLaunched, false: KeptUnlaunched}
	return &tugv1.JobHistory{Runs: slices.DeleteFunc(all, func(r *tugv1.JobRun) bool {
		launched := r.Node != ""
		room[launched]--
		return room[launched] < 0 && r != verdict
	})}
}

// lastVerdict returns the first of some runs that says whether their job works, or nil.
func lastVerdict(runs []*tugv1.JobRun) *tugv1.JobRun {
	for _, run := range runs {
		if run.State != skipped && run.State != stopped {
			return run
		}
	}
	return nil
}

// Failure returns a job's last run that failed, timed out, was lost or was missed. It is nil if there is none, or a run
// has succeeded since.
func Failure(p *state.Project, job string) *tugv1.JobRun {
	if run := lastVerdict(p.JobHistories[job].GetRuns()); run.GetState() != succeeded {
		return run
	}
	return nil
}
