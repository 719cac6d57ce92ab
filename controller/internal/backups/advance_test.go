package backups_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"
	"pgregory.net/rapid"

	"github.com/tugctl/tug/controller/internal/backups"
	"github.com/tugctl/tug/controller/internal/release"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/schedule"
	"github.com/tugctl/tug/internal/volume"
)

const (
	atOne  = `backup {schedule: "0 13 * * *" verify: "never"}`
	noCopy = "there is no second copy of x until a backup succeeds; `tugctl backup run` takes one now"
)

var app = service("app", "app", "x:/x")

func TestNothingRunsWithoutADestination(t *testing.T) {
	w := newWorld(t)
	w.in.Destination = nil
	same(t, w.deploy(service("app", "app", "x:/x y:/y ext:/e"), `volumes {name: "ext" external: true}`))
	w.notes(
		"there is no second copy of x, y; `tugctl backup init` sets up daily backups",
		"no backup is taken of ext, since an external volume is backed up only on request; set x-tug.backup to true or false on the volume")
	if _, err := backups.Run(w.draft(), w.in, nil); !errors.Is(err, backups.ErrNoDestination) || !w.next.IsZero() || w.project.State.Backups != nil {
		t.Errorf("got %v, an alarm at %v and the schedule %v", err, w.next, w.project.State.Backups)
	}
}

func TestAProjectWithoutDataHasNoSchedule(t *testing.T) {
	w := newWorld(t)
	w.deploy(service("web", "app", ""))
	if !w.next.IsZero() || w.project.State.Backups != nil {
		t.Errorf("it has an alarm at %v and the schedule %v", w.next, w.project.State.Backups)
	}
	same(t, w.run().Notices, "p has no data to back up")
}

func TestAReleaseOfDataAloneDoesNotRepeatWhatBackupsPause(t *testing.T) {
	w := newWorld(t)
	w.deploy(app)
	same(t, w.release(release.Request{Project: w.project.Current(), KeepImages: true, DataOnly: true, Timeout: time.Hour}))
}

func TestByDefaultDataIsBackedUpDailyAndVerifiedMonthly(t *testing.T) {
	w := newWorld(t)
	same(t, w.deploy(app), "a backup pauses app for up to 5s to copy x; x-tug.backup.max_pause sets the limit")
	w.notes(noCopy)
	w.wait(day)
	w.notes()
	w.transcript = nil
	w.wait(365 * day)
	counts := map[string]int{}
	for _, line := range w.transcript {
		counts[line]++
	}
	if counts["x was taken"] != 365 || counts["x passed its verification"] != 12 {
		t.Errorf("in a year: %v", counts)
	}
}

func TestAChangeToTheFileAloneChangesTheSchedule(t *testing.T) {
	w := newWorld(t)
	w.deploy(app, atOne)
	w.deploy(app, `backup {schedule: "30 12 * * *"}`)
	w.wait(45 * time.Minute)
	w.saw("a: x", "x was taken")
}

// However long no controller leads, and however often one steps, the due times since the last step begin one run.
func TestEachDueTimeBeginsAtMostOneRun(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.SampledFrom([]string{"@hourly", "@daily", "@weekly", "30 2 * * *", "*/20 9-17 * * 1-5"}).Draw(t, "schedule")
		due, err := schedule.Parse(text)
		if err != nil {
			t.Fatal(err)
		}
		w := newWorld(t)
		w.deploy(app, fmt.Sprintf(`backup {schedule: %q verify: "never"}`, text))
		latest, want := w.now, 0
		for _, minutes := range rapid.SliceOfN(rapid.IntRange(-90, 3000), 1, 15).Draw(t, "steps") {
			// A new leader has only the stored state, and its clock may be behind.
			w.now, w.project.Reports = w.now.Add(time.Duration(minutes)*time.Minute), map[string]*tugv1.Report{}
			w.settle()
			if !due.Spread("p").Next(latest).After(w.now) {
				want++
			}
			if w.now.After(latest) {
				latest = w.now
			}
			if next := due.Spread("p").Next(latest); len(w.orders) != want || len(w.in.Catalog) != want || !w.next.Equal(next) {
				t.Fatalf("%d orders, %d records and an alarm at %v, want %d and %v", len(w.orders), len(w.in.Catalog), w.next, want, next)
			}
		}
	})
}

func TestAScheduleFollowsItsTimeZone(t *testing.T) {
	w := newWorld(t)
	w.deploy(app, `backup {schedule: "0 1 * * *" timezone: "Asia/Kolkata" verify: "never"}`)
	same(t, []string{w.next.Format("15:04")}, "19:30")
}

