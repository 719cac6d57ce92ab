package leader

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/tugctl/tug/controller/internal/admission"
	"github.com/tugctl/tug/controller/internal/errdefs"
	"github.com/tugctl/tug/controller/internal/release"
	"github.com/tugctl/tug/controller/internal/secrets"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/internal/validate"
)

// Releases starts releases. When a method returns, its release is in etcd, unless it was a dry run.
type Releases struct {
	term     *term
	projects *projectTable
	secrets  *secrets.Store
	checks   *admission.Checker
	releaser *releaser
}

// Inputs returns what the cluster adds to a project's file.
func (rs *Releases) Inputs(name string, adopting bool) (*tugv1.GetInputsResponse, error) {
	return locked(rs.term, func() (*tugv1.GetInputsResponse, error) {
		p := rs.projects.getOrNew(name).record()
		adoption, err := rs.checks.Adoption(name, p, adopting)
		if err != nil {
			return nil, err
		}
		inputs := &tugv1.GetInputsResponse{
			Paths: map[string]tugv1.PathKind{}, IngressDomain: rs.checks.Domain,
			Secrets: rs.secrets.Of(name, p).Names(), Source: new(p.Base().GetSource()),
		}
		for _, s := range p.Current().GetServices() {
			if len(s.Deliveries) > 0 {
				inputs.Delivered = append(inputs.Delivered, &tugv1.Service{
					Name: s.Name, Container: &tugv1.ContainerSpec{Image: s.Container.Image}, Deliveries: s.Deliveries,
				})
			}
		}
		for path := range adoption.GetPaths() {
			inputs.Paths[path] = tugv1.PathKind_PATH_KIND_DATA
		}
		maps.Copy(inputs.Paths, p.State.Paths)
		for _, path := range slices.Sorted(maps.Keys(p.State.Paths)) {
			if model.PresumedData(p.State, p.Definitions, path) {
				inputs.UnwrittenPaths = append(inputs.UnwrittenPaths, path)
			}
		}
		return inputs, nil
	})
}

// Deploy starts a release of a validated project.
func (rs *Releases) Deploy(request release.Request, options admission.Options) (*tugv1.DeployResponse, error) {
	return locked(rs.term, func() (*tugv1.DeployResponse, error) {
		p, notices, err := rs.admitFile(&request, options)
		if err != nil {
			return nil, err
		}
		response, err := rs.releaser.release(p, request, options.DryRun)
		if err != nil {
			return nil, err
		}
		response.Notices, response.Selected = append(response.Notices, notices...), request.Selected
		return response, nil
	})
}

// CheckDeploy returns the error that Deploy would now return, and changes nothing.
func (rs *Releases) CheckDeploy(request release.Request, options admission.Options) error {
	return rs.term.locked(func() error {
		p, _, err := rs.admitFile(&request, options)
		if err == nil {
			_, _, err = rs.releaser.draft(p, request, options.DryRun)
		}
		return err
	})
}

// admitFile adds stored secrets and adopted data to a deploy's request, and returns its project, which may be new.
func (rs *Releases) admitFile(request *release.Request, options admission.Options) (_ *project, notices []string, _ error) {
	p := rs.projects.getOrNew(request.Project.Name)
	deploy := admission.Deploy{Options: options, Project: request.Project, Source: request.Source}
	err := rs.checks.File(&p.Project, &deploy)
	request.Project, request.Adoption, request.AdoptedPins = deploy.Project, deploy.Adoption, deploy.AdoptedPins
	if request.Selected = deploy.Selected; len(deploy.Selected) > 0 && p.Current() != nil {
		request.Source = "" // Most of the project is still from the running release's files.
	}
	return p, deploy.Notices, err
}

// Rollback is Deploy for the project of release request.RollbackTo, or by default of the last good release.
func (rs *Releases) Rollback(name string, request release.Request, dryRun bool) (*tugv1.RollbackResponse, error) {
	return withProject(rs.term, rs.projects, name, func(p *project) (*tugv1.RollbackResponse, error) {
		target, err := release.RollbackTarget(&p.Project, request.RollbackTo)
		if err != nil {
			return nil, errdefs.Refused.Wrap(err)
		}
		if err := admission.CheckRollback(&p.Project, p.Definitions[target]); err != nil {
			return nil, err
		}
		// Passwords and tokens do not go back with the rest: the old values may no longer work.
		set := rs.secrets.Of(name, &p.Project)
		if err := set.CheckOldValues(&p.Project, target); err != nil && !request.OldValues {
			return nil, err
		}
		request.RollbackTo = target
		if request.Project, err = set.Bind(p.Definitions[target]); err != nil {
			return nil, err
		}
		request.Project.Logins = secrets.RenewLogins(request.Project.Logins, p.Logins())
		deploy, err := rs.releaser.release(p, request, dryRun)
		if deploy.GetUnchanged() {
			deploy.Notices = append(deploy.Notices, release.KeptSecretsNotices(p.Definitions[target], request.Project, target)...)
		}
		return &tugv1.RollbackResponse{Target: target, Deploy: deploy}, err
	})
}

