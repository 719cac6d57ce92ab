package project

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/nodeagent/internal/engine"
)

func TestReadiness(t *testing.T) {
	checked := func(check engine.Check) func(*scene, *container) {
		return func(_ *scene, c *container) { c.docker.Check = &check }
	}
	signalled := func(signal syscall.Signal, ago time.Duration) func(*scene, *container) {
		return func(s *scene, c *container) {
			c.docker.StopSignal, c.docker.Grace = syscall.SIGTERM, 10*time.Second
			c.heed(engine.Change{ID: c.id, At: s.now.Add(-ago), Signal: signal})
		}
	}
	for _, tc := range []struct {
		name  string
		setUp func(*scene, *container)
		want  string
	}{
		{"no check", func(*scene, *container) {}, "READY "},
		{"Docker's has failed once", checked(engine.Check{Status: "healthy", Failures: 1, Failure: "no"}), "READY "},
		{"twice", checked(engine.Check{Status: "healthy", Failures: 2, Failure: "no"}), "UNREADY its health check fails: no"},
		{"for good", checked(engine.Check{Status: "unhealthy", Failures: 3, Failure: "no"}), "UNHEALTHY its health check fails: no"},
		{"from the start", checked(engine.Check{Status: "starting", Failure: "no"}), "STARTING its health check has not passed yet: no"},
		{"Docker's has not run since a pause", checked(engine.Check{Status: "unhealthy"}), "STARTING "},
		{"a port that has not been probed", func(_ *scene, c *container) { c.plan.ReadyPort = 80 }, "STARTING "},
		{"a new check keeps it ready until its first probe", func(s *scene, c *container) {
			c.review(&s.observed)
			c.plan.ReadyPort = 80
		}, "READY "},
		{"a run-once container is never ready", func(_ *scene, c *container) {
			c.plan.RunOnce, c.plan.Health = true, &tugv1.Health{Type: tugv1.HealthType_HEALTH_TYPE_DOCKER}
		}, "STARTING "},
		{"an exit counts before Docker shows it", func(s *scene, c *container) {
			c.heed(engine.Change{ID: c.id, At: s.now.Add(1), Died: true})
		}, "UNREADY it has exited"},
		{"so does the stop signal", signalled(syscall.SIGTERM, time.Second), "UNREADY it has been told to stop"},
		{"unless it is outlived", signalled(syscall.SIGTERM, 11*time.Second), "READY "},
		{"a reload is no stop", signalled(syscall.SIGHUP, time.Second), "READY "},
	} {
		s := newScene()
		c := s.wanted("web", "a", "running")
		tc.setUp(s, c)
		c.review(&s.observed)
		status := report(s.plan, &s.observed).Containers[0]
		if got := strings.TrimPrefix(status.State.String(), "CONTAINER_STATE_") + " " + status.Diagnosis.GetMessage(); got != tc.want {
			t.Errorf("%s: got %q, want %q", tc.name, got, tc.want)
		}
	}
}

// Every container of the slot is unhealthy from its start. Time moves only to the deadlines that are asked for.
func TestReplacementForIllHealth(t *testing.T) {
	for _, tc := range []struct {
		name  string
		setUp func(*container)
		want  string
	}{
		{"without data", func(*container) {}, "[10s 20s 40s 1m20s 2m40s 5m0s 5m0s]"},
		{"with data", func(c *container) { c.plan.Replaceable = false }, "[]"},
		{"with its image's volume", func(c *container) { c.docker.Volumes = []string{"0123abcd"} }, "[]"},
		{"paused", func(c *container) { c.docker.State = "paused" }, "[]"},
	} {
		s := newScene()
		c := s.wanted("web", "a", "running")
		c.plan.Replaceable = true
		c.docker.Check = &engine.Check{Status: "unhealthy", Failures: 3, Failure: "no", Next: s.now.Add(time.Hour)}
		tc.setUp(c)
		ill, began, since := *c.docker, s.now, s.now
		var lives []time.Duration
		for !s.now.IsZero() && s.now.Sub(began) < 20*time.Minute {
			c.review(&s.observed)
			steps := diff(s.plan, &s.observed)
			if len(steps) == 0 {
				s.now = s.nextDeadline()
				continue
			}
			switch steps[0].action {
			case stop:
				lives, since, c.docker.State = append(lives, s.now.Sub(since)), s.now, "exited"
			case remove:
				c.id, c.docker = "", nil
			case create:
				if d := report(s.plan, &s.observed).Containers[0].Diagnosis; !strings.Contains(d.GetMessage(), fmt.Sprintf("(replacement %d): no", len(lives))) {
					t.Errorf("%s: the diagnosis is %v", tc.name, d)
				}
				c.id, c.docker = fmt.Sprint(len(lives)), new(ill)
			default:
				t.Fatalf("%s: %v", tc.name, steps)
			}
		}
		if got := fmt.Sprint(lives); got != tc.want {
			t.Errorf("%s: got %s, want %s", tc.name, got, tc.want)
		}
	}
}
