package simulation

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

const (
	ruleOnce      = "the rule that a due time starts at most one run"
	ruleOverlap   = "the rule that a job never has two runs at once"
	ruleAccounted = "the rule that no due time passes without a record"
	ruleResult    = "the rule that a run's record says what happened"

	// nightly is the job with triggers in random files.
	nightly     = "nightly"
	everyMinute = "* * * * *"
	// longRun is how long the image "longjob" runs.
	longRun = 150 * time.Second

	runSucceeded = tugv1.JobRunState_JOB_RUN_STATE_SUCCEEDED
	runFailed    = tugv1.JobRunState_JOB_RUN_STATE_FAILED
	runTimedOut  = tugv1.JobRunState_JOB_RUN_STATE_TIMED_OUT
	runLost      = tugv1.JobRunState_JOB_RUN_STATE_LOST
	runStopped   = tugv1.JobRunState_JOB_RUN_STATE_STOPPED
	runSkipped   = tugv1.JobRunState_JOB_RUN_STATE_SKIPPED
	runMissed    = tugv1.JobRunState_JOB_RUN_STATE_MISSED
)

// asJob gives a service triggers. With no schedule it runs only on request.
func asJob(schedules ...*tugv1.JobSchedule) option {
	return func(s *tugv1.Service) {
		s.Kind, s.Placement.Replicas = tugv1.ServiceKind_SERVICE_KIND_JOB, new(uint32(1))
		s.Triggers, s.Container.Restart = &tugv1.Triggers{Schedules: schedules}, tugv1.RestartPolicy_RESTART_POLICY_NO
	}
}

// randomJob makes a service a job that runs every minute.
func (g fileGenerator) randomJob(s *tugv1.Service) {
	s.Container.Image, s.Placement = pick(g.random, []string{"job:0", "job:0", "longjob:0", "badjob:0"}), &tugv1.Placement{}
	asJob(&tugv1.JobSchedule{Cron: everyMinute, Queue: g.random.oneIn(2), SkipMissed: g.random.oneIn(2)})(s)
	if s.Container.Image == "longjob:0" {
		s.Triggers.Timeout = durationpb.New(pick(g.random, []time.Duration{20 * time.Second, 70 * time.Second}))
	}
}

// runJob returns the run's ID, or "" if the request was refused or not answered.
func (o *operatorClient) runJob(c *controller, project, job string) string {
	request := &tugv1.RunJobRequest{Project: project, Job: job, RequestId: fmt.Sprint(o.random.Uint64())}
	var first, second *tugv1.JobRun
	_ = o.operatorCall(c, "job run "+job+" -p "+project, func() (err error) { // The runs are nil after an error.
		if first, err = c.Jobs.Run(operator, request); err == nil {
			second, err = c.Jobs.Run(operator, request)
		}
		return err
	})
	if second != nil && second.Id != first.Id {
		o.fail(ruleOnce, "a repeated request made the run %s after %s", second.Id, first.Id)
	}
	return first.GetId()
}

// startRun is called when a run's container has started.
func (a *agents) startRun(m *machine, s *nodeProject, c *container) {
	a.check.jobs.checkStart(m, s, c)
	if strings.HasPrefix(c.plan.Spec.Image, "longjob") {
		c.nextAt = c.startedAt.Add(longRun)
	}
	if timeout := c.plan.Run.Timeout; timeout != nil && c.startedAt.Add(timeout.AsDuration()).Before(c.nextAt) {
		c.nextAt, c.overdue = c.startedAt.Add(timeout.AsDuration()), true
	}
}

// finishRun ends a run that has had its time, or that Docker has refused.
func (a *agents) finishRun(s *nodeProject, c *container) {
	switch {
	case c.startedAt.IsZero():
		c.endRun(runFailed, nil)
	case c.overdue:
		c.endRun(runTimedOut, new(int32(143)))
	case c.state == failed:
		c.endRun(runFailed, new(int32(1)))
	default:
		c.endRun(runSucceeded, new(int32(0)))
	}
	a.check.jobs.results[runID{s.project, c.plan.Run.Id}] = c.outcome.State
}

func (c *container) endRun(as tugv1.JobRunState, code *int32) {
	if c.state, c.outcome = failed, (&tugv1.RunOutcome{State: as, ExitCode: code}); as == runSucceeded {
		c.state = done
	}
	if !c.startedAt.IsZero() {
		c.outcome.StartedAt = timestamppb.New(c.startedAt)
	}
}

type runID struct{ project, id string }

type jobID struct{ project, name string }

type dueTime struct {
	jobID
	unix int64
}

// jobChecker compares the stored runs with the containers that really start, and with the clock.
type jobChecker struct {
	*cluster
	stored *storedState
	// dueOf has the due time of each scheduled run, and accounted each due time that some record covers.
	dueOf     map[runID]dueTime
	accounted map[dueTime]bool
	// started has the runs that have started, usedBy the run that each due time has started, and results how runs really ended.
	started map[runID]bool
	usedBy  map[dueTime]string
	results map[runID]tugv1.JobRunState
	// recorded has the last stored result of each run.
	recorded map[runID]tugv1.JobRunState
	// checkedUpTo has the jobs that are due every minute, each with the time up to which every minute is accounted for.
	checkedUpTo map[jobID]time.Time
}

