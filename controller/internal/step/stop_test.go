package step

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/tugctl/tug/controller/internal/partial"
	"github.com/tugctl/tug/controller/internal/release"
	"github.com/tugctl/tug/controller/internal/state"
	"github.com/tugctl/tug/controller/internal/status"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

func (s *sim) stop(names ...string) {
	s.t.Helper()
	s.toggle(release.Stop, release.StopWaits, names)
}

func (s *sim) start(names ...string) {
	s.t.Helper()
	s.toggle(release.Start, release.StartWaits, names)
}

func (s *sim) toggle(
	change func(*state.Draft, []string) ([]string, []string, error), waits func(*state.Draft, []string) ([]string, error), names []string,
) {
	s.t.Helper()
	d := s.draft()
	covered, _, err := change(d, names)
	if err != nil {
		s.t.Fatalf("%v", err)
	}
	if lines, err := waits(d, covered); len(lines) == 0 || err != nil {
		s.t.Fatalf("before any node has acted, it waits for %q, %v", lines, err)
	}
	s.keep(d)
	s.wait(0)
	s.now = s.now.Add(time.Minute) // Any drain ends.
	s.settle()
	if lines, err := waits(s.draft(), covered); len(lines) > 0 || err != nil {
		s.t.Fatalf("it still waits for %q, %v", lines, err)
	}
}

func (s *sim) hasStopped(want string) {
	s.t.Helper()
	if got := status.Project(s.draft()); strings.Join(got.StoppedServices, " ") != want || len(got.WaitingFor) > 0 {
		s.t.Fatalf("%q are stopped, and it waits for %q; want %q", got.StoppedServices, got.WaitingFor, want)
	}
}

func (s *sim) deployOnly(name string, services ...*tugv1.Service) {
	s.t.Helper()
	file := projectOf(services...)
	selected, err := partial.Select(file, s.project.Current(), []string{name})
	if err == nil {
		file, err = partial.Merge(file, s.project.Current(), selected)
	}
	if err != nil {
		s.t.Fatalf("%v", err)
	}
	s.release(release.Request{Project: file, Selected: selected})
}

func shopWith(db, web string) []*tugv1.Service {
	return []*tugv1.Service{
		svc("db", db, on("a"), withData), svc("migrate", "job", on("a"), after("db", healthy)),
		svc("web", web, on("a"), routed, after("db", healthy), after("migrate", completed)),
	}
}

func TestStopAndStartKeepOrderImagesAndRoutes(t *testing.T) {
	s := newSim(t)
	s.deploy(shopWith("d1", "v1")...)
	s.stop()
	s.saw("stop web.1 v1 on a", "stop db.1 d1 on a")
	s.hasStopped("db web")
	if routes := s.applied["a"].GetRoutes(); len(routes) != 1 || len(routes[0].Upstreams) > 0 {
		t.Errorf("the ingress has the routes %v, want one with no upstream", routes)
	}
	s.moved["v1"], s.moved["d1"] = "-moved", "-moved"
	s.start("web")
	s.saw("start db.1 d1 on a", "start web.1 v1 on a")
	s.hasStopped("")
}

func TestOnlyADeployStartsAStoppedService(t *testing.T) {
	s := newSim(t)
	s.deploy(svc("web", "v1", on("a")), svc("worker", "k1", on("b")))
	s.deploy(svc("web", "v1", on("a")), svc("worker", "k2", on("b")))
	s.stop("worker")
	s.scale("worker", 2)
	s.saw("release 3 succeeded")
	s.restart()
	s.saw("stop web.1 v1 on a", "start web.1 v1 on a", "release 4 succeeded")
	if _, err := release.ToRestart(s.project, s.project.Running(), []string{"worker"}); !strings.Contains(fmt.Sprint(err), "tugctl start worker") {
		t.Errorf("a restart of it gives %v", err)
	}
	s.release(release.Request{Project: s.project.Definitions[1], RollbackTo: 1})
	s.saw("release 5 succeeded")
	s.hasStopped("worker")

	s.deploy(svc("web", "v1", on("a")), svc("worker", "missing", on("b")))
	s.saw("release 6 failed")
	s.deploy(svc("web", "v1", on("a")), svc("worker", "crash", on("b")))
	s.saw("start worker.1 crash on b", "release 7 failed", "stop worker.1 crash on b")
	s.hasStopped("worker")
	s.deploy(svc("web", "v1", on("a")), svc("worker", "k3", on("b")))
	s.saw("start worker.1 k3 on b", "release 8 succeeded")
	s.hasStopped("")
}

