package simulation

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tugctl/tug/controller/internal/release"
	"github.com/tugctl/tug/controller/internal/secrets"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// First found by seed 2201.
func TestALostReplicaStartsWhileTheReleaseWaitsForAMigrationOnTheLostNode(t *testing.T) {
	runScenario(t, func(s *scenario) {
		s.startNodes(4)
		s.networkMode = tugv1.NetworkMode_NETWORK_MODE_PUBLISHED
		s.labelSSD("b", "c")
		s.deploy(s.file(service("migrate", "job:1", onNodes("b")), web("app:1", onSSD, replicas(2), afterMigration)))

		s.startDeploy(s.file(service("migrate", "slow:2", onNodes("b")), web("app:1", onSSD, replicas(2), afterMigration)))
		s.waitUntil(runs(1, "migrate", "slow:2"))

		// The replica of c moves to b. When b is lost too, it comes back to c with another host port.
		s.cutOff("c")
		s.waitUntil(nodeLost("c"))
		s.expectWithin(10*time.Second, runsOn("b", 2, "web", "app:1"))
		s.heal("c")
		s.waitUntil(not(exists("web", "c")))
		s.powerOff("b")
		s.waitUntil(nodeLost("b"))
		s.expectWithin(10*time.Second, runsOn("c", 2, "web", "app:1"))
	})
}

// First found by seed 3487.
func TestALostReplicaStartsWhileTheReleaseWaitsForASilentNode(t *testing.T) {
	runScenario(t, func(s *scenario) {
		s.startNodes(3)
		s.networkMode = tugv1.NetworkMode_NETWORK_MODE_PUBLISHED
		s.deploy(s.file(service("worker", "app:1", onNodes("c")), web("app:1", replicas(3))))

		// Most nodes are silent, so neither is taken for lost until the operator drains it.
		s.cutOff("a", "c")
		s.waitUntil(not(nodeOnline("a")))
		s.waitUntil(not(nodeOnline("c")))
		s.startDeploy(s.file(service("worker", "app:2", onNodes("c")), web("app:1", replicas(3))))
		// The move also changes the address to which web is bound on a, and the release waits for a to prepare for that.
		s.drain("c")
		s.expectWithin(10*time.Second, runsOn("b", 2, "web", "app:1"))
	})
}

// First found by seed 3180.
func TestALostReplicaTakesTheCapacityThatItsOldContainerHasFreed(t *testing.T) {
	runScenario(t, func(s *scenario) {
		s.startNodesWithMemory(0, 2*memoryOf["web"], 2*memoryOf["web"], 0)
		s.deploy(s.file(web("app:1", replicas(2))))

		s.cutOff("b")
		s.waitUntil(nodeLost("b"))
		s.wait(10 * time.Second)
		s.expect(runsOn("c", 2, "web", "app:1"))
		s.cutOff("c")
		s.waitUntil(nodeLost("c"))

		// One report says both that the old container is gone and that the image has been fetched.
		s.heal("b")
		s.waitUntil(nodeOnline("b"))
		s.cutOff("b")
		s.wait(2 * time.Second)
		s.heal("b")
		s.expectWithin(10*time.Second, runsOn("b", 2, "web", "app:1"))
	})
}

// First found by seed 3200.
func TestAReplicaThatMovesBackStaysInItsPlanUntilTheRebootedNodeRunsIt(t *testing.T) {
	runScenario(t, func(s *scenario) {
		s.startNodes(4)
		s.labelSSD("b", "c")
		s.deploy(s.file(web("app:1", onSSD, replicas(1), recreate)))

		s.powerOff("b")
		s.waitUntil(exists("web", "c"))
		s.cutOff("c")
		s.waitUntil(nodeLost("c"))
		s.expect(readyOn("web", "c"))
		s.heal("b")
		s.expectWithin(10*time.Second, readyOn("web", "b"))
	})
}

func TestANewRouteWaitsForAReplicaThatServesIt(t *testing.T) {
	runScenario(t, func(s *scenario) {
		s.startNodes(2)
		s.deploy(s.file(web("app:1")))

		s.expectFromNowOn(ingressServes("/static"))
		s.startDeploy(s.file(web("slow:2", route("/static", &tugv1.HttpOptions{MaxBodySize: 1 << 20}))))
		s.waitUntil(releaseFailed(2))
		s.deploy(s.file(web("app:3", route("/static", &tugv1.HttpOptions{MaxBodySize: 1 << 20}))))
	})
}

