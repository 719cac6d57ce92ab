package simulation

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/tugctl/tug/controller/internal/alerts"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// alertLog runs the rules of alerts on each leader in turn, and keeps their messages.
type alertLog struct {
	leader  *controller
	tracker *alerts.Tracker
	nextAt  time.Time
	sent    []*tugv1.AlertMessage
}

func (s *scenario) watchAlerts() *alertLog {
	log := &alertLog{tracker: alerts.NewTracker(nil, "", time.Now())}
	s.expectFromNowOn(condition{"the leader describes the cluster", func(w *world) bool {
		if !w.leader.answers() || time.Now().Before(log.nextAt) {
			return true
		}
		if log.leader != w.leader {
			log.leader, log.tracker = w.leader, alerts.NewTracker(log.tracker.Open(), w.leader.name, time.Now())
		}
		cluster, err := w.leader.Health.Cluster()
		if err == nil {
			log.sent, log.nextAt = append(log.sent, log.tracker.Update(cluster)...), time.Now().Add(5*time.Second)
		}
		return err == nil
	}})
	return log
}

// has takes the summaries of alerts, and the outcomes of all-clears.
func (log *alertLog) has(want ...string) condition {
	var got []string
	for _, m := range log.sent {
		if got = append(got, m.Alert.Summary); m.Outcome != "" {
			got[len(got)-1] = m.Outcome
		}
	}
	return condition{fmt.Sprintf("the messages are %q, and not %q", want, got), func(*world) bool { return slices.Equal(got, want) }}
}

func TestALostNodeWithFiftyReplicasIsOneAlertAcrossLeaders(t *testing.T) {
	t.Parallel()
	runTiming(t, 1, func(s *scenario) {
		s.startNodes(3)
		log := s.watchAlerts()
		s.labelSSD("b")
		s.deploy(s.file(
			service("db", "app:1", withVolume, onNodes("b")), service("cache", "app:1", onNodes("b"), replicas(24)),
			service("worker", "app:1", onSSD, replicas(25), needsDB),
		))
		s.labelSSD("c")
		s.powerOff("b")
		s.wait(40 * time.Second)
		s.expect(log.has("the node b is lost"))
		if a := log.sent[0].Alert; a.Replicas != 50 || len(a.Effects) < 2 {
			t.Errorf("the alert is %v", a)
		}
		s.killLeader(10 * time.Second)
		s.wait(90 * time.Second)
		s.heal("b")
		s.wait(10 * time.Second)
		s.killLeader(10 * time.Second)
		s.wait(2 * time.Minute)
		s.expect(log.has("the node b is lost", "the node b is back"))
	})
}

func TestOnlyAFailedReleaseAmongOrdinaryChangesIsAnAlert(t *testing.T) {
	runScenario(t, func(s *scenario) {
		s.startNodes(3)
		log := s.watchAlerts()
		s.labelSSD("b", "c")
		s.deploy(s.file(service("migrate", "job:1"), web("app:1", onSSD, afterMigration)))
		s.deploy(s.file(web("app:2", onSSD, recreate)))
		s.drain("b")
		s.killLeader(time.Minute)
		s.wait(90 * time.Second)
		s.powerOff("b")
		s.wait(time.Minute)
		s.expect(log.has())
		s.startDeploy(s.file(web("crash:3", onSSD, recreate)))
		s.wait(2 * time.Minute)
		s.deploy(s.file(web("app:4", onSSD)))
		s.wait(time.Minute)
		s.expect(log.has("release 3 of shop failed at the service web", "a newer release of shop has succeeded"))
	})
}
