package simulation

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/tugctl/tug/controller/internal/jobs"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

func minutely() *tugv1.JobSchedule { return &tugv1.JobSchedule{Cron: everyMinute} }

// runsOfJob returns nightly's runs as an operator sees them, the newest first.
func runsOfJob(w *world) (runs []*tugv1.JobRun) {
	w.control.call(func() {
		if list, err := w.leader.Jobs.List(shop, nightly); err == nil {
			runs = list[0].Runs
		}
	})
	return runs
}

func recorded(count int, state tugv1.JobRunState) condition {
	return condition{fmt.Sprintf("%d runs are %s", count, state), func(w *world) bool {
		return w.leader.answers() && len(slices.DeleteFunc(runsOfJob(w), func(r *tugv1.JobRun) bool { return r.State != state })) == count
	}}
}

func started(count int) condition {
	return condition{fmt.Sprintf("%d runs have started", count), func(w *world) bool { return len(w.check.jobs.started) == count }}
}

func statusIs(text string, test func(*tugv1.ProjectStatus) bool) condition {
	return condition{text, func(w *world) (holds bool) {
		w.control.call(func() {
			view, err := w.leader.Projects.View(shop)
			holds = err == nil && test(view.Status)
		})
		return holds
	}}
}

func (s *scenario) runJob() string { return s.w.runJob(s.w.leader, shop, nightly) }

// runJobScenario has one timing, since each of these takes minutes.
func runJobScenario(t *testing.T, script func(*scenario)) {
	t.Parallel()
	runTiming(t, 1, script)
}

func TestRunsLeaveTheNeighboursAlone(t *testing.T) {
	runJobScenario(t, func(s *scenario) {
		s.startNodes(2)
		plan := s.startDeploy(s.file(web("app:1", onNodes("a")), service(nightly, "job:1", asJob(minutely()), onNodes("b"))))
		if c := plan.Changes[0]; !c.Triggered || c.NextRun.AsTime().Sub(time.Now().Truncate(time.Minute)) != time.Minute {
			t.Errorf("the plan has %v", c)
		}
		s.waitUntil(releaseSucceeded(1))
		s.wait(5 * time.Second)
		s.expect(started(0), statusIs("the idle job is neither a replica nor waited for", func(status *tugv1.ProjectStatus) bool {
			return len(status.Replicas) == 1 && len(status.WaitingFor) == 0 && status.Jobs[0].Next != nil
		}))
		before := s.w.machine("a").projects[shop].plan
		s.expectFromNowOn(condition{"a keeps its plan", func(w *world) bool { return proto.Equal(w.machine("a").projects[shop].plan, before) }})
		s.waitUntil(recorded(2, runSucceeded))
	})
}

func TestARunThatHangsDoesNotSkipTimesInSilence(t *testing.T) {
	runJobScenario(t, func(s *scenario) {
		s.startNodes(1)
		s.deploy(s.file(service(nightly, "longjob:1", asJob(&tugv1.JobSchedule{Cron: "0 */2 * * *"}))))
		s.runJob()
		s.waitUntil(started(1))
		for _, c := range containersOf(s.w, nightly, "a") {
			c.nextAt = time.Now().Add(jobs.StuckAfter + 3*time.Hour)
		}
		s.wait(jobs.StuckAfter - time.Minute)
		s.expect(recorded(2, runSkipped), recorded(0, runMissed))
		s.expectWithin(2*time.Hour+time.Minute, recorded(1, runMissed))
		s.expectWithin(time.Hour+time.Minute, recorded(1, runSucceeded))
	})
}

