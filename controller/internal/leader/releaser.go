package leader

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/tugctl/tug/controller/internal/admission"
	"github.com/tugctl/tug/controller/internal/backups"
	"github.com/tugctl/tug/controller/internal/certs"
	"github.com/tugctl/tug/controller/internal/errdefs"
	"github.com/tugctl/tug/controller/internal/events"
	"github.com/tugctl/tug/controller/internal/nodes"
	"github.com/tugctl/tug/controller/internal/preview"
	"github.com/tugctl/tug/controller/internal/release"
	"github.com/tugctl/tug/controller/internal/restore"
	"github.com/tugctl/tug/controller/internal/secrets"
	"github.com/tugctl/tug/controller/internal/state"
	"github.com/tugctl/tug/controller/internal/step"
	"github.com/tugctl/tug/controller/internal/store"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/internal/targets"
	"github.com/tugctl/tug/placement"
)

// releaser turns a complete request into a release. Deploys, rollbacks, scales, restarts and new secrets all end here.
type releaser struct {
	cluster  *placement.Cluster
	nodes    *nodes.Registry
	holds    *restore.Holds
	secrets  *secrets.Store
	certs    *certs.Provisioner
	checks   *admission.Checker
	drafts   *drafter
	status   *statusReader
	stepper  *stepper
	catalog  *backupCatalog
	previews *previews
}

func (r *releaser) release(p *project, request release.Request, dryRun bool) (*tugv1.DeployResponse, error) {
	response, draft, err := r.draft(p, request, dryRun)
	if err != nil || dryRun {
		return response, err
	}
	r.certs.Retry(p.State.Name)
	if draft == nil {
		return response, nil
	}
	if request.Life != nil {
		p.countedAt = time.Now()
	}
	return response, r.stepper.apply(p, draft, events.OfPreview(request.Author, p.State, draft.State)...)
}

// draft returns the answer to a request, and the draft that would make it true, or nil if it is true already.
func (r *releaser) draft(p *project, request release.Request, dryRun bool) (*tugv1.DeployResponse, *state.Draft, error) {
	if request.Life != nil {
		if err := r.previews.check(&p.Project, *request.Life); err != nil {
			return nil, nil, err
		}
	}
	response, draft, err := r.draftRelease(p, request, dryRun)
	if err != nil || request.Life == nil || request.Life.TTL == 0 && !p.IsPreview() {
		return response, draft, err
	}
	if draft == nil {
		draft = r.drafts.of(p) // A deploy that makes no release sets the project's life all the same.
	}
	response.Notices = append(response.Notices, preview.Notices(&p.Project, *request.Life)...)
	preview.Deploy(draft, *request.Life, r.previews.generation())
	response.Preview = preview.Status(&draft.Project, draft.World.Now, r.previews.generation())
	return response, draft, nil
}

func (r *releaser) draftRelease(p *project, request release.Request, dryRun bool) (*tugv1.DeployResponse, *state.Draft, error) {
	if err := r.checkMayBegin(p, request, dryRun); err != nil {
		return nil, nil, err
	}
	same := r.isNewest(p, request)
	if same && !dryRun && canJoin(p, request) {
		draft := r.drafts.of(p)
		release.Extend(draft, request.Timeout)
		release.NoteUnchanged(draft, request)
		notice := fmt.Sprintf("release %d is this same project and is under way, so this deploy joins it", p.State.Release)
		return &tugv1.DeployResponse{Release: draft.Newest(), Notices: []string{notice}}, draft, nil
	}
	if err := checkMaySupersede(p, request.RollbackTo != 0 || request.MoveData); err != nil {
		return nil, nil, err
	}
	response, draft, err := r.begin(p, request)
	if err == nil {
		err = checkOnlySelectedRun(request, response.Changes)
	}
	if err != nil || !same || len(response.Changes)+len(response.Release.Data)+len(draft.State.Active.GetStarts()) > 0 {
		return response, draft, err
	}
	progress := release.Measure(r.drafts.of(p))
	if !progress.Serving() {
		return response, draft, nil
	}
	if cause := progress.Unreachable(); cause != "" && !dryRun {
		return nil, nil, errdefs.Refused.Errorf("nothing has changed, and %s", cause)
	}
	response.Release, response.Unchanged = p.Newest(), true
	if draft := r.drafts.of(p); !dryRun && release.NoteUnchanged(draft, request) {
		return response, draft, nil
	}
	return response, nil, nil
}

func (r *releaser) checkMayBegin(p *project, request release.Request, dryRun bool) error {
	if err := r.checks.Confine(&p.Project, request.Project, callerOf(request), dryRun); err != nil {
		return err
	}
	if err := r.checks.Guests(&p.Project, request.Project, callerOf(request)); err != nil {
		return err
	}
	switch {
	case p.State.RemoveVolumes:
		return errBeingRemoved(&p.Project, r.status.project(p).WaitingFor)
	case request.KeepImages, len(request.Selected) > 0:
		// It builds on what the state says is running.
		return r.holds.CheckNotPaused(&p.Project)
	case r.holds.Paused(&p.Project):
		return r.nodes.CheckAllSeen()
	}
	return nil
}

func errBeingRemoved(p *state.Project, waits []string) error {
	fix := "keep its volumes with a plain `tugctl rm`"
	if p.IsPreview() {
		fix = "choose another name with -p" // Once its time is up, nothing keeps its volumes.
	}
	return errdefs.Refused.Errorf("%s is still being removed (%s); wait, or %s", p.State.Name, strings.Join(waits, "; "), fix)
}