func newJobChecker(cl *cluster, stored *storedState) *jobChecker {
	return &jobChecker{
		cluster: cl, stored: stored, dueOf: map[runID]dueTime{}, accounted: map[dueTime]bool{},
		started: map[runID]bool{}, usedBy: map[dueTime]string{}, results: map[runID]tugv1.JobRunState{},
		recorded: map[runID]tugv1.JobRunState{}, checkedUpTo: map[jobID]time.Time{},
	}
}

func (ch *jobChecker) noteRun(project string, run *tugv1.JobRun) {
	if run.Due == nil {
		return
	}
	due := dueTime{jobID{project, run.Job}, run.Due.Seconds}
	ch.dueOf[runID{project, run.Id}] = due
	for range max(run.Missed, 1) {
		ch.accounted[due] = true
		due.unix += 60
	}
}

// noteState is called when a project's record is stored. It may be nil.
func (ch *jobChecker) noteState(project string, state *tugv1.ProjectState) {
	followed := map[jobID]bool{}
	for _, job := range state.GetJobs() {
		for _, open := range job.Runs {
			ch.noteRun(project, open.Run)
		}
		if id := (jobID{project, job.Name}); len(job.Schedules) == 1 && job.Schedules[0].Cron == everyMinute {
			if followed[id] = true; ch.checkedUpTo[id].IsZero() {
				ch.checkedUpTo[id] = time.Now()
			}
		}
	}
	for id := range ch.checkedUpTo {
		if id.project == project && !followed[id] {
			delete(ch.checkedUpTo, id)
		}
	}
}

// checkHistory is called when a job's history is stored.
func (ch *jobChecker) checkHistory(project string, history *tugv1.JobHistory) {
	for _, run := range slices.Backward(history.Runs) {
		id := runID{project, run.Id}
		if ch.recorded[id] == run.State {
			continue
		}
		ch.noteRun(project, run)
		ch.recorded[id] = run.State
		ch.counts["runs of jobs: "+strings.ToLower(strings.TrimPrefix(run.State.String(), "JOB_RUN_STATE_"))]++
		ch.trace.add(run.Reason, "%s: the run %s of %s is %s", project, run.Id, run.Job, run.State)
		switch run.State {
		case runSucceeded, runFailed, runTimedOut:
			if ch.results[id] != run.State && (ch.started[id] || run.State != runFailed) {
				ch.fail(ruleResult, "the run %s of %s is recorded as %s, and was %s", run.Id, project, run.State, ch.results[id])
			}
		case runSkipped, runMissed:
			if ch.started[id] {
				ch.fail(ruleResult, "the run %s of %s is recorded as %s, and has started", run.Id, project, run.State)
			}
		}
	}
}

// checkStart is called when a run's container starts.
func (ch *jobChecker) checkStart(m *machine, s *nodeProject, c *container) {
	id, at := runID{s.project, c.plan.Run.Id}, containerAt(s.project, m.name, c.plan.Key)
	if result := ch.recorded[id]; ch.started[id] || result == runSkipped || result == runMissed {
		ch.fail(ruleOnce, "%s starts the run %s, which has started before or was %s", at, id.id, result)
	}
	ch.started[id] = true
	if due, scheduled := ch.dueOf[id]; scheduled {
		if other := ch.usedBy[due]; other != "" {
			ch.fail(ruleOnce, "%s starts the run %s for the time of the run %s", at, id.id, other)
		}
		ch.usedBy[due] = id.id
	}
	// A node that was removed, or that follows a plan from before a restore, is out of the leader's hands.
	obeys := func(m *machine) bool {
		return ch.stored.keys[m.name] == m.key && m.projects[s.project] != nil && m.projects[s.project].plannedAt.After(ch.stored.restoredAt)
	}
	for _, other := range ch.machines {
		if !obeys(m) || !obeys(other) {
			continue
		}
		for _, old := range other.projects[s.project].containers {
			if old != c && old.plan.Key.Service == at.Service && old.running() && old.startedAt.After(ch.stored.restoredAt) {
				ch.fail(ruleOverlap, "%s starts while a run is under way on %s", at, other.name)
			}
		}
	}
}

// checkAccounted is called every second.
func (ch *jobChecker) checkAccounted() {
	for id, from := range ch.checkedUpTo {
		// Nothing is caught up after a restore.
		if heldAt := ch.stored.project(id.project).heldAt; ch.stored.held(id.project) || from.Before(heldAt.Add(reactionTime)) && !heldAt.IsZero() {
			ch.checkedUpTo[id] = time.Now()
			continue
		}
		minute := from.Truncate(time.Minute).Add(time.Minute)
		if time.Since(later(minute, ch.leaderlessAt)) < reactionTime {
			continue
		}
		if ch.checkedUpTo[id] = minute; !ch.accounted[dueTime{id, minute.Unix()}] {
			ch.fail(ruleAccounted, "%s of %s has no record for %s", id.name, id.project, minute.Format(time.TimeOnly))
		}
		ch.counts["due times accounted for"]++
	}
}