func TestDeploysSpareARunAndJobsKeepTheLastGoodRelease(t *testing.T) {
	runJobScenario(t, func(s *scenario) {
		s.startNodes(1)
		s.deploy(s.file(web("app:1"), service(nightly, "longjob:1", asJob())))
		s.runJob()
		s.waitUntil(runs(1, nightly, "longjob:1"))
		s.deploy(s.file(web("app:2"), service(nightly, "longjob:2", asJob())))
		s.expect(runs(1, nightly, "longjob:1"))
		s.expectWithin(longRun, recorded(1, runSucceeded))

		s.startDeploy(s.file(web("slow:3"), service(nightly, "longjob:3", asJob())))
		s.waitUntil(runs(1, "web", "slow:3"))
		s.runJob()
		s.expectWithin(reactionTime, runs(1, nightly, "longjob:2"))
		s.waitUntil(releaseFailed(3))
		s.expect(runs(1, nightly, "longjob:2"))

		s.deploy(s.file(web("app:2")))
		s.expect(not(exists(nightly, "a")))
	})
}

func TestARunWaitsForAMigrationAndABadImageFailsTheDeploy(t *testing.T) {
	runJobScenario(t, func(s *scenario) {
		s.startNodes(1)
		file := func(migration, job string) *tugv1.Project {
			return s.file(service("migrate", migration), web("app:1", afterMigration), service(nightly, job, asJob()))
		}
		s.deploy(file("job:1", "job:1"))
		s.startDeploy(file("job:1", "missing:2"))
		s.waitUntil(releaseFailed(2))

		s.hangStarts("a")
		s.startDeploy(file("job:3", "job:3"))
		s.waitUntil(runs(1, "migrate", "job:3"))
		s.runJob()
		s.wait(20 * time.Second)
		s.expect(started(0))
		s.heal("a")
		s.waitUntil(recorded(1, runSucceeded))
	})
}

func TestAPowerCutLosesARunAndRepeatsNothing(t *testing.T) {
	runJobScenario(t, func(s *scenario) {
		s.startNodes(1)
		s.deploy(s.file(service(nightly, "longjob:1", asJob())))
		s.runJob()
		s.waitUntil(started(1))
		s.powerOff("a")
		s.wait(5 * time.Second)
		s.heal("a")
		s.waitUntil(recorded(1, runLost))
		s.expect(started(1), statusIs("the status names the run", func(status *tugv1.ProjectStatus) bool {
			return status.Jobs[0].Failure.GetState() == runLost && len(status.Warnings) == 1
		}))
	})
}

func TestAJobWaitsForItsRunOnALostNode(t *testing.T) {
	runJobScenario(t, func(s *scenario) {
		s.startNodes(3)
		s.labelSSD("b")
		s.deploy(s.file(service(nightly, "longjob:1", asJob(minutely()), onSSD)))
		s.labelSSD("c")
		s.waitUntil(runsOn("b", 1, nightly, "longjob:1"))
		s.cutOff("b")
		s.expectWithin(3*time.Minute, recorded(1, runMissed))
		s.expect(nodeLost("b"), started(1))
		s.removeNode("b")
		s.expectWithin(reactionTime, runsOn("c", 1, nightly, "longjob:1"))
		s.expect(recorded(1, runLost))
	})
}

func TestAJobLeavesASilentNodeWhenItIsDue(t *testing.T) {
	runJobScenario(t, func(s *scenario) {
		s.startNodes(3)
		s.labelSSD("b")
		s.deploy(s.file(web("app:1", onNodes("a")), service(nightly, "job:1", asJob(minutely()), onSSD)))
		s.labelSSD("c")
		s.wait(5 * time.Second)
		s.freeze("b")
		s.waitUntil(recorded(1, runSucceeded))
	})
}

func TestMissedTimes(t *testing.T) {
	for skip, want := range map[bool]struct{ started, missed int }{false: {1, 2}, true: {0, 3}} {
		t.Run(fmt.Sprint("skip=", skip), func(t *testing.T) {
			runJobScenario(t, func(s *scenario) {
				s.startNodes(1)
				// The leader returns at 7:30, more than a minute after the last of three times.
				s.deploy(s.file(service(nightly, "job:1", asJob(&tugv1.JobSchedule{Cron: "*/2 * * * *", SkipMissed: skip}))))
				s.killLeader(time.Until(s.w.began.Add(450 * time.Second)))
				s.wait(time.Until(s.w.began.Add(470 * time.Second)))
				s.expect(started(want.started), recorded(1, runMissed))
				if runs := runsOfJob(s.w); int(runs[len(runs)-1].Missed) != want.missed {
					t.Errorf("the runs are %v, want %d missed times", runs, want.missed)
				}
			})
		})
	}
}