func TestTheOldVersionOfAStoppedDatabaseNeverStarts(t *testing.T) {
	s := newSim(t)
	s.deploy(shopWith("d1", "v1")...)
	s.stop()
	s.deployOnly("db", shopWith("d2", "v2")...)
	s.saw("start db.1 d2 on a", "release 2 succeeded")
	s.hasStopped("web")
	s.wait(time.Hour)
	s.saw()
}

func TestADeployOfOneServiceRunsItsJobAndLeavesTheRest(t *testing.T) {
	s := newSim(t)
	always := func(s *tugv1.Service) { s.PullPolicy = tugv1.PullPolicy_PULL_POLICY_ALWAYS }
	s.deploy(append(shopWith("d1", "v1"), svc("worker", "k1", on("b"), always))...)
	s.moved["k1"] = "-moved"
	s.deployOnly("web", shopWith("d2", "v2")...)
	s.saw("stop migrate.1 job on a", "start migrate.1 job on a", "stop web.1 v1 on a", "start web.1 v2 on a", "release 2 succeeded")
}

func TestAHookForEachReplicaWaitsForItsStoppedService(t *testing.T) {
	s := newSim(t)
	s.deploy(hooked("job", true, "v1", on("a"))...)
	s.stop()
	s.scale("web", 2)
	s.saw("release 2 succeeded")
	s.hasStopped("web")
	s.start()
	s.saw("start init.2 job on a", "start web.1 v1 on a", "start web.2 v1 on a")
}

// stoppedWithNewHook returns a stopped project whose hook a new secret has changed.
func stoppedWithNewHook(t *testing.T, image string) *sim {
	with := func(image string) []*tugv1.Service {
		services := hooked(image, false, "v1", on("a"), after("db", healthy))
		after("db", healthy)(services[0])
		return append([]*tugv1.Service{svc("db", "d1", on("a"), withData)}, services...)
	}
	s := newSim(t)
	s.deploy(with("job1")...)
	s.stop()
	s.release(release.Request{Project: projectOf(with(image)...), KeepImages: true, NewSecrets: []string{"PASSWORD"}})
	s.saw("release 2 succeeded")
	s.hasStopped("db web")
	return s
}

func TestAHookThatComesDueWaitsForItsStoppedService(t *testing.T) {
	s := stoppedWithNewHook(t, "job2")
	s.start()
	s.saw("start db.1 d1 on a", "stop init.1 job1 on a", "start init.1 job2 on a", "start web.1 v1 on a")
	s.stop()
	s.start()
	s.saw("start db.1 d1 on a", "start web.1 v1 on a")
}

func TestAStartFailsWithTheHookThatWaitedForIt(t *testing.T) {
	s := stoppedWithNewHook(t, "badjob")
	d := s.draft()
	covered, _, _ := release.Start(d, nil)
	s.keep(d)
	s.wait(time.Minute)
	s.settle()
	if _, err := release.StartWaits(s.draft(), covered); !strings.Contains(fmt.Sprint(err), "init on a has failed") {
		t.Errorf("the start gives %v", err)
	}
	if got := strings.Join(s.transcript, "; "); strings.Contains(got, "start web") {
		t.Errorf("it did: %s", got)
	}
}
