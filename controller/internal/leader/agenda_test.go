package leader

import (
	"strings"
	"testing"

	"github.com/tugctl/tug/controller/internal/rollout"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// indexed returns a leader that knows projects with these settled layouts. The one named "global" has such a service.
func indexed(layouts map[string]*tugv1.Layout) *Leader {
	l := &Leader{
		inbox: newInbox(), projects: map[string]*project{}, marked: map[*project]uint64{},
		tenants: map[string]map[*project]bool{}, global: map[*project]bool{}, stranded: map[*project]bool{},
	}
	for name, layout := range layouts {
		p := newProject(rollout.New(name))
		p.State.Settled, layout.Releases = layout, map[string]uint64{"web": 1}
		p.Definitions[1] = &tugv1.Project{Services: []*tugv1.Service{{Name: "web", Placement: &tugv1.Placement{Global: name == "global"}}}}
		if l.projects[name] = p; p.waitsForRoom() {
			l.stranded[p] = true
		}
		l.index(p)
	}
	return l
}

func wantTaken(t *testing.T, l *Leader, limit int, want string) {
	t.Helper()
	var names []string
	for _, p := range l.takeMarked(limit) {
		names = append(names, p.State.Name)
	}
	if got := strings.Join(names, " "); got != want {
		t.Errorf("the pass steps %q, want %q", got, want)
	}
}

func TestAChangeToANodeWakesOnlyTheProjectsThatItConcerns(t *testing.T) {
	l := indexed(map[string]*tugv1.Layout{
		"runs":      {Replicas: []*tugv1.Replica{{Node: "a"}}},
		"data":      {Pins: []*tugv1.Pin{{Node: "a"}}},
		"elsewhere": {Replicas: []*tugv1.Replica{{Node: "b"}}},
		"global":    {},
		"stranded":  {Stranded: []*tugv1.Stranded{{Node: "b"}}},
	})
	plain := &tugv1.Node{}
	l.outdateAround("a", plain, plain)
	wantTaken(t, l, perPass, "data global runs stranded")
	l.outdateAround("new", nil, plain)
	wantTaken(t, l, perPass, "global stranded")
	l.outdateAround("c", &tugv1.Node{Ingress: true}, plain)
	wantTaken(t, l, perPass, "data elsewhere global runs stranded")

	moved, forgotten := l.projects["runs"], l.projects["global"]
	moved.State.Settled.Replicas[0].Node = "b"
	delete(l.projects, "global")
	l.index(moved)
	l.index(forgotten)
	l.outdateAround("a", plain, nil)
	wantTaken(t, l, perPass, "data stranded")
}

func TestBusyProjectsKeepNoOtherWaiting(t *testing.T) {
	l := indexed(map[string]*tugv1.Layout{"a": {}, "b": {}, "c": {}})
	l.outdateAll()
	wantTaken(t, l, 2, "a b")
	l.outdateAll()
	wantTaken(t, l, 2, "c a")
	wantTaken(t, l, 2, "b")
}