func TestAClockThatComesBackFromFarAheadStopsNoBackups(t *testing.T) {
	w := newWorld(t)
	w.deploy(app, atOne)
	now := w.now
	w.now = now.AddDate(5, 0, 0)
	w.settle()
	w.now = now
	w.settle()
	if w.next.Sub(now) > day {
		t.Errorf("at %v, the next backup is at %v", now, w.next)
	}
}

func TestABackupDatedInTheFutureHidesNoTrouble(t *testing.T) {
	w := newWorld(t)
	w.deploy(app, atOne)
	now := w.now
	w.now = now.AddDate(5, 0, 0)
	w.settle()
	w.now = now
	w.settle()
	w.transcript = nil
	w.wait(day)
	w.saw("a: x", "x was taken")
	if got := backups.Troubles(w.project, w.in, w.now.Add(3*day)); len(got) != 1 || got[0].OverdueSince.IsZero() {
		t.Errorf("three days without a backup give %v", got)
	}
	w.answer = func(*tugv1.BackupOrder) *tugv1.BackupProgress { return &tugv1.BackupProgress{Ended: true} }
	w.wait(day)
	if got := backups.Troubles(w.project, w.in, w.now); len(got) != 1 || got[0].Failed == nil {
		t.Errorf("a failed backup gives %v", got)
	}
}

func TestABackupDatedInTheFutureDoesNotDisplaceTheLastOneTaken(t *testing.T) {
	w := newWorld(t)
	w.deploy(app, `backup {schedule: "0 13 * * *" verify: "never" retention {last: 1}}`)
	now := w.now
	w.now = now.AddDate(5, 0, 0)
	w.settle()
	w.now = now
	w.settle()
	w.wait(2 * day)
	same(t, ids(backups.Expired(w.project, w.in.Catalog)), ids(w.in.Catalog[2:3])...)
}

func TestARestoredClusterMakesUpForNothing(t *testing.T) {
	w := newWorld(t)
	w.deploy(app, atOne)
	w.answer = works
	w.run()
	w.saw("a: x")
	w.now, w.answer = w.now.Add(3*day), w.succeed
	w.in.Generation++
	w.settle()
	w.saw()
}

func TestAFailureIsRetriedAFewTimesAndFewAreKept(t *testing.T) {
	w := newWorld(t)
	w.deploy(service("app", "app", "x:/x y:/y"), atOne)
	w.answer = func(order *tugv1.BackupOrder) *tugv1.BackupProgress {
		progress := w.succeed(order)
		progress.Backups[0].Snapshot, progress.Backups[0].Remarks = "", &tugv1.BackupRemarks{Problem: "no\n\x1b room"}
		return progress
	}
	w.wait(12 * time.Hour)
	w.saw("a: x, y", "x failed", "y was taken", "a: x", "x failed", "a: x", "x failed", "a: x", "x failed")
	w.notes(noCopy, "the last backup of x failed: no room")
	same(t, w.news(w.run("x")).Problems, "x on a: no room")
	w.wait(time.Hour)
	w.saw("a: x", "x failed")
	w.wait(2 * day)
	if failed := slices.DeleteFunc(slices.Clone(w.in.Catalog), backups.Stored); len(failed) != 5 {
		t.Errorf("%d failures are kept", len(failed))
	}
}

func TestANodeThatCannotTakeABackupIsNamed(t *testing.T) {
	for want, spoil := range map[string]func(*world){
		"a has no restic":             func(w *world) { w.nodes["a"].ResticProblem = "has no restic" },
		"a has no rsync":              func(w *world) { w.nodes["a"].RsyncProblem = "has no rsync" },
		"the agent of a is too old":   func(w *world) { w.nodes["a"].Level = 0 },
		"a has been offline for 2h0m": func(w *world) { w.nodes["a"].Online = false },
		"a has been removed;":         func(w *world) { delete(w.nodes, "a") },
		"a has been removed since x": func(w *world) {
			w.project.State.Pins[0].Orphaned, w.nodes["a"].Online, w.project.Reports = true, false, map[string]*tugv1.Report{}
		},
	} {
		t.Run(want, func(t *testing.T) {
			w := newWorld(t)
			w.deploy(app, atOne)
			spoil(w)
			w.wait(3 * time.Hour)
			if len(w.orders) > 0 || len(w.in.Catalog) == 0 || !strings.HasPrefix(w.in.Catalog[0].Remarks.GetProblem(), want) {
				t.Errorf("the orders are %v, and the catalog is %v", w.orders, w.in.Catalog)
			}
		})
	}

	w := newWorld(t)
	w.nodes["a"].RsyncProblem = "has no rsync"
	same(t, w.deploy(service("db", "postgres", pgData)))
	same(t, w.deploy(service("db", "postgres", pgData), app)[1:], "backups will fail, because a has no rsync")
}

