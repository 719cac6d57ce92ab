package leader

import (
	"fmt"
	"strings"
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/tugctl/tug/controller/internal/rollout"
	"github.com/tugctl/tug/controller/internal/store"
	"github.com/tugctl/tug/controller/internal/variables"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/placement"
)

// Options are the flags of DeployRequest.
type Options struct {
	DryRun, Adopt, Fresh bool
	RemoveOrphans        bool
	LeaveData            []string
	Variables            variables.Intent
	// Filled is as in loss.Change.
	Filled []string
}

// Deploy starts a release of a validated project. When it returns, the release
// is in etcd, unless it is a dry run.
func (l *Leader) Deploy(request rollout.Request, options Options) (response *tugv1.DeployResponse, err error) {
	err = l.locked(func() error {
		p, err := l.complete(&request, options)
		if err == nil {
			response, err = l.release(p, request, options.DryRun)
		}
		return err
	})
	return response, err
}

// CheckDeploy returns the error that Deploy would now return, and changes nothing.
func (l *Leader) CheckDeploy(request rollout.Request, options Options) error {
	return l.locked(func() error {
		p, err := l.complete(&request, options)
		if err == nil {
			_, _, err = l.draftRelease(p, request, options.DryRun)
		}
		return err
	})
}

// complete adds stored secrets and adopted data to a deploy's request, and returns its project, which may be new.
func (l *Leader) complete(request *rollout.Request, options Options) (p *project, err error) {
	if p = l.projects[request.Project.Name]; p == nil {
		p = newProject(rollout.New(request.Project.Name))
	}
	if err := variables.CheckDeploy(p.current(), request.Project, l.secretsOf(p.State.Name).Current(), options.Variables); err != nil {
		return nil, status.Error(codes.FailedPrecondition, err.Error())
	}
	if request.Project, err = bind(request.Project, l.secrets[p.State.Name]); err != nil {
		return nil, err
	}
	if err := l.meetCompose(p, request, options); err != nil {
		return nil, err
	}
	return p, checkLoss(p, *request, options)
}

// Rollback is Deploy for the project of release request.RollbackTo, or by default of the last good one.
func (l *Leader) Rollback(name string, request rollout.Request, dryRun bool) (*tugv1.RollbackResponse, error) {
	response := &tugv1.RollbackResponse{}
	return response, l.withProject(name, func(p *project) (err error) {
		if response.Target, err = p.RollbackTarget(request.RollbackTo); err != nil {
			return status.Error(codes.FailedPrecondition, err.Error())
		}
		// Passwords and tokens do not go back with the rest: the old ones may no longer work.
		if err := checkOldValues(p, response.Target, l.secretsOf(name)); err != nil && !request.OldValues {
			return err
		}
		request.RollbackTo = response.Target
		if request.Project, err = bind(p.Definitions[response.Target], l.secrets[name]); err != nil {
			return err
		}
		request.Project.Logins = renewed(request.Project.Logins, p.Logins())
		response.Deploy, err = l.release(p, request, dryRun)
		return err
	})
}

func (l *Leader) release(p *project, request rollout.Request, dryRun bool) (*tugv1.DeployResponse, error) {
	response, draft, err := l.draftRelease(p, request, dryRun)
	if err != nil || dryRun {
		return response, err
	}
	l.certs.Retry(p.State.Name)
	if draft != nil {
		err = l.apply(p, draft)
	}
	return response, err
}