// Scale releases what runs with the counts in request.Scaled. It takes over from another scale, and from nothing else.
func (rs *Releases) Scale(name string, request release.Request, dryRun bool) (*tugv1.DeployResponse, error) {
	return rs.adjust(name, &request, dryRun, func(p *project, current *tugv1.Project) (err error) {
		if p.Deploying() {
			if len(p.Newest().Scaled) == 0 {
				return errBusy(p)
			}
			counts := maps.Clone(p.Newest().Scaled)
			maps.Copy(counts, request.Scaled)
			request.Scaled = counts
		}
		if request.Project, err = release.Scaled(&p.Project, current, request.Scaled); err != nil {
			return err
		}
		return validate.Project(request.Project)
	})
}

// Restart releases what runs with new containers for request.Restarted, or for all.
// It joins a restart that covers them.
func (rs *Releases) Restart(name string, request release.Request, dryRun bool) (*tugv1.DeployResponse, error) {
	return rs.adjust(name, &request, dryRun, func(p *project, current *tugv1.Project) (err error) {
		if request.Restarted, err = release.ToRestart(&p.Project, current, request.Restarted); err != nil {
			return err
		}
		notCovered := func(service string) bool { return !slices.Contains(p.Newest().Restarted, service) }
		if p.Deploying() && slices.ContainsFunc(request.Restarted, notCovered) {
			return errBusy(p)
		}
		request.Project = current
		return validate.Project(current)
	})
}

// errBusy keeps a scale or a restart from cutting short someone's deploy, or finishing it under another name.
func errBusy(p *project) error {
	return fmt.Errorf("release %d of %s is under way; wait for it with `tugctl status --watch`, "+
		"or end it with `tugctl rollback`", p.State.Release, p.State.Name)
}

// adjust makes a release of what runs, once complete has filled in the request.
func (rs *Releases) adjust(
	name string, request *release.Request, dryRun bool, complete func(p *project, current *tugv1.Project) error,
) (*tugv1.DeployResponse, error) {
	return withProject(rs.term, rs.projects, name, func(p *project) (*tugv1.DeployResponse, error) {
		return rs.adjustProject(p, request, dryRun, complete)
	})
}

// releaseOf returns the answer that a request with an ID has had before, or nil.
func releaseOf(p *project, id string) *tugv1.DeployResponse {
	for _, release := range p.Releases {
		if id != "" && release.RequestId == id {
			return &tugv1.DeployResponse{Release: release}
		}
	}
	return nil
}

// adjustProject is adjust with the lock held.
func (rs *Releases) adjustProject(
	p *project, request *release.Request, dryRun bool, complete func(p *project, current *tugv1.Project) error,
) (*tugv1.DeployResponse, error) {
	if repeated := releaseOf(p, request.ID); repeated != nil {
		return repeated, nil
	}
	current := p.Current()
	if current == nil {
		return nil, errRunsNothing(p.State.Name)
	}
	if err := secrets.CheckOneVersion(current); err != nil {
		return nil, err
	}
	if err := complete(p, current); errors.Is(err, errdefs.Aborted) {
		return nil, err
	} else if err != nil {
		return nil, errdefs.Refused.Wrap(err)
	}
	request.KeepImages = true
	planned, err := rs.releaser.release(p, *request, true)
	if err != nil {
		return nil, err
	}
	if err = admission.CheckPlatforms(request.Project, planned); err == nil && !request.DataOnly {
		err = checkNoJobDue(p, current, planned)
	}
	advice := release.RollbackAdvice(&p.Project)
	planned.Notices = append(planned.Notices, advice...)
	if err != nil || dryRun {
		return planned, err
	}
	deploying, number := p.Deploying(), p.State.Release
	response, err := rs.releaser.release(p, *request, false)
	if err != nil {
		return nil, err
	}
	if deploying && response.Release.Number == number {
		response.Notices = []string{fmt.Sprintf("release %d is under way and does this already", number)}
	}
	response.Notices = append(response.Notices, advice...)
	return response, nil
}

func errRunsNothing(name string) error {
	return errdefs.Refused.Errorf("%s runs nothing; deploy it first", name)
}

// checkNoJobDue refuses a scale or a restart while a job has yet to run, since only a deploy runs jobs.
func checkNoJobDue(p *project, current *tugv1.Project, planned *tugv1.DeployResponse) error {
	due := release.PendingJob(&p.Project, current)
	for _, change := range planned.Changes {
		if change.Action == tugv1.Action_ACTION_RUN {
			due = change.Service
		}
	}
	if due == "" {
		return nil
	}
	return errdefs.Refused.Errorf("the job %s has failed or has yet to run, and only a deploy runs it; "+
		"use `tugctl deploy` or `tugctl rollback` first", due)
}