func TestAFirstBackupCanBeOverdue(t *testing.T) {
	w := newWorld(t)
	w.answer = works
	w.deploy(app, atOne)
	if got := backups.Troubles(w.project, w.in, w.now); len(got) != 0 {
		t.Errorf("new data gives %v", got)
	}
	w.wait(3 * day)
	if got := backups.Troubles(w.project, w.in, w.now); len(got) != 1 || got[0].OverdueSince.IsZero() {
		t.Errorf("three days without a first backup give %v", got)
	}
}

func TestABusyNodeIsNotGivenUpOnButIsOverdue(t *testing.T) {
	w := newWorld(t)
	w.deploy(app, atOne)
	w.wait(2 * time.Hour)
	w.answer = works
	w.wait(3 * day)
	w.saw("a: x", "x was taken", "a: x")
	w.notes("the backup of x is overdue; `tugctl backup run` shows what it waits for")

	ticket := w.run()
	same(t, ticket.Notices[1:], "this joins the backup of x that is under way")
	same(t, w.news(ticket).WaitingFor, "x on a: copies")
	w.answer = w.succeed
	w.settle()
	w.saw("x was taken")
	if news := w.news(ticket); len(news.WaitingFor)+len(news.Problems) > 0 || !slices.Equal(news.Backups, w.in.Catalog[:1]) {
		t.Errorf("the news is %v", news)
	}
}

func TestADumpGivesWayToARelease(t *testing.T) {
	w := newWorld(t)
	db := service("db", "postgres", pgData)
	w.deploy(app, db)
	w.answer = works
	ticket := w.run()
	w.saw("a: pg, postgres of db for [pg]", "a: x")

	w.deploy(app, db, service("web", "slow", ""))
	if orders := w.plans["a"].Data.Backups; len(orders) != 1 || describe(orders[0]) != "x" {
		t.Errorf("during the release the plan has %v", orders)
	}
	same(t, w.news(ticket).WaitingFor, "pg on a: waits for release 2 to end", "x on a: copies")
	w.deploy(app, db)
	w.saw("a: pg, postgres of db for [pg]")
	w.answer = w.succeed
	w.settle()
	if news := w.news(ticket); len(news.Backups) != 2 || len(news.Problems) > 0 {
		t.Errorf("the news is %v", news)
	}
}

func TestAnOrderGivesWayToATransferAndFollowsItsData(t *testing.T) {
	w := newWorld(t)
	w.deploy(service("app", "app", "x:/x", "placement {}"))
	from := w.project.State.Pins[0].Node
	to := map[string]string{"a": "b", "b": "a"}[from]
	w.answer = works
	ticket := w.run()
	w.saw(from + ": x")

	d := w.draft()
	d.State.Active = &tugv1.ActiveRelease{Transfer: &tugv1.Transfer{}}
	if backups.Advance(d, w.in); len(backups.Orders(&d.Project, w.node)) > 0 || d.State.Backups.Runs[0].Order != nil {
		t.Fatalf("during the transfer the runs are %v", d.State.Backups)
	}
	d.State.Active, w.project, w.answer = nil, &d.Project, w.succeed
	w.move(to)
	w.settle()
	w.saw(to+": x", "x was taken")
	if news := w.news(ticket); len(news.Backups) != 1 || news.Backups[0].Node != to || len(news.Problems) > 0 {
		t.Errorf("the news is %v", news)
	}
}

func TestARunWhoseDataGoesIsCancelled(t *testing.T) {
	w := newWorld(t)
	w.deploy(app)
	w.answer = works
	ticket := w.run()
	w.deploy(service("web", "app", ""))
	same(t, w.news(ticket).Problems, "x on a: it was cancelled, because the data has left the project or is no longer backed up")
}

func TestAPauseThatDoesNotFitIsNotTriedAgain(t *testing.T) {
	w := newWorld(t)
	w.deploy(app)
	w.answer = func(order *tugv1.BackupOrder) *tugv1.BackupProgress {
		progress := w.succeed(order)
		progress.Backups[0].Method, progress.Backups[0].PauseExceeded = live, order.MaxPause
		return progress
	}
	w.run()
	w.answer = w.succeed
	same(t, w.deploy(service("app", "app", "x:/x y:/y")))
	w.run()
	w.run()
	w.saw("a: x", "x was taken, but is not of one instant",
		"a: x, y, pause 0s", "x, y was taken, but is not of one instant", "a: x, y, pause 0s", "x, y was taken, but is not of one instant")
	w.notes(
		"the newest backup of x is not of one instant: an earlier pause did not fit in 5s, so none was tried; raise x-tug.backup.max_pause",
		"the newest backup of y is not of one instant: it is copied together with x, whose pause did not fit, so none was tried; "+
			"raise x-tug.backup.max_pause")

	w.deploy(service("app", "app", "x:/x y:/y"), "backup {max_pause {seconds: 6}}")
	w.run()
	w.saw("a: x, y, pause 6s", "x, y was taken")
	w.notes()
}

