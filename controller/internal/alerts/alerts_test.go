package alerts

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/tugctl/tug/controller/internal/backups"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

const (
	deploying = tugv1.ReleaseState_RELEASE_STATE_DEPLOYING
	succeeded = tugv1.ReleaseState_RELEASE_STATE_SUCCEEDED
	failedRun = tugv1.JobRunState_JOB_RUN_STATE_FAILED
	missedRun = tugv1.JobRunState_JOB_RUN_STATE_MISSED
)

var filling = []*tugv1.FillingDisk{{Path: "/data", Summary: "/data is running out of space"}}

func TestACrashLoopOfTenReplicasAndItsDependentsIsOneAlert(t *testing.T) {
	run(t, func(w *world) {
		db, api := w.add("shop", "db", "a", 10), w.add("shop", "api", "b", 2, "db")
		set(slices.Concat(db, api), restarting, 4)
		opened := w.expect(40*time.Second, "db of shop keeps crashing on a (exit code 7)")
		w.expect(time.Hour)
		w.changeLeader()
		w.expect(time.Hour)
		set(slices.Concat(db, api), ready, 0)
		ended := w.expect(time.Minute, "over: db of shop has stopped crashing")
		if opened[0].Alert.Id != ended[0].Alert.Id {
			t.Errorf("the all-clear is for %s, and not for %s", ended[0].Alert.Id, opened[0].Alert.Id)
		}
		w.expect(time.Hour)
		w.expectListed(w.tracker.List())
	})
}

func TestALoopIsToldWithinAMinuteWhateverItsPace(t *testing.T) {
	for uptime := 5 * time.Second; uptime <= 25*time.Second; uptime += 5 * time.Second {
		run(t, func(w *world) {
			web := w.add("shop", "web", "a", 1)
			for passed := time.Duration(0); passed < time.Minute; passed += 5 * time.Second {
				if passed%uptime == 0 {
					set(web, ready, web[0].Status.Crashes+1)
				}
				w.wait(5 * time.Second)
			}
			w.expect(0, "web of shop keeps crashing")
		})
	}
}

func TestASlowLoopDoesNotFlap(t *testing.T) {
	run(t, func(w *world) {
		web := w.add("shop", "web", "a", 1)
		for i := range 30 {
			set(web, ready, 1)
			w.wait(30 * time.Second)
			web[0].Status.Crashes = 0
			if i == 10 {
				w.changeLeader()
			}
			w.wait(time.Duration(1+i%4) * time.Minute)
		}
		w.expect(0, "web of shop keeps crashing")
		w.expect(time.Hour, "over: web of shop has stopped crashing")
	})
}

func TestABurstOfCrashesAtAStartIsNoLoop(t *testing.T) {
	run(t, func(w *world) {
		web := w.add("shop", "web", "a", 10)
		set(web, restarting, 5)
		w.wait(10 * time.Second)
		set(web, ready, 6)
		w.wait(30 * time.Second)
		web[0].Status.Crashes = 0
		w.expect(time.Hour)
	})
}

func TestACrashLoopThatFailsItsReleaseIsOneAlert(t *testing.T) {
	run(t, func(w *world) {
		web := w.add("shop", "web", "a", 3)
		shop := w.project("shop")
		shop.release(deploying, "web")
		set(web, restarting, 3)
		w.expect(4 * time.Minute)
		shop.fail("web", "a")
		w.wait(5 * time.Second)
		w.expectListed(w.tracker.List()[:1], release)
		w.expect(time.Hour, "release 2 of shop failed at the service web")
		shop.release(deploying, "web")
		w.expect(4 * time.Minute)
		set(web, ready, 0)
		shop.Release.State = succeeded
		w.expect(time.Hour, "over: a newer release of shop has succeeded")
	})
}

func TestALostNodeIsOneAlertThatNamesWhatItAffects(t *testing.T) {
	run(t, func(w *world) {
		var all []*tugv1.ReplicaStatus
		for i := range 25 {
			name := fmt.Sprintf("p%02d", i)
			all = append(all, w.add(name, "db", "b", 2)...)
		}
		worker := w.add("p00", "worker", "c", 1)
		w.Controllers = []Controller{{ControllerRecord: &tugv1.ControllerRecord{Name: "two", Addresses: []string{"10.0.0.2:7443"}}, Down: true}}
		w.setOnline("b", false)
		set(worker, restarting, 3)
		w.wait(5 * time.Second)
		w.node("b").Lost = true
		m := w.expect(time.Minute, "the node b is lost")[0]
		if a := m.Alert; a.Replicas != 50 || len(a.Projects)+int(m.MoreProjects) != 25 || len(a.Effects) != maxListed || m.MoreEffects < 15 {
			t.Errorf("the message is %v", m)
		}
		w.project("p01").failJob("1", "b", missedRun)
		w.project("p02").Backups = []backups.Trouble{{Name: "data", Node: "b", Failed: &tugv1.Backup{Id: "1"}}}
		w.expect(time.Hour)
		w.changeLeader()
		w.expect(time.Hour)

		limited := Within(w.tracker.List(), func(project string) bool { return project == "p01" })
		w.expectListed(limited, nodeDown)
		if text := limited[0].String(); strings.Contains(text, "p02") || strings.Contains(text, "two") {
			t.Errorf("a credential for p01 learns of more: %s", text)
		}
		w.expectListed(Within(w.tracker.List(), func(project string) bool { return project == "other" }))

		w.setOnline("b", true)
		w.Controllers[0].Down = false
		set(all, starting, 0)
		w.expect(3 * time.Minute)
		set(append(all, worker...), ready, 0)
		m = w.expect(time.Hour, "over: the node b is back")[0]
		w.expectListed(m.Alert.Effects, job, backup)
		w.expectListed(w.tracker.List(), job, backup)

		w.project("p01").failJob("2", "b", failedRun)
		w.project("p02").Backups = nil
		w.expect(time.Minute, "the job nightly of p01 failed")
	})
}

