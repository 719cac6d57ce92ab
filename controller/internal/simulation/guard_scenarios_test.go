package simulation

import (
	"slices"
	"strings"
	"testing"
	"time"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

func guarded(s *tugv1.Service) { s.Routes[len(s.Routes)-1].Allow = []string{"10.0.0.0/8"} }

// guardsOn holds if a node has routes, and all have a guard.
func guardsOn(node string) condition {
	return condition{node + " guards the routes", func(w *world) bool {
		routes := w.machine(node).projects[shop].plan.GetRoutes()
		return len(routes) > 0 && !slices.ContainsFunc(routes, func(r *tugv1.RoutePlan) bool { return !model.Guarded(r.Route) })
	}}
}

func TestAGuardComesAndGoesWithTheContainersThatNeedIt(t *testing.T) {
	runScenario(t, func(s *scenario) {
		s.startNodes(2)
		s.deploy(s.file(web("app:1", replicas(2))))
		s.expectFromNowOn(ingressServes("/"))
		s.deploy(s.file(web("app:100", replicas(2), guarded)))
		s.expect(guardsOn("a"))
		s.startDeploy(s.file(web("crash:2", replicas(2))))
		s.waitUntil(releaseFailed(3))
		s.expect(guardsOn("a"))
		s.deploy(s.file(web("app:3", replicas(2))))
		s.expect(not(guardsOn("a")))
	})
}

func TestANewGuardIsNotServingWhileAnIngressIsSilent(t *testing.T) {
	runScenario(t, func(s *scenario) {
		s.startNodes(3)
		s.enableIngress("b")
		s.deploy(s.file(web("app:1", onNodes("c"))))
		s.wait(10 * time.Second)
		s.freeze("b")
		file := s.file(web("app:1", onNodes("c"), guarded))
		s.startDeploy(file)
		s.waitUntil(releaseFailed(2))
		if err := s.tryDeploy(file); err == nil || !strings.Contains(err.Error(), "the ingress on b would go on serving") {
			s.w.fail(ruleScenario, "the deploy gives %v", err)
		}
		s.heal("b")
		s.wait(10 * time.Second)
		s.deploy(file)
		s.expect(guardsOn("a"), guardsOn("b"))
	})
}

func TestAPathStaysGuardedAfterItsNewServiceHasFailed(t *testing.T) {
	runScenario(t, func(s *scenario) {
		s.startNodes(2)
		s.deploy(s.file(web("app:1"), service("cache", "app:1")))
		worker := service("worker", "slow:2", route("/admin", nil), guarded)
		s.startDeploy(s.file(web("app:2"), service("cache", "app:2", needsHealthy("worker")), worker))
		s.waitUntil(releaseFailed(2))
		s.wait(10 * time.Second)
		s.expect(ingressServes("/"), not(ingressServes("/admin")), not(restartable))
	})
}

func TestAFailedReleaseNamesTheGuardsThatGoWithIt(t *testing.T) {
	const open = "shop.example.com is served without allow, since release 2 failed."
	for name, c := range map[string]struct {
		image              string
		rollsBack, exposes bool
	}{
		"revert":   {image: "crash:2", exposes: true},
		"no start": {image: "app:1", exposes: true},
		"rollback": {image: "app:2", rollsBack: true, exposes: true},
		"updated":  {image: "app:2"},
	} {
		t.Run(name, func(t *testing.T) {
			runScenario(t, func(s *scenario) {
				s.startNodes(2)
				s.deploy(s.file(web("app:1")))
				file := s.file(web(c.image, guarded), service("worker", "slow:2"))
				file.AutoRollback = c.rollsBack
				s.startDeploy(file)
				s.waitUntil(releaseFailed(2))
				s.wait(time.Minute)
				if c.exposes {
					s.expect(not(guardsOn("a")), outcomeSays(open))
				} else {
					s.expect(guardsOn("a"), not(outcomeSays("is served without")))
				}
			})
		})
	}
}

func TestASilentIngressHoldsUpEveryWayToGainAGuard(t *testing.T) {
	for name, before := range map[string]func(*scenario){
		"an open path goes": func(s *scenario) { s.deploy(s.file(web("app:1", onNodes("c"), guarded, route("/public", nil)))) },
		"a failed release left it open": func(s *scenario) {
			s.startDeploy(s.file(web("app:1", onNodes("c")), service("worker", "slow:2", onNodes("c"))))
			s.waitUntil(releaseFailed(1))
		},
	} {
		t.Run(name, func(t *testing.T) {
			runScenario(t, func(s *scenario) {
				s.startNodes(3)
				s.enableIngress("b")
				before(s)
				s.wait(10 * time.Second)
				s.freeze("b")
				s.startDeploy(s.file(web("app:1", onNodes("c"), guarded)))
				s.waitUntil(releaseFailed(2))
			})
		})
	}
}
