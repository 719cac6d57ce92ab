// Package jobs owns the runs of the jobs that have triggers: which due time starts one, when it is launched, how it has
// ended, and which are remembered. It does no I/O and has no clock.
//
// A due time is used up in the write that records its run, and a run is launched in the write that adds its container,
// so no leader can do either twice. The agent starts that container at most once. A job gets no further container
// until its node has confirmed that the last one is gone.
package jobs

import (
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/tugctl/tug/controller/internal/state"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

const (
	waiting   = tugv1.JobRunState_JOB_RUN_STATE_WAITING
	running   = tugv1.JobRunState_JOB_RUN_STATE_RUNNING
	succeeded = tugv1.JobRunState_JOB_RUN_STATE_SUCCEEDED
	failed    = tugv1.JobRunState_JOB_RUN_STATE_FAILED
	timedOut  = tugv1.JobRunState_JOB_RUN_STATE_TIMED_OUT
	lost      = tugv1.JobRunState_JOB_RUN_STATE_LOST
	stopped   = tugv1.JobRunState_JOB_RUN_STATE_STOPPED
	skipped   = tugv1.JobRunState_JOB_RUN_STATE_SKIPPED
	missed    = tugv1.JobRunState_JOB_RUN_STATE_MISSED
)

const (
	// MaxOpen is how many runs a job may have that have not ended.
	MaxOpen = 10
	// DependencyPatience is how long a run waits for its depends_on. It then starts all the same.
	DependencyPatience = 5 * time.Minute
	// StartPatience is how long a node gets to start a run, and how long a run that expires waits to be launched.
	StartPatience = 10 * time.Minute
	// StuckAfter is how long a run may keep later times from starting before they count as missed, which is a failure.
	StuckAfter = 6 * time.Hour

	idBase = 36
)

// Result is what Advance has come to.
type Result struct {
	// News are the runs that have ended and that operators should hear of: all but a success that follows no failure.
	News []*tugv1.JobRun
	// Next is when to call again even if no node reports, or the zero time.
	Next time.Time
}

// Advance takes every decision that is due for a project's jobs. generation is the cluster's.
func Advance(d *state.Draft, generation uint64) Result {
	var result Result
	addNew(d, generation)
	for _, record := range d.State.Jobs {
		j := &job{d: d, JobState: record, result: &result}
		if j.Generation != generation {
			j.beginAnew(generation)
		}
		j.followLaunched()
		j.followSchedules()
		j.thinQueue()
		j.launch()
	}
	d.State.Jobs = slices.DeleteFunc(d.State.Jobs, func(record *tugv1.JobState) bool {
		return definitionOf(&d.Project, record.Name) == nil && len(record.Runs) == 0
	})
	maps.DeleteFunc(d.JobHistories, func(name string, _ *tugv1.JobHistory) bool { return d.Job(name) == nil })
	return result
}

// WithholdRestored takes out of some plans the runs of a restored state, which have most likely ended long ago.
// Plans can be sent before Advance has dealt with those.
func WithholdRestored(plans map[string]*tugv1.NodePlan, p *state.Project, generation uint64) {
	for _, plan := range plans {
		plan.Containers = slices.DeleteFunc(plan.Containers, func(c *tugv1.ContainerPlan) bool {
			return c.Run != nil && p.Job(c.Key.Service).GetGeneration() != generation
		})
	}
}

// definitionOf returns a job as its target has it, or nil if there is no such job that has triggers.
func definitionOf(p *state.Project, name string) *tugv1.Service {
	if s := model.Service(p.Definitions[p.State.Services[name]], name); model.IsTriggered(s) {
		return s
	}
	return nil
}

func addNew(d *state.Draft, generation uint64) {
	for name := range d.State.Services {
		if definitionOf(&d.Project, name) != nil && d.Job(name) == nil {
			d.State.Jobs = append(d.State.Jobs, &tugv1.JobState{Name: name, Generation: generation})
		}
	}
	slices.SortFunc(d.State.Jobs, func(a, b *tugv1.JobState) int { return strings.Compare(a.Name, b.Name) })
}

// job is one job of a draft.
type job struct {
	d *state.Draft
	*tugv1.JobState
	result *Result
}

func (j *job) definition() *tugv1.Service { return definitionOf(&j.d.Project, j.Name) }

func (j *job) now() time.Time { return j.d.World.Now }

func (j *job) wakeAt(at time.Time) { j.result.Next = state.Earliest(j.result.Next, at) }

// launched returns the run that has been launched and has not ended, or nil.
func (j *job) launched() *tugv1.OpenRun {
	if len(j.Runs) > 0 && j.Runs[0].Run.State == running {
		return j.Runs[0]
	}
	return nil
}

// waiting returns a copy of the list of runs that have not been launched.
func (j *job) waiting() []*tugv1.OpenRun {
	return slices.DeleteFunc(slices.Clone(j.Runs), func(open *tugv1.OpenRun) bool { return open.Run.State != waiting })
}

// newRun takes its ID from the clock, so that a restored controller or a project of the same name repeats none.
func (j *job) newRun() *tugv1.JobRun {
	s := j.d.State
	s.RunSerial = max(s.RunSerial+1, uint64(j.now().UnixMilli()))
	return &tugv1.JobRun{Id: strconv.FormatUint(s.RunSerial, idBase), Job: j.Name, State: waiting}
}

func serialOf(run *tugv1.JobRun) uint64 {
	serial, _ := strconv.ParseUint(run.Id, idBase, 64) // newRun has made it.
	return serial
}

// end moves a run, which need not be among the open ones, into the history.
func (j *job) end(run *tugv1.JobRun, as tugv1.JobRunState, reason string) {
	j.Runs = slices.DeleteFunc(j.Runs, func(open *tugv1.OpenRun) bool { return open.Run == run })
	run.State, run.Reason = as, reason
	if run.EndedAt == nil {
		run.EndedAt = timestamppb.New(j.now())
	}
	if as != succeeded || Failure(&j.d.Project, j.Name) != nil {
		j.result.News = append(j.result.News, run)
	}
	j.d.JobHistories[j.Name] = withRun(j.d.JobHistories[j.Name], run)
}

// beginAnew gives up what a restored state says was under way or still to come.
func (j *job) beginAnew(generation uint64) {
	const reason = "the controller was restored from a backup that does not say how it ended"
	if open := j.launched(); open != nil {
		j.stop(open, lost, reason)
	}
	for _, open := range j.waiting() {
		j.end(open.Run, lost, reason)
	}
	j.Generation, j.Schedules = generation, nil
}