func TestWhatOutlivesItsCauseGetsAnAlertOfItsOwn(t *testing.T) {
	run(t, func(w *world) {
		db := w.add("shop", "db", "b", 1)
		w.setOnline("b", false)
		w.expect(time.Minute, "the node b is offline")
		w.setOnline("b", true)
		set(db, unhealthy, 0)
		m := w.expect(time.Hour, "over: the node b is back", "db of shop has no ready replica")[0]
		w.expectListed(m.Alert.Effects, unreachable)
	})
}

func TestALostNodeHidesNothingElsewhere(t *testing.T) {
	run(t, func(w *world) {
		w.add("shop", "db", "b", 1)
		web := w.add("blog", "web", "a", 1)
		w.setOnline("b", false)
		set(web, restarting, 3)
		w.expect(time.Minute, "the node b is offline", "web of blog keeps crashing")
	})
}

func TestMostNodesAtOnceAreOneAlert(t *testing.T) {
	run(t, func(w *world) {
		w.add("shop", "db", "b", 1)
		w.setOnline("b", false)
		w.setOnline("c", false)
		w.Outage = true
		w.expect(time.Hour, "most nodes are offline: b, c")
		w.setOnline("b", true)
		w.setOnline("c", true)
		w.Outage = false
		w.expect(time.Hour, "over: most nodes are online again")
	})
}

func TestADiskExplainsOnlyWhatItMayHaveBroken(t *testing.T) {
	run(t, func(w *world) {
		db, web := w.add("shop", "db", "a", 1), w.add("blog", "web", "a", 1)
		shop := w.project("shop")
		shop.failJob("1", "a", failedRun)
		set(db, restarting, 3)
		w.wait(10 * time.Second)
		for range 20 {
			w.node("a").FillingDisks = nil
			w.wait(5 * time.Second)
			w.node("a").FillingDisks = filling
			w.wait(10 * time.Second)
		}
		w.expect(time.Hour, "on a, /data is running out of space")
		full := &tugv1.BackupRemarks{Problem: secret + ": No space left on device"}
		shop.Backups = []backups.Trouble{{Name: "data", Node: "a", Failed: &tugv1.Backup{Id: "1", Remarks: full}}}
		set(web, restarting, 3)
		w.expect(time.Minute, "web of blog keeps crashing")
		w.node("a").FillingDisks = nil
		set(db, ready, 0)
		w.expect(time.Hour, "over: the disks of a have space again")
	})
}

func TestTheDiskAlertOfAControllerThatIsNoNodeEndsWithItsLead(t *testing.T) {
	run(t, func(w *world) {
		record := &tugv1.ControllerRecord{Name: "two"}
		w.Controllers = []Controller{{ControllerRecord: record, Measured: true, FillingDisks: filling}}
		w.expect(time.Hour, "on two, /data is running out of space")
		w.changeLeader()
		w.Controllers = []Controller{{ControllerRecord: record}}
		w.expect(time.Hour, "over: the controller two no longer leads")
	})
}

func TestOrdinaryOperationsSendNothing(t *testing.T) {
	for name, script := range map[string]func(*world, []*tugv1.ReplicaStatus){
		"a slow deploy": func(w *world, web []*tugv1.ReplicaStatus) {
			w.project("shop").release(deploying, "web")
			set(web, starting, 0)
			w.wait(time.Hour)
			w.project("shop").Release.State = succeeded
		},
		"a move of data": func(w *world, web []*tugv1.ReplicaStatus) {
			w.project("shop").release(deploying)
			w.project("shop").Release.Data = []*tugv1.DataChange{{Services: []string{"web"}}}
			set(web, starting, 0)
			w.wait(time.Hour)
			w.project("shop").Release.State = succeeded
		},
		"a drain, and maintenance": func(w *world, web []*tugv1.ReplicaStatus) {
			w.node("a").Draining, web[0].Node = true, "b"
			set(web, starting, 0)
			w.setOnline("a", false)
			w.wait(3 * time.Minute)
		},
		"a stop": func(w *world, _ []*tugv1.ReplicaStatus) { w.project("shop").Replicas = nil },
		"a reboot within the grace period": func(w *world, web []*tugv1.ReplicaStatus) {
			w.Grace = 5 * time.Minute
			w.setOnline("a", false)
			w.wait(5 * time.Minute)
			w.setOnline("a", true)
			set(web, starting, 1)
			w.wait(2 * time.Minute)
		},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(w *world) {
				web := w.add("shop", "web", "a", 1)
				script(w, web)
				set(web, ready, 0)
				w.expect(time.Hour)
			})
		})
	}
}

