package simulation

import (
	"testing"
	"time"

	"github.com/tugctl/tug/controller/internal/preview"
	"github.com/tugctl/tug/controller/internal/release"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

var projectExists = condition{"the project is in etcd", func(w *world) bool { return w.stored.project(shop).state != nil }}

// deployFor is `deploy --ttl`, or with zero a plain deploy. The checkers go on guarding the data until allowExpiry.
func (s *scenario) deployFor(file *tugv1.Project, life preview.Terms) {
	var response *tugv1.DeployResponse
	s.w.files[shop] = file
	s.w.must(s.w.operatorCall(s.w.leader, "deploy --ttl "+life.TTL.String(), func() (err error) {
		request := release.Request{Project: file, Timeout: releaseTimeout, Life: &life}
		response, err = s.w.leader.Releases.Deploy(request, s.w.optionsFor(file))
		return err
	}))
	s.w.check.promises.acknowledge(file, response)
	s.waitUntil(releaseSucceeded(response.Release.Number))
}

func (s *scenario) allowExpiry() {
	s.w.check.data.abandon(volumeOf(shop), "", true)
	s.w.check.copies.allowDeletions(shop)
}

// runOnSchema2 leaves out the seeds in which leaders begin from schema 1, under which previews and stops are refused.
func runOnSchema2(t *testing.T, script func(*scenario)) {
	t.Parallel()
	for _, seed := range []uint64{1, 2} {
		runTiming(t, seed, script)
	}
}

func TestAPreviewExpiresThroughAChangeOfLeaderAndANodeThatIsDown(t *testing.T) {
	runOnSchema2(t, func(s *scenario) {
		s.startNodes(3)
		file := s.file(service("db", "app:1", withVolume, onNodes("b")))
		s.deployFor(file, preview.Terms{TTL: 30 * time.Second})
		s.wait(20 * time.Second)
		s.deployFor(file, preview.Terms{TTL: 30 * time.Second})
		s.wait(20 * time.Second)
		s.expect(readyOn("db", "b"))

		s.allowExpiry()
		s.killLeader(time.Second)
		s.powerOff("b")
		s.waitUntil(condition{"its removal has begun", func(w *world) bool { return w.stored.project(shop).state.GetRemoveVolumes() }})
		s.heal("b")
		s.waitUntil(not(projectExists))
		s.expect(condition{"its volume is gone", func(w *world) bool { return w.machine("b").volumes[volumeOf(shop)] == nil }})
	})
}

func TestARestoredPreviewWaitsForAnAdmin(t *testing.T) {
	runOnSchema2(t, func(s *scenario) {
		s.startNodes(2)
		file := s.file(service("db", "app:1", withVolume, onNodes("b")))
		s.deployFor(file, preview.Terms{TTL: 20 * time.Second})
		s.w.takeBackup()
		s.deployFor(file, preview.Terms{})
		s.wait(30 * time.Second)

		s.w.restore()
		s.wait(45 * time.Second)
		s.w.confirm(s.w.leader)
		s.deployFor(file, preview.Terms{TTL: time.Second})
		s.wait(10 * time.Second)
		s.expect(readyOn("db", "b"))

		s.allowExpiry()
		s.deployFor(file, preview.Terms{TTL: 10 * time.Second, ByAdmin: true})
		s.waitUntil(not(projectExists))
	})
}

func TestAStoppedServiceStaysStoppedThroughALostNodeAndAChangeOfLeader(t *testing.T) {
	runOnSchema2(t, func(s *scenario) {
		s.startNodes(3)
		s.labelSSD("b", "c")
		s.deploy(s.file(service("worker", "app:1", onSSD, replicas(1))))
		s.w.must(s.w.operatorCall(s.w.leader, "stop", func() error {
			_, err := s.w.leader.Stops.Stop(operator, shop, nil)
			return err
		}))
		s.waitUntil(not(exists("worker", "b")))

		s.killLeader(time.Second)
		s.powerOff("b")
		s.waitUntil(nodeLost("b"))
		s.wait(10 * time.Second)
		s.heal("b")
		s.wait(10 * time.Second)
		s.expect(not(exists("worker", "b")), not(exists("worker", "c")))

		s.w.must(s.w.operatorCall(s.w.leader, "start", func() error {
			_, err := s.w.leader.Stops.Start(operator, shop, nil)
			return err
		}))
		s.waitUntil(readyOn("worker", "c"))
	})
}
