package leader

import (
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/tugctl/tug/controller/internal/rollout"
	"github.com/tugctl/tug/controller/internal/store"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/placement"
)

// Deploy starts a release of a validated project. When it returns, the release is in etcd.
func (l *Leader) Deploy(request rollout.Request) (*tugv1.DeployResponse, error) {
	response := &tugv1.DeployResponse{}
	return response, l.locked(func() error {
		p := l.projects[request.Project.Name]
		if p == nil {
			p = newProject(rollout.New(request.Project.Name))
		}
		draft := p.Draft(l.world(p))
		if p.State.RemoveVolumes {
			return status.Errorf(codes.FailedPrecondition, "%s is still being removed (%s); wait, or keep its volumes with a plain `tugctl rm`",
				p.State.Name, strings.Join(draft.Status().WaitingFor, "; "))
		}
		same := proto.Equal(p.Definitions[p.State.Release], request.Project)
		if same && p.Deploying() {
			response.Release = p.Newest()
			return nil
		}

		err := draft.Begin(request, func(project *tugv1.Project, state *tugv1.ProjectState) (layout *tugv1.Layout, err error) {
			if layout, response.Notices, err = placement.Place(l.cluster, project, state); err != nil {
				return nil, err
			}
			return layout, store.CheckLayout(layout)
		})
		if err != nil {
			return status.Error(codes.FailedPrecondition, err.Error())
		}
		draft.Step()
		if same && changesNothing(&p.Project, &draft.Project) {
			response.Release, response.Unchanged = p.Newest(), true
			return nil
		}
		response.Release = draft.Newest()
		return l.apply(p, draft)
	})
}

// changesNothing reports whether a release succeeded at once, with every replica just as the one before had it.
func changesNothing(before, after *rollout.Project) bool {
	return before.State.LastGood == before.State.Release && after.State.LastGood == after.State.Release && !before.State.Removed &&
		slices.EqualFunc(before.State.Settled.Replicas, after.State.Settled.Replicas, func(a, b *tugv1.Replica) bool { return proto.Equal(a, b) })
}

// Remove starts a project's removal. When it returns, that is in etcd.
func (l *Leader) Remove(name string, volumes bool) error {
	return l.withProject(name, func(p *project) error {
		draft := p.Draft(l.world(p))
		draft.Remove(volumes)
		return l.apply(p, draft)
	})
}

// apply is a pass for one project that an operator has changed.
func (l *Leader) apply(p *project, draft *rollout.Draft) error {
	batch := l.term.NewBatch()
	l.step(batch, p, draft)
	if err := l.commit(batch); err != nil {
		return err
	}
	l.publish(p)
	return nil
}