// draftRelease returns the answer to a request, and the draft that would make it true, or nil if it is true already.
func (l *Leader) draftRelease(p *project, request rollout.Request, dryRun bool) (*tugv1.DeployResponse, *rollout.Draft, error) {
	if err := l.confine(p, request, dryRun); err != nil {
		return nil, nil, err
	}
	if p.State.RemoveVolumes {
		return nil, nil, status.Errorf(codes.FailedPrecondition, "%s is still being removed (%s); wait, or keep its volumes with a plain `tugctl rm`",
			p.State.Name, strings.Join(l.status(p).WaitingFor, "; "))
	}
	frozen := l.frozen(p)
	if frozen && request.KeepImages {
		return nil, nil, errFrozen(p)
	}
	same := !frozen && proto.Equal(p.Definitions[p.State.Release], request.Project)
	// An adoption that has launched nothing yet is called off by a deploy that does not ask for it.
	if adoption := p.State.Adoption; adoption != nil && !adoption.Begun && request.Adoption == nil {
		same = false
	}
	asksMore := request.Pull && !p.State.Wanted.GetPull() || request.Overwrite && !p.State.Wanted.GetOverwrite()
	if same && p.Deploying() && !dryRun && !asksMore && request.RollbackTo == p.Newest().RollbackTo {
		draft := p.Draft(l.world(p))
		draft.Extend(request.Timeout)
		notice := fmt.Sprintf("release %d is this same project and is under way, so this deploy joins it", p.State.Release)
		return &tugv1.DeployResponse{Release: draft.Newest(), Notices: []string{notice}}, draft, nil
	}

	response, world := &tugv1.DeployResponse{}, l.world(p)
	world.Place = func(project *tugv1.Project, state *tugv1.ProjectState, open placement.OpenPorts) (layout *tugv1.Layout, err error) {
		layout, response.Notices, err = l.place(project, state, open)
		return layout, err
	}
	draft := p.Draft(world)
	if frozen {
		if err := l.awaitNodes(); err != nil {
			return nil, nil, err
		}
		l.reconcile(draft)
	}
	var err error
	if response.Changes, err = draft.Begin(request); err != nil {
		return nil, nil, status.Error(codes.FailedPrecondition, err.Error())
	}
	if len(request.ImageVolumes) > 0 {
		if failure := draft.ForeseeDiscardedVolume(request.ImageVolumes); failure != nil {
			return nil, nil, status.Errorf(codes.FailedPrecondition, "%s: %s", failure.Service, failure.Diagnosis.Message)
		}
	}
	if err := placement.CheckOverlap(l.cluster, draft.State); err != nil {
		return nil, nil, status.Error(codes.FailedPrecondition, err.Error())
	}
	plans := sync.OnceValue(func() map[string]*tugv1.NodePlan {
		return placement.Plans(l.cluster, draft.State, draft.Definitions, draft.Reports)
	})
	if err := l.checkLevels(request.Project, draft.Newest(), draft.State.Wanted, plans); err != nil {
		return nil, nil, err
	}
	response.Notices = append(response.Notices, secretNotices(request.Project, l.secretsOf(p.State.Name), l.restore)...)
	if request.Planned != nil {
		request.Planned(request.Project, plans())
	}
	response.Release, response.Platforms = draft.Newest(), l.imagePlatforms(request.Project, draft.State.Wanted)
	if same && len(response.Changes) == 0 && p.Draft(world).Serving() {
		response.Release, response.Unchanged, draft = p.Newest(), true, nil
	}
	return response, draft, nil
}

func (l *Leader) place(project *tugv1.Project, state *tugv1.ProjectState, open placement.OpenPorts) (*tugv1.Layout, []string, error) {
	layout, notices, err := placement.PlaceWith(l.cluster, project, state, open)
	if err != nil {
		return nil, nil, err
	}
	return layout, notices, store.CheckLayout(layout)
}

// Remove starts a project's removal. When it returns, that is in etcd.
func (l *Leader) Remove(author, name string, volumes bool) error {
	return l.withProject(name, func(p *project) error {
		draft, held := p.Draft(l.world(p)), l.held(name)
		if held {
			l.reconcile(draft)
		}
		draft.Remove(volumes)
		var events []*tugv1.Event
		if !p.State.Removed || volumes && !p.State.RemoveVolumes {
			message := "removed the project"
			if volumes {
				message += " and its volumes"
			}
			events = append(events, &tugv1.Event{Kind: tugv1.EventKind_EVENT_KIND_REMOVE, Author: author, Project: name, Message: message})
		}
		if err := l.apply(p, draft, events...); err != nil || !held {
			return err
		}
		return l.letGo(name)
	})
}

// apply is a pass for one project that an operator has changed.
func (l *Leader) apply(p *project, draft *rollout.Draft, events ...*tugv1.Event) error {
	batch := l.term.NewBatch()
	l.step(batch, p, draft)
	l.record(batch, events...)
	if err := l.commit(batch); err != nil {
		return err
	}
	l.publish(p)
	return l.releasePrepared(p)
}