func TestWhatIsNotKnownEndsNoAlertAndOpensNone(t *testing.T) {
	run(t, func(w *world) {
		web, db := w.add("shop", "web", "a", 1), w.add("shop", "db", "a", 1)
		set(web, restarting, 3)
		w.expect(time.Minute, "web of shop keeps crashing")
		// Stored reports count no crashes.
		w.changeLeader()
		w.Nodes[0].Seen, w.project("shop").Unheard = false, map[string]bool{"a": true}
		set(web, ready, 0)
		set(db, unhealthy, 0)
		w.expect(time.Hour)

		w.Nodes[0].Seen, w.project("shop").Unheard = true, nil
		w.project("shop").Held = true
		w.setOnline("b", false)
		w.Nodes[1].Seen = false
		w.expect(time.Hour)
		w.expectListed(w.tracker.List(), nodeDown, crash, held)
	})
}

func TestAHeldProjectSilencesNoOtherTrouble(t *testing.T) {
	run(t, func(w *world) {
		w.add("old", "web", "a", 1)
		w.project("old").Held = true
		w.add("shop", "web", "b", 1)
		w.add("blog", "web", "c", 1)

		w.setOnline("b", false)
		w.expect(time.Hour, "the node b is offline")
		w.setOnline("b", true)
		w.expect(time.Hour, "over: the node b is back")

		w.node("a").FillingDisks, w.FailedStateBackup = filling, "1"
		w.expect(time.Hour, "on a, ", "the backup of the cluster's state failed")

		// To a new leader, c may be a machine of the old cluster.
		w.changeLeader()
		w.setOnline("c", false)
		w.Nodes[2].Seen = false
		w.expect(time.Hour, "web of blog has no ready replica")
	})
}

func TestARemovalEndsAlertsAndSaysSo(t *testing.T) {
	run(t, func(w *world) {
		set(slices.Concat(w.add("shop", "web", "a", 1), w.add("blog", "web", "a", 1)), restarting, 3)
		w.setOnline("c", false)
		w.expect(time.Minute, "the node c", "web of blog", "web of shop")
		w.Nodes, w.project("shop").Removed, w.project("blog").Replicas = w.Nodes[:2], true, nil
		w.expect(5*time.Second,
			"over: the node c was removed", "over: the service web of blog was stopped or removed", "over: the project shop was removed")
	})
}

func TestEachOtherCauseGivesOneAlertAndOneAllClear(t *testing.T) {
	for want, damage := range map[string]func(*world, *Project){
		"the controller two is down": func(w *world, _ *Project) { w.Controllers[0].Down = true },
		"on two, /data is running":   func(w *world, _ *Project) { w.Controllers[0].FillingDisks = filling },
		"the ingress of a does not":  func(w *world, _ *Project) { w.node("a").IngressProblem = secret },
		"a cannot reach b: UDP 4790": func(_ *world, p *Project) {
			p.BlockedPaths = []*tugv1.BlockedPath{{From: "a", To: "b", UdpPort: 4790}, {From: "b", To: "a", UdpPort: 4790}}
		},
		"web of shop has no ready replica":     func(_ *world, p *Project) { set(p.Replicas, unhealthy, 0) },
		"the job nightly of shop missed a run": func(_ *world, p *Project) { p.failJob("1", "a", missedRun) },
		"in shop, the backup of data is overdue": func(_ *world, p *Project) {
			p.Backups = []backups.Trouble{{Name: "data", Node: "a", OverdueSince: time.Now()}}
		},
		"the backup of the cluster's state failed": func(w *world, p *Project) {
			w.FailedStateBackup, p.Backups = "1", []backups.Trouble{{Name: "data", Node: "a", Failed: &tugv1.Backup{Id: "1"}}}
		},
		"in shop, the certificate of shop.example.com (ends on 2000-01-31) has not": func(_ *world, p *Project) {
			p.Certificates = []*tugv1.CertificateStatus{
				{Host: "shop.example.com", Problem: secret, ExpiresAt: timestamppb.New(time.Now().AddDate(0, 0, 30))},
			}
		},
	} {
		t.Run(want, func(t *testing.T) {
			run(t, func(w *world) {
				fix := func() {
					w.Projects, w.FailedStateBackup = nil, ""
					w.add("shop", "web", "a", 2)
					w.node("a").Ingress, w.node("a").IngressProblem = true, ""
					w.Controllers = []Controller{{ControllerRecord: &tugv1.ControllerRecord{Name: "two"}, Measured: true}}
				}
				fix()
				damage(w, w.project("shop"))
				w.expect(time.Hour, want)
				w.changeLeader()
				w.expect(25 * time.Hour)
				fix()
				w.expect(time.Hour, "over: ")
				w.expectListed(w.tracker.List())
			})
		})
	}
}
