package simulation

import (
	"slices"
	"testing"
	"time"

	"github.com/tugctl/tug/controller/internal/release"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// In these scenarios a release hands a volume or a route from one service to another.

// oneWriter counts a container that is yet to start, since an agent cannot tell for every kind of data that it must wait.
var oneWriter = condition{"at most one container has the volume", func(w *world) bool {
	writers := 0
	for _, m := range w.machines {
		if project := m.projects[shop]; project != nil {
			for _, c := range project.containers {
				if len(volumeMounts(c.plan)) > 0 {
					writers++
				}
			}
		}
	}
	return writers <= 1
}}

var restartable = condition{"what runs can be restarted", func(w *world) (ok bool) {
	w.control.call(func() {
		_, err := w.leader.Releases.Restart(shop, release.Request{Timeout: time.Minute}, true)
		ok = err == nil
	})
	return ok
}}

// outcomeSays is about the second release.
func outcomeSays(text string) condition {
	return condition{"the outcome says " + text, func(w *world) bool {
		view, err := w.leader.Projects.View(shop)
		w.must(err)
		return slices.ContainsFunc(view.Releases[2].GetFailure().GetOutcome(), containing(text))
	}}
}

func TestAVolumeThatChangesHandsNeverHasTwoWriters(t *testing.T) {
	for name, options := range map[string][]option{
		"the old service is removed":           nil,
		"the old service is scaled to 0":       {withVolume, replicas(0)},
		"the old service drops the mount last": {needsHealthy("pg")},
	} {
		t.Run(name, func(t *testing.T) {
			runScenario(t, func(s *scenario) {
				s.startNodes(2)
				s.deploy(s.file(service("store", "app:1", withVolume)))
				s.expectFromNowOn(oneWriter)
				s.leaveData("store")
				services := []*tugv1.Service{service("pg", "app:2", withVolume)}
				if options != nil {
					services = append(services, service("store", "app:1", options...))
				}
				s.deploy(s.file(services...))
			})
		})
	}
}

func TestAFailedReleaseBringsNoWriterBackBesideTheOneThatHasItsVolume(t *testing.T) {
	runScenario(t, func(s *scenario) {
		s.startNodes(2)
		s.deploy(s.file(service("db", "app:1", withVolume), service("pg", "app:1"), web("app:1")))
		s.expectFromNowOn(oneWriter)
		s.startDeploy(s.file(service("pg", "app:2", withVolume), web("crash:2", needsHealthy("pg"))))
		s.waitUntil(releaseFailed(2))
		s.wait(20 * time.Second)
		s.expect(runs(1, "pg", "app:2"), outcomeSays("db stays down, since pg now has its data."))
	})
}

func TestAServiceThatSharedAVolumeServesUntilItsOwnTurn(t *testing.T) {
	runScenario(t, func(s *scenario) {
		s.startNodes(2)
		s.deploy(s.file(service("db", "app:1", withVolume), service("proxy", "app:1", withVolume, needsHealthy("db"))))
		s.expectFromNowOn(neverRestarted(s.w, "proxy"))
		s.leaveData("proxy")
		s.startDeploy(s.file(service("db", "slow:2", withVolume), service("proxy", "app:1", needsHealthy("db"))))
		s.wait(20 * time.Second)
	})
}

func TestARouteOutlastsTheFailureOfTheServiceThatWasToTakeIt(t *testing.T) {
	for name, image := range map[string]string{"its old service keeps its container": "app:1", "its old service has rolled": "app:2"} {
		t.Run(name, func(t *testing.T) {
			runScenario(t, func(s *scenario) {
				s.startNodes(2)
				s.deploy(s.file(web("app:1")))
				s.expectFromNowOn(ingressServes("/"))
				s.startDeploy(s.file(service("web", image, rolling), service("front", "slow:2", rolling, route("/", nil))))
				s.waitUntil(releaseFailed(2))
				s.wait(20 * time.Second)
			})
		})
	}
}

func TestARouteStaysWithItsNewServiceIfTheOldOneHasGivenItUp(t *testing.T) {
	runScenario(t, func(s *scenario) {
		s.startNodes(2)
		s.deploy(s.file(web("app:1"), service("front", "app:1"), service("worker", "app:1")))
		s.expectFromNowOn(ingressServes("/"))
		s.startDeploy(s.file(service("web", "app:2", rolling), service("front", "app:1", route("/", nil)), service("worker", "slow:2")))
		s.waitUntil(releaseFailed(2))
		s.wait(20 * time.Second)
		s.expect(runs(1, "web", "app:2"))
	})
}

func TestAFailedReleaseKeepsAServiceThatItWasToRemoveFromASharedVolume(t *testing.T) {
	runScenario(t, func(s *scenario) {
		s.startNodes(2)
		s.deploy(s.file(service("db", "app:1", withVolume), service("worker", "app:1", withVolume), web("app:1")))
		s.expectFromNowOn(neverRestarted(s.w, "worker"))
		s.leaveData("worker")
		s.startDeploy(s.file(service("db", "app:2", withVolume), web("slow:2")))
		s.waitUntil(releaseFailed(2))
		s.wait(20 * time.Second)
	})
}

func TestAJobThatHasFailedKeepsNoServiceFromItsData(t *testing.T) {
	runScenario(t, func(s *scenario) {
		s.startNodes(2)
		s.deploy(s.file(service("db", "app:1", withVolume)))
		s.startDeploy(s.file(service("migrate", "badjob:2", withVolume), service("pg", "app:1", withVolume, afterMigration)))
		s.waitUntil(releaseFailed(2))
		s.waitUntil(readyOn("db", "a"))
	})
}

func TestARollingServiceDropsNoRequestAsItGivesUpASharedVolume(t *testing.T) {
	runScenario(t, func(s *scenario) {
		shared := func(file *tugv1.Project) *tugv1.Project {
			file.Volumes[0].Shared = true
			return file
		}
		s.startNodes(1)
		s.deploy(shared(s.file(web("app:1", withVolume, replicas(2)))))
		s.expectFromNowOn(ingressServes("/"))
		s.leaveData("web")
		s.deploy(shared(s.file(web("app:2", replicas(2)), service("files", "app:1", withVolume))))
	})
}

func TestARenamedServiceWaitsForItsOldSelfOnBorrowedVolumes(t *testing.T) {
	runScenario(t, func(s *scenario) {
		borrows := func(s *tugv1.Service) {
			s.Container.VolumesFrom = []string{"service:holder"}
			s.DependsOn = []*tugv1.Dependency{{Service: "holder"}}
		}
		s.startNodes(1)
		s.deploy(s.file(service("holder", "app:1", withVolume), service("store", "app:1", borrows)))
		s.expectFromNowOn(neverRestarted(s.w, "holder"))
		s.expectFromNowOn(condition{"store and pg do not both exist", func(w *world) bool {
			return !exists("store", "a").holds(w) || !exists("pg", "a").holds(w)
		}})
		s.deploy(s.file(service("holder", "app:1", withVolume), service("pg", "app:1", borrows)))
	})
}

func TestAFailedReleaseKeepsAReadyServiceThatHasTakenARoute(t *testing.T) {
	for name, giver := range map[string][]*tugv1.Service{
		"the old service keeps its container": {service("web", "app:1", rolling)},
		"the old service fails":               {service("web", "slow:2", rolling)},
		"the old service was to be removed":   nil,
	} {
		t.Run(name, func(t *testing.T) {
			runScenario(t, func(s *scenario) {
				s.startNodes(2)
				s.deploy(s.file(web("app:1"), service("worker", "app:1")))
				s.expectFromNowOn(ingressServes("/"))
				s.startDeploy(s.file(append(giver, service("front", "app:2", route("/", nil)), service("worker", "slow:2"))...))
				s.waitUntil(releaseFailed(2))
				s.wait(20 * time.Second)
				s.expect(restartable, runs(1, "front", "app:2"))
			})
		})
	}
}

func TestAServiceComesBackToItsDataOnlyAfterAJobThatTookItHasEnded(t *testing.T) {
	runScenario(t, func(s *scenario) {
		s.startNodes(1)
		s.deploy(s.file(service("store", "app:1", withVolume)))
		s.expectFromNowOn(oneWriter)
		s.startDeploy(s.file(service("migrate", "slow:2", withVolume), service("pg", "app:1", withVolume, afterMigration)))
		s.waitUntil(releaseFailed(2))
		s.wait(20 * time.Second)
		s.deploy(s.file(service("store", "app:1", withVolume)))
	})
}

func TestServicesThatShareOneMountStillHandOverAnother(t *testing.T) {
	runScenario(t, func(s *scenario) {
		exchange := func(s *tugv1.Service) {
			s.Container.Mounts = append(s.Container.Mounts, &tugv1.Mount{Type: tugv1.MountType_MOUNT_TYPE_BIND, Source: "/srv/exchange", Target: "/exchange"})
		}
		s.startNodes(1)
		s.deploy(s.file(service("store", "app:1", withVolume, exchange), service("pg", "app:1", exchange)))
		s.expectFromNowOn(oneWriter)
		s.leaveData("store")
		s.deploy(s.file(service("pg", "app:2", withVolume, exchange)))
	})
}

func TestARouteIsNotLeftToAServiceThatStaysDown(t *testing.T) {
	runScenario(t, func(s *scenario) {
		s.startNodes(1)
		s.deploy(s.file(web("app:1", recreate, withVolume), service("front", "app:1"), service("worker", "app:1")))
		s.startDeploy(s.file(service("front", "app:1", route("/", nil)), service("pg", "app:2", withVolume), service("worker", "slow:2")))
		s.waitUntil(releaseFailed(2))
		s.wait(20 * time.Second)
		s.expect(ingressServes("/"))
	})
}

func TestANewerDeployKeepsTheRouteThatTheReleaseItSupersedesHasAdded(t *testing.T) {
	runScenario(t, func(s *scenario) {
		s.startNodes(1)
		s.deploy(s.file(service("web", "app:1", rolling), service("worker", "app:1")))
		s.startDeploy(s.file(web("app:1"), service("worker", "slow:2")))
		s.wait(15 * time.Second)
		s.expectFromNowOn(ingressServes("/"))
		s.deploy(s.file(web("app:1"), service("worker", "app:3")))
	})
}

func TestWhatRunsCanBeRestartedAfterAFailedReleaseHasReversedADependency(t *testing.T) {
	runScenario(t, func(s *scenario) {
		s.startNodes(1)
		s.deploy(s.file(service("api", "app:1", needsHealthy("cache")), service("cache", "app:1"), service("worker", "app:1")))
		s.startDeploy(s.file(service("api", "app:1"), service("cache", "app:2", needsHealthy("api")), service("worker", "slow:2")))
		s.waitUntil(releaseFailed(2))
		s.expect(restartable)
	})
}