func TestVerification(t *testing.T) {
	w := newWorld(t)
	w.deploy(app, service("db", "postgres", pgData+" wal:/var/lib/postgresql/data/pg_wal", commands), service("mongo", "mongo", "m:/data/db"))
	w.run()
	w.transcript, w.answer = nil, works
	ticket := w.verify()
	w.saw("a: verify m, start mongo", "a: verify pg, verify wal, save of db for [pg wal]", "a: verify x")
	var scratch []string
	for _, plan := range w.plans["a"].Scratch {
		scratch = append(scratch, plan.Containers[0].Key.Service)
	}
	same(t, scratch, "mongo", "db")

	w.answer = func(order *tugv1.BackupOrder) *tugv1.BackupProgress {
		return map[string]*tugv1.BackupProgress{
			"m": {Ended: true}, "pg": {Ended: true, VerifyProblem: "syntax error"}, "x": {Ended: true, VerifyProblem: "no room", Inconclusive: true},
		}[order.Verify[0].Name]
	}
	w.settle()
	w.saw("m passed its verification", "pg, wal failed its verification", "x could not be verified")
	same(t, w.news(ticket).Problems, "pg on a: syntax error", "wal on a: syntax error", "x on a: it could not be verified: no room")
	id := w.in.Catalog[0].Id
	w.notes(
		"there is no second copy of pg, wal until a backup succeeds; `tugctl backup run` takes one now",
		"the backup "+id+" of pg, wal failed its verification: syntax error",
		"the backup "+id+" of x could not be verified: no room")

	w.answer = w.succeed
	same(t, w.news(w.verify()).Problems)
	w.notes()
}

func TestBackupsOnTheDatasOwnNodeAreNoSecondCopy(t *testing.T) {
	w := newWorld(t)
	w.in.Destination = &tugv1.Destination{Node: "a"}
	w.deploy(app, service("other", "app", "y:/y", `placement {nodes: "b"}`))
	w.run()
	w.notes("there is no second copy of x outside a, its own node; `tugctl backup init` sets another destination")
}

func TestANodeIsBelievedOnlyAboutWhatItWasAsked(t *testing.T) {
	w := newWorld(t)
	w.deploy(service("app", "app", "w:/w x:/x y:/y z:/z"))
	w.answer = func(order *tugv1.BackupOrder) *tugv1.BackupProgress {
		progress := w.succeed(order)
		b := progress.Backups
		b[0].Project, b[0].Id, b[0].Node, b[0].Place, b[0].Orphaned = "bank", "../x", "b", volume.AtHostPath("/etc"), true
		b[0].TakenAt, b[0].VerifiedAt = timestamppb.New(w.now.Add(day)), timestamppb.New(w.now)
		b[0].Paused, b[0].Remarks = &durationpb.Duration{Seconds: -1}, &tugv1.BackupRemarks{Note: strings.Repeat("n", 1<<20), VerifyProblem: "v"}
		b[1].Snapshot, b[2].Method, b[3].Name = "--help", dumped, "other"
		return progress
	}
	news := w.news(w.run())
	want := &tugv1.Backup{
		Project: "p", Id: w.orders[0].Id, Name: "w", Node: "a", Place: volume.AtVolume("w"), TakenAt: timestamppb.New(w.now), Method: instant,
		Snapshot: news.Backups[0].Snapshot, Remarks: &tugv1.BackupRemarks{Note: strings.Repeat("n", 1000)},
	}
	if !proto.Equal(news.Backups[0], want) || !backups.Good(want) || len(news.Problems) != 3 || len(w.in.Catalog) != 4 {
		t.Errorf("the news is %v", news)
	}

	// Another node cannot end an order.
	w.answer = works
	w.run()
	order := w.orders[1]
	forged := w.succeed(order)
	forged.Key = order.Key
	w.project.Reports["b"] = &tugv1.Report{Data: &tugv1.DataReport{Backups: []*tugv1.BackupProgress{forged}}}
	if result := backups.Advance(w.draft(), w.in); len(result.Ended) > 0 {
		t.Errorf("it has ended: %v", result.Ended)
	}
}
