package rollout

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/placement"
)

func drawProject(t *rapid.T) *tugv1.Project {
	var services []*tugv1.Service
	for i := range 4 {
		if rapid.IntRange(0, 4).Draw(t, "absent") == 0 && i > 0 {
			continue
		}
		image := rapid.SampledFrom([]string{"v1", "v1", "v1", "v2", "v2", "v3", "crash", "slow", "missing", "job"}).Draw(t, "image")
		service := svc(fmt.Sprint("s", i), image, on(rapid.SampledFrom([][]string{nil, {"a"}, {"b"}, {"b", "c"}}).Draw(t, "nodes")...))
		switch rapid.IntRange(0, 5).Draw(t, "kind") {
		case 0:
			withData(service)
		case 1:
			port(rapid.Uint32Range(80, 81).Draw(t, "port"))(service)
		}
		if len(services) > 0 && rapid.Bool().Draw(t, "depends") {
			other, condition := rapid.SampledFrom(services).Draw(t, "dependency"), healthy
			if other.Container.Image == "job" {
				condition = completed
			}
			after(other.Name, condition)(service)
		}
		services = append(services, service)
	}
	return projectOf(services...)
}

// checkPlans fails if a node is told to run two containers that cannot both run.
func (s *sim) checkPlans() {
	containers := slices.DeleteFunc(slices.Clone(s.project.State.Containers), func(c *tugv1.Container) bool { return c.Phase == tugv1.Phase_PHASE_STOPPING })
	for i, x := range containers {
		for _, y := range containers[:i] {
			sameSlot := slotOf(x.Replica) == slotOf(y.Replica)
			if sameSlot && x.Alternate == y.Alternate {
				s.t.Fatalf("two containers share an address: %v and %v", x, y)
			}
			if !sameSlot && x.Replica.Node == y.Replica.Node && portsClash(x.Replica, y.Replica) {
				s.t.Fatalf("two containers share a port: %v and %v", x, y)
			}
		}
	}
}

// Whatever is deployed, interrupted or cut off, every release ends, and the nodes then run exactly the settled layout.
func TestEveryHistoryEndsInTheSettledLayout(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := newSim(t)
		s.afterRound = s.checkPlans
		for range rapid.IntRange(1, 8).Draw(t, "actions") {
			switch rapid.IntRange(0, 7).Draw(t, "action") {
			case 0:
				s.offline["b"] = !s.offline["b"]
			case 1:
				s.now = s.now.Add(time.Hour)
			case 2:
				if d := s.draft(); d.State.Release > 0 {
					d.Remove(false)
					s.keep(d)
				}
			default:
				_ = s.begin(drawProject(t)) // Placement may refuse it.
			}
			for range rapid.IntRange(0, 25).Draw(t, "rounds") {
				s.round()
			}
		}
		clear(s.offline)
		for range 3 {
			s.wait(time.Hour)
		}

		state := s.project.State
		if s.project.Deploying() {
			t.Fatalf("release %d has not ended", state.Release)
		}
		want := places(state.Settled)
		for _, c := range state.Containers {
			if !want[placeOf(c.Replica)] || leaving(c) || s.running[c.Replica.Node][placeOf(c.Replica).key] == "" {
				t.Fatalf("%v is not as the layout has it: %v", c, state.Settled)
			}
		}
		if len(state.Containers) != len(want) || len(s.states) != len(want) {
			t.Fatalf("%d containers are recorded and %d run, for %d replicas", len(state.Containers), len(s.states), len(want))
		}
		if len(want) > 0 {
			s.transcript = nil
			d := s.draft()
			d.Follow(placement.Follow(s.cluster, d.Running(), d.State))
			s.keep(d)
			s.settle()
			s.saw()
		}
	})
}