// ingressServes holds if the route on node a that matches a path best has an upstream.
func ingressServes(path string) condition {
	return condition{"the ingress serves " + path, func(w *world) bool {
		var best *tugv1.RoutePlan
		for _, r := range w.machine("a").projects[shop].plan.GetRoutes() {
			if strings.HasPrefix(path, r.Route.Path) && len(r.Route.Path) > len(best.GetRoute().GetPath()) {
				best = r
			}
		}
		return len(best.GetUpstreams()) > 0
	}}
}

func TestARollbackAfterAFailedSecretUpdateRunsNoMigration(t *testing.T) {
	runScenario(t, func(s *scenario) {
		s.startNodes(2)
		s.setPassword("right")
		migrate := service("migrate", "job:1")
		migrate.Container.Secrets = map[string]uint64{password: 1}
		migrate.Container.Mounts = []*tugv1.Mount{
			{Type: tugv1.MountType_MOUNT_TYPE_SECRET, Source: password, Target: "/run/secrets/password", ReadOnly: true},
		}
		file := s.file(migrate, web("app:1", afterMigration))
		file.Secrets = []*tugv1.Secret{{Name: password, Stored: true, Value: []byte("right"), Version: 1}}
		s.deploy(file)

		s.setPassword("mistyped")
		s.waitUntil(releaseFailed(2))
		s.expectFromNowOn(not(runs(1, "migrate", "job:1")))
		s.w.must(s.w.operatorCall(s.w.leader, "rollback", func() error {
			_, err := s.w.leader.Releases.Rollback(shop, release.Request{Timeout: releaseTimeout}, false)
			return err
		}))
		s.wait(releaseTimeout)
		s.expect(readyOn("web", "a"))
	})
}

func (s *scenario) setPassword(value string) {
	s.w.must(s.w.operatorCall(s.w.leader, "secret set "+password, func() error {
		update := secrets.Update{Values: map[string][]byte{password: []byte(value)}}
		_, err := s.w.leader.Secrets.Set(shop, update, release.Request{Timeout: releaseTimeout})
		return err
	}))
}

func TestADrainNeverRunsALoneWorkerTwice(t *testing.T) {
	runScenario(t, func(s *scenario) {
		s.startNodes(2)
		s.deploy(s.file(service("worker", "app:1")))

		s.expectFromNowOn(not(runs(2, "worker", "app:1")))
		s.drain("a")
		s.waitUntil(readyOn("worker", "b"))
	})
}

func TestADrainStartsAServiceOnlyOnceItsDependencyIsReady(t *testing.T) {
	runScenario(t, func(s *scenario) {
		s.startNodes(2)
		frontend := web("app:1")
		frontend.DependsOn = []*tugv1.Dependency{{Service: "cache", Condition: tugv1.Condition_CONDITION_HEALTHY}}
		s.deploy(s.file(service("cache", "app:1"), frontend))

		s.expectFromNowOn(condition{"web is launched on b only once cache is ready there", func(w *world) bool {
			return !launchedOn("web", "b").holds(w) || readyOn("cache", "b").holds(w)
		}})
		s.drain("a")
		s.waitUntil(readyOn("web", "b"))
	})
}

func TestAMoveWithoutItsImageIsCalledOffWhenTheOldNodeReturns(t *testing.T) {
	runScenario(t, func(s *scenario) {
		s.startNodes(3)
		s.labelSSD("b", "c")
		file := s.file(web("app:1", onSSD, replicas(1)))
		s.deploy(file)

		s.expectFromNowOn(neverRestarted(s.w, "web"))
		s.breakRegistry("c")
		s.cutOff("b")
		s.waitUntil(nodeLost("b"))
		s.wait(5 * time.Second)
		s.heal("b")
		s.expectWithin(10*time.Second, condition{"web belongs on b again", func(w *world) bool {
			return slices.ContainsFunc(goalReplicas(w.stored.project(shop).state), func(r *tugv1.Replica) bool { return r.Node == "b" })
		}})
		s.wait(2 * time.Second)
		s.deploy(file)
	})
}

// After a failure, `tugctl deploy` waits for as long as the status does.
func TestAfterAFailedRecreateTheStatusWaitsUntilTheOldContainerServesAgain(t *testing.T) {
	runScenario(t, func(s *scenario) {
		s.startNodes(2)
		s.deploy(s.file(web("app:1", recreate)))

		s.startDeploy(s.file(web("crash:2", recreate)))
		s.waitUntil(releaseFailed(2))
		s.waitUntil(condition{"the status waits for nothing", func(w *world) bool {
			statuses, _, err := w.leader.Projects.List()
			return err == nil && len(statuses[0].WaitingFor) == 0
		}})
		s.expect(runs(1, "web", "app:1"), readyOn("web", "a"))
	})
}

