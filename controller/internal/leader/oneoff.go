package leader

import (
	"errors"
	"slices"

	"github.com/tugctl/tug/controller/internal/admission"
	"github.com/tugctl/tug/controller/internal/errdefs"
	"github.com/tugctl/tug/controller/internal/jobs"
	"github.com/tugctl/tug/controller/internal/nodes"
	"github.com/tugctl/tug/controller/internal/release"
	"github.com/tugctl/tug/controller/internal/restore"
	"github.com/tugctl/tug/controller/internal/secrets"
	"github.com/tugctl/tug/controller/internal/transfer"
	"github.com/tugctl/tug/controller/internal/volumes"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/placement"
)

// OneOffs plans the containers of `tugctl run`.
type OneOffs struct {
	term     *term
	projects *projectTable
	cluster  *placement.Cluster
	nodes    *nodes.Registry
	holds    *restore.Holds
	secrets  *secrets.Store
	logins   secrets.Logins
	checks   *admission.Checker
	drafts   *drafter
	stepper  *stepper
}

// Plan plans a one-off container of a deployed service. Nothing is stored.
func (o *OneOffs) Plan(name, service string, slot uint32) (placement.OneOff, error) {
	return withProject(o.term, o.projects, name, func(p *project) (oneOff placement.OneOff, err error) {
		if p.State.Removed {
			return oneOff, errdefs.Refused.Errorf("%s has been removed; deploy it again", name)
		}
		if err := o.holds.CheckNotPaused(&p.Project); err != nil {
			return oneOff, err
		}
		if p.GoalService(service).GetTriggers().GetNoManual() {
			return oneOff, jobs.ErrNoManual(service)
		}
		oneOff, err = placement.PlaceOneOff(o.cluster, p.State, p.Definitions, p.Reports, service, slot)
		if errors.Is(err, placement.ErrNoService) {
			return oneOff, errdefs.NotFound.Wrap(err)
		} else if err != nil {
			return oneOff, errdefs.Refused.Wrap(err)
		}
		if err := transfer.CheckOneOff(&p.Project, oneOff.Plan); err != nil {
			return oneOff, errdefs.Refused.Wrap(err)
		}
		oneOff.Notices = append(oneOff.Notices, o.secrets.Of(name, &p.Project).PendingNotices(p.Current())...)
		o.logins.AddTo(oneOff.Plan, p.Logins())
		return oneOff, nil
	})
}

// PlanUndeployed is Plan for a service that only request.Project has. platform is that of the chosen node.
func (o *OneOffs) PlanUndeployed(
	name, service string, request release.Request, dryRun bool,
) (oneOff placement.OneOff, platform string, err error) {
	err = onProject(o.term, o.projects, name, func(p *project) error {
		if len(p.Baseline().GetReleases()) == 0 || p.State.Removed {
			return errRunsNothing(name)
		}
		if err := o.holds.CheckNotPaused(&p.Project); err != nil {
			return err
		}
		if oneOff, err = o.checks.Undeployed(&p.Project, request.Project, service, callerOf(request), dryRun); err != nil {
			return err
		}
		if err := transfer.CheckOneOff(&p.Project, oneOff.Plan); err != nil {
			return errdefs.Refused.Wrap(err)
		}
		platform = model.Platform(o.nodes.Node(oneOff.Node))
		o.logins.AddTo(oneOff.Plan, slices.Concat(request.Project.Logins, p.Logins()))
		return nil
	})
	return oneOff, platform, err
}

// RecordData stores the pins of a one-off container that has started. When it returns, they are in etcd.
func (o *OneOffs) RecordData(name string, pins []*tugv1.Pin) error {
	return onProject(o.term, o.projects, name, func(p *project) error {
		draft := o.drafts.of(p)
		volumes.RecordOneOff(draft, pins)
		return o.stepper.apply(p, draft)
	})
}