func TestTimesThatComeDuringARun(t *testing.T) {
	runJobScenario(t, func(s *scenario) {
		s.startNodes(1)
		s.deploy(s.file(service(nightly, "longjob:1", asJob(minutely()))))
		s.expectWithin(4*time.Minute, recorded(1, runSucceeded))
		s.expect(recorded(2, runSkipped), started(1))

		queued := service(nightly, "longjob:1", asJob(&tugv1.JobSchedule{Cron: everyMinute, Queue: true}))
		queued.Triggers.Timeout = durationpb.New(70 * time.Second)
		s.deploy(s.file(queued))
		s.waitUntil(recorded(1, runTimedOut))
		s.expectWithin(reactionTime, started(3))
		s.expect(recorded(2, runSkipped))

		for range jobs.MaxOpen - 1 {
			if s.runJob() == "" {
				t.Fatal("a run is refused though the queue has room")
			}
		}
		if s.runJob() != "" {
			t.Error("the queue has no limit")
		}
		for _, run := range runsOfJob(s.w)[:jobs.MaxOpen] {
			s.w.control.call(func() {
				_, err := s.w.leader.Jobs.Stop(operator, &tugv1.StopJobRunRequest{Project: shop, Job: nightly, Run: run.Id})
				s.w.must(err)
			})
		}
		s.expectWithin(reactionTime, recorded(jobs.MaxOpen, runStopped))
		s.expect(started(3), runs(0, nightly, "longjob:1"))
	})
}

func TestARunWaitsOnlySoLongForADependency(t *testing.T) {
	runJobScenario(t, func(s *scenario) {
		s.startNodes(3)
		s.deploy(s.file(service("db", "app:1", withVolume, onNodes("b")), service(nightly, "job:1", asJob(), needsHealthy("db"), onNodes("a"))))
		s.powerOff("b")
		s.waitUntil(nodeLost("b"))
		s.runJob()
		s.wait(jobs.DependencyPatience - reactionTime)
		s.expect(started(0))
		s.expectWithin(2*reactionTime, started(1))
	})
}

func TestARestoredControllerRepeatsAndCatchesUpNothing(t *testing.T) {
	runJobScenario(t, func(s *scenario) {
		s.startNodes(1)
		s.deploy(s.file(web("app:1"), service(nightly, "job:1", asJob(&tugv1.JobSchedule{Cron: "1-3 * * * *"}))))
		s.waitUntil(started(1))
		s.w.takeBackup()
		s.wait(150 * time.Second)
		s.expect(started(3))
		s.w.restore()
		s.waitUntil(recorded(1, runLost))
		s.wait(20 * time.Second)
		s.expect(started(3), recorded(0, runMissed))
		s.runJob()
		s.waitUntil(recorded(1, runSucceeded))
	})
}

func TestAMoveWaitsForARunThatWritesToTheData(t *testing.T) {
	runJobScenario(t, func(s *scenario) {
		s.startNodes(2)
		job := service(nightly, "longjob:1", asJob(), withVolume)
		job.Triggers.Timeout = durationpb.New(20 * time.Second)
		s.deploy(s.file(job))
		s.runJob()
		s.waitUntil(runsOn("a", 1, nightly, "longjob:1"))
		s.wait(time.Second)
		move := s.move("b")
		s.runJob()
		s.waitUntil(releaseSucceeded(move))
		s.expect(recorded(1, runTimedOut))
		s.waitUntil(runsOn("b", 1, nightly, "longjob:1"))
	})
}