// First found by seed 3464.
func TestAReplicaOnADrainingNodeServesUntilTheNewVersionIsReadyOnAFullNode(t *testing.T) {
	runScenario(t, func(s *scenario) {
		s.startNodesWithMemory(0, 2*memoryOf["web"], memoryOf["web"])
		s.labelSSD("b")
		s.deploy(s.file(service("migrate", "job:1", onNodes("a")), web("app:1", onSSD, replicas(1), afterMigration)))
		s.labelSSD("c")

		s.expectFromNowOn(ingressServes("/"))
		s.hangStarts("a")
		s.hangStarts("c")
		s.startDeploy(s.file(service("migrate", "job:2", onNodes("a")), web("app:2", onSSD, replicas(1), afterMigration)))
		// The old version takes the only place on c, and is not ready when the release reaches it.
		s.drain("b")
		s.waitUntil(launchedOn("web", "c"))
		s.heal("a")
		s.wait(10 * time.Second)
		s.heal("c")
		s.waitUntil(releaseSucceeded(2))
	})
}

func TestTheRouteOfARemovedServiceFallsToTheShorterPath(t *testing.T) {
	runScenario(t, func(s *scenario) {
		s.startNodes(2)
		s.deploy(s.file(service("static", "app:1", route("/static", nil)), web("app:1")))

		s.expectFromNowOn(ingressServes("/static"))
		s.deploy(s.file(web("app:1")))
	})
}

// First found by seed 73.
func TestALoneReplicaStaysWhereItIsWhenNothingElseRunsOnTheHomeNode(t *testing.T) {
	runScenario(t, func(s *scenario) {
		s.startNodes(3)
		s.deploy(s.file(service("api", "app:1", replicas(2)), service("worker", "app:1")))
		s.deploy(s.file(service("api", "app:1", replicas(2))))
		s.expectFromNowOn(condition{"api goes on serving on b", func(w *world) bool {
			all := containersOf(w, "api", "b")
			return len(all) == 1 && all[0].state == ready && !all[0].unplanned
		}})
		s.deploy(s.file(service("api", "app:1", replicas(1))))
		s.deploy(s.file(service("api", "app:1", replicas(1)), service("monitor", "app:1")))
	})
}

func TestAFailedReleaseDoesNotCarryOutItsScaleDown(t *testing.T) {
	runScenario(t, func(s *scenario) {
		s.startNodes(3)
		s.deploy(s.file(service("api", "app:1"), web("app:1", replicas(3))))
		s.expectFromNowOn(neverRestarted(s.w, "web"))
		s.startDeploy(s.file(service("api", "crash:2"), web("app:1", replicas(1))))
		s.waitUntil(releaseFailed(2))
		s.wait(30 * time.Second)
	})
}

func TestAServiceWaitsForWhatAnUnchangedDependencyWaitsFor(t *testing.T) {
	runScenario(t, func(s *scenario) {
		s.startNodes(2)
		s.deploy(s.file(service("migrate", "job:1"), web("app:1", afterMigration), service("worker", "app:1", needsHealthy("web"))))
		s.expectFromNowOn(neverRestarted(s.w, "worker"))
		s.startDeploy(s.file(service("migrate", "slow:2"), web("app:1", afterMigration), service("worker", "app:2", needsHealthy("web"))))
		s.wait(20 * time.Second)
	})
}

func TestTheWayBackFromAHalfAppliedReleaseIsNamedAtItsFailureAndAtARestart(t *testing.T) {
	runScenario(t, func(s *scenario) {
		const advice = "A failed release has changed worker; `tugctl rollback 1` returns"
		s.startNodes(2)
		s.deploy(s.file(web("app:1"), service("worker", "app:1")))
		s.startDeploy(s.file(web("slow:2"), service("worker", "app:2")))
		s.waitUntil(releaseFailed(2))
		s.expect(outcomeSays(advice))
		s.w.control.call(func() {
			response, err := s.w.leader.Releases.Restart(shop, release.Request{Restarted: []string{"web"}, Timeout: time.Minute}, false)
			if err != nil || !slices.ContainsFunc(response.Notices, containing(advice)) {
				t.Errorf("the restart gives %v, %v", response.GetNotices(), err)
			}
		})
	})
}
