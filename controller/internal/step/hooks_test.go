package step

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tugctl/tug/controller/internal/release"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

// hooked returns web and its one hook, tied as the loader ties them.
func hooked(hookImage string, perReplica bool, webImage string, options ...option) []*tugv1.Service {
	web, hook := svc("web", webImage, options...), svc("init", hookImage)
	hook.PreStart, hook.Container.Mounts = &tugv1.PreStart{Service: "web", PerReplica: perReplica}, web.Container.Mounts
	web.DependsOn = append(web.DependsOn, &tugv1.Dependency{Service: hook.Name, Condition: completed, Restart: true})
	return []*tugv1.Service{hook, web}
}

func TestAHookRunsOnceWhileTheOldReplicasServe(t *testing.T) {
	s := newSim(t)
	s.deploy(hooked("job", false, "v1", rolling, on("b", "c"))...)
	s.saw("start init.1 job on b", "start web.1 v1 on b", "start web.2 v1 on c", "release 1 succeeded")
	s.deploy(hooked("job", false, "v2", rolling, on("b", "c"))...)
	s.saw("stop init.1 job on b", "start init.1 job on b", "start web.1 v2 on b", "start web.2 v2 on c",
		"stop web.1 v1 on b", "stop web.2 v1 on c", "release 2 succeeded")

	s.deploy(hooked("badjob", false, "v3", rolling, on("b", "c"))...)
	s.saw("stop init.1 job on b", "start init.1 badjob on b", "release 3 failed", "stop init.1 badjob on b")
}

func TestOnlyADeployRepeatsAHookOfTheWholeService(t *testing.T) {
	for name, change := range map[string]func(s *sim){
		"a restart": func(s *sim) {
			s.release(release.Request{Project: s.project.Current(), Restarted: []string{"web"}, KeepImages: true})
		},
		"a scale": func(s *sim) {
			scaled, _ := release.Scaled(s.project, s.project.Current(), map[string]uint32{"web": 2})
			s.release(release.Request{Project: scaled, KeepImages: true})
		},
		"a rollback": func(s *sim) {
			s.release(release.Request{Project: projectOf(hooked("job1", false, "v1")...), RollbackTo: 1})
		},
		"a lost node": func(s *sim) { s.setLost("a", true); s.wait(0) },
	} {
		s := newSim(t)
		s.deploy(hooked("job1", false, "v1")...)
		s.deploy(hooked("job2", false, "v2")...)
		change(s)
		starts := func(service string) bool {
			return slices.ContainsFunc(s.transcript, func(line string) bool { return strings.HasPrefix(line, "start "+service) })
		}
		if starts("init") || !starts("web") {
			t.Errorf("%s did %q", name, s.transcript)
		}
	}
}

func TestAHookWaitsForAStopFirstServiceToLeaveItsData(t *testing.T) {
	s := newSim(t)
	s.deploy(hooked("job", false, "v1", withData)...)
	s.deploy(hooked("job", false, "v2", withData)...)
	s.saw("stop web.1 v1 on a", "stop init.1 job on a", "start init.1 job on a", "start web.1 v2 on a", "release 2 succeeded")

	s.deploy(hooked("badjob", false, "v3", withData)...)
	s.saw("stop web.1 v2 on a", "stop init.1 job on a", "start init.1 badjob on a", "release 3 failed",
		"stop init.1 badjob on a", "start web.1 v2 on a")
	if outcome := s.project.Releases[3].Failure.Outcome; !slices.Equal(outcome, []string{"web goes back to release 2."}) {
		t.Errorf("the outcome is %q", outcome)
	}

	s.deploy(hooked("slow", false, "v4", withData)...)
	s.wait(time.Hour)
	s.saw("release 4 failed", "stop init.1 slow on a", "start web.1 v2 on a")
}

func TestASupersededHookIsNeitherCutShortNorJoined(t *testing.T) {
	for name, next := range map[string][]*tugv1.Service{
		"by a hook":      hooked("job", false, "v3", withData),
		"by its service": {svc("web", "v3", withData)},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSim(t)
			s.deploy(svc("web", "v1", withData))
			s.deploy(hooked("slow", false, "v2", withData)...)
			s.wait(time.Minute)
			s.deploy(next...)
			s.saw("release 2 superseded")
			s.wait(4 * time.Minute)
			if s.transcript[0] != "stop init.1 slow on a" || !slices.Contains(s.transcript, "release 3 succeeded") {
				t.Errorf("once its time was up: %q", s.transcript)
			}
		})
	}
}

func TestAHookPerReplicaPrecedesEachReplicaOnItsNode(t *testing.T) {
	s := newSim(t)
	s.deploy(hooked("job", true, "v1")...)
	scaled, _ := release.Scaled(s.project, s.project.Current(), map[string]uint32{"web": 2})
	s.release(release.Request{Project: scaled, KeepImages: true})
	s.saw("start init.2 job on b", "start web.2 v1 on b", "release 2 succeeded")

	s.setLost("b", true)
	s.wait(0)
	s.saw("start init.2 job on c", "start web.2 v1 on c")

	s.setLost("b", false)
	s.deploy(hooked("job", true, "v2")...)
	s.release(release.Request{Project: projectOf(hooked("job", true, "v1")...), RollbackTo: 1})
	s.saw("stop init.1 job on a", "start init.1 job on a", "stop web.1 v2 on a", "start web.1 v1 on a", "release 4 succeeded")
}

func TestAHookHasTheImageAndTheAnonymousVolumesOfItsService(t *testing.T) {
	s := newSim(t)
	s.deploy(svc("web", "volume"))
	s.moved["volume"] = "-newer"
	s.deploy(hooked("volume", false, "volume")...)
	s.saw("stop web.1 volume on a", "start init.1 volume on a")
	s.wait(time.Hour)

	s.deploy(hooked("slow", false, "volume")...)
	hook := s.applied["a"].Containers[0]
	if len(hook.Anonymous) != 1 || hook.Anonymous[0].Source != s.project.State.Pins[0].Volume || len(s.project.State.Pins) != 1 {
		t.Errorf("the hook mounts %v, and the pins are %v", hook.Anonymous, s.project.State.Pins)
	}
	if from := hook.FillFrom; from.GetImageId() != "volume" || model.KeyOf(from.GetKey()).Service != "web" {
		t.Errorf("its volumes are filled from %v", from)
	}
}
