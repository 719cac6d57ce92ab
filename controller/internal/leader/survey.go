package leader

import (
	"maps"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// Survey is the whole cluster, for those who watch its health. Nothing in it may be changed.
type Survey struct {
	// Nodes and Projects are in name order.
	Nodes    []*tugv1.Node
	Projects []*tugv1.ProjectStatus
	// Exposed holds the nodes whose public addresses the overlay may not use.
	Exposed map[string]bool
	// Outcomes counts the releases that have ended in this term.
	Outcomes map[tugv1.ReleaseState]uint64
}

// Survey takes the lock for one project at a time, so that no pass waits for all of it.
func (l *Leader) Survey() (*Survey, error) {
	s := &Survey{Exposed: map[string]bool{}}
	var projects []string
	err := l.locked(func() error {
		for _, name := range slices.Sorted(maps.Keys(l.nodes)) {
			s.Nodes, s.Exposed[name] = append(s.Nodes, l.nodes[name].record.Node), l.cluster.Exposed(name)
		}
		projects, s.Outcomes = slices.Collect(maps.Keys(l.projects)), maps.Clone(l.outcomes)
		return nil
	})
	if err != nil {
		return nil, err
	}
	slices.Sort(projects)
	for _, name := range projects {
		switch view, err := l.View(name); {
		case err == nil:
			s.Projects = append(s.Projects, view.Status)
		case status.Code(err) != codes.NotFound:
			return nil, err
		}
	}
	return s, nil
}

// countOutcome notes a release that has just ended. before may be nil.
func (l *Leader) countOutcome(before, now *tugv1.Release) {
	if now.State != before.GetState() && now.State != tugv1.ReleaseState_RELEASE_STATE_DEPLOYING {
		l.outcomes[now.State]++
	}
}