// checkMaySupersede keeps a release from calling off a move or a restore, which may have been copying for hours,
// unless that is meant. Nothing may end one whose nodes are being asked which copy is in use.
func checkMaySupersede(p *project, meant bool) error {
	switch t := p.Transfer(); {
	case t.GetPhase() == tugv1.TransferPhase_TRANSFER_PHASE_UNDOING:
		return errdefs.Unavailable.Errorf("release %d of %s is putting its old data back; try again", p.State.Release, p.State.Name)
	case t != nil && !meant:
		return errdefs.Refused.Errorf("release %d of %s is moving or restoring data; wait for it with `tugctl status --watch`, "+
			"or end it with `tugctl rollback`", p.State.Release, p.State.Name)
	}
	return nil
}

// checkOnlySelectedRun keeps a deploy of some services from running another service's job.
// A hook for each replica is no such job: it runs whenever its replica gets a new container.
func checkOnlySelectedRun(request release.Request, changes []*tugv1.Change) error {
	for _, change := range changes {
		left := len(request.Selected) > 0 && !slices.Contains(request.Selected, change.Service)
		if left && change.Action == tugv1.Action_ACTION_RUN && !model.IsReplicaHook(model.Service(request.Project, change.Service)) {
			return errdefs.Refused.Errorf("the job %s has failed or has yet to run, and any deploy runs it; "+
				"name it too, or use `tugctl rollback` first", change.Service)
		}
	}
	return nil
}

func callerOf(request release.Request) admission.Caller {
	return admission.Caller{Limited: request.Limited, ControllerPorts: request.ControllerPorts}
}

// isNewest reports whether a request asks for just what the newest release has.
func (r *releaser) isNewest(p *project, request release.Request) bool {
	// An adoption that has launched nothing yet is called off by a deploy that does not ask for it.
	if adoption := p.State.Adoption; adoption != nil && !adoption.Begun && request.Adoption == nil {
		return false
	}
	return !r.holds.Paused(&p.Project) && proto.Equal(p.Definitions[p.State.Release], request.Project)
}

// canJoin reports whether a release is under way that has all of a request's options. One that only transfers data
// has not, since it runs no job.
func canJoin(p *project, request release.Request) bool {
	asksMore := request.Pull && !p.State.Active.GetPull() || request.Overwrite && !p.State.Active.GetOverwrite()
	asksMore = asksMore || !slices.Equal(release.Starts(&p.Project, request), p.State.Active.GetStarts()) ||
		!slices.Equal(request.Selected, p.Newest().GetSelected())
	return p.Deploying() && !asksMore && !p.Newest().DataOnly && request.RollbackTo == p.Newest().RollbackTo
}

// begin returns a draft in which a new release has begun, and has passed the checks that need its placement.
func (r *releaser) begin(p *project, request release.Request) (*tugv1.DeployResponse, *state.Draft, error) {
	draft := r.drafts.of(p)
	if r.holds.Paused(&p.Project) {
		r.drafts.mergeSaved(draft)
	}
	if request.Life != nil {
		// After a restore, the nodes may have told of data that the record lacked.
		if err := r.previews.check(&draft.Project, *request.Life); err != nil {
			return nil, nil, err
		}
		preview.Deploy(draft, *request.Life, r.previews.generation())
	}
	plan, err := step.Begin(draft, r.cluster, request)
	if err == nil {
		err = store.CheckLayout(plan.Layout)
	}
	if err != nil {
		return nil, nil, errdefs.Refused.Wrap(err)
	}
	// What runs after a failed release may lack the service whose route guards a path of another.
	if request.KeepImages && !p.Deploying() && len(plan.RemovedGuards) > 0 {
		return nil, nil, errdefs.Refused.Errorf("since a failed release, repeating what runs would serve %s without its guard; "+
			"run `tugctl deploy` or `tugctl rollback` first", plan.RemovedGuards[0].Route)
	}
	remaining := targets.ByService(plan.Layout.GetReplicas())
	for _, change := range plan.Changes {
		change.NoneLeft = change.Action == tugv1.Action_ACTION_STOP && len(remaining[change.Service]) == 0
	}
	response := &tugv1.DeployResponse{Changes: plan.Changes, Notices: plan.Notices, Routes: plan.Routes, RemovedGuards: plan.RemovedGuards}
	if len(request.ImageVolumes) > 0 {
		if failure := release.ForeseeDiscardedVolume(draft, request.ImageVolumes); failure != nil {
			return nil, nil, errdefs.Refused.Errorf("%s: %s", failure.Service, failure.Diagnosis.Message)
		}
	}
	plans := sync.OnceValue(func() map[string]*tugv1.NodePlan { return r.firstPlans(draft) })
	if err := r.checks.Placed(&draft.Project, request.Project, plans); err != nil {
		return nil, nil, err
	}
	if request.Planned != nil {
		request.Planned(request.Project, plans())
	}
	response.Notices = append(response.Notices, r.secrets.Of(p.State.Name, &p.Project).ReleaseNotices(request.Project)...)
	response.Notices = append(response.Notices, backups.Notices(draft, r.catalog.input(p.State.Name))...)
	response.Release, response.Platforms = draft.Newest(), r.checks.Platforms(request.Project, draft.Goal())
	return response, draft, nil
}

// firstPlans returns the plans with which a release would begin, without the preparations that are for older targets.
func (r *releaser) firstPlans(draft *state.Draft) map[string]*tugv1.NodePlan {
	plans := placement.Plans(r.cluster, draft.State, draft.Definitions, draft.Reports)
	for _, t := range targets.ToPrepare(draft.State) {
		if plan := plans[t.Replica.Node]; plan != nil && t.Release != draft.State.Release {
			plan.Preparation = nil
		}
	}
	return plans
}
