package leader

import (
	"fmt"
	"maps"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tugctl/tug/controller/internal/rollout"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/validate"
)

// Scale releases what runs with the counts in request.Scaled. It takes over from another scale, and from nothing else.
func (l *Leader) Scale(name string, request rollout.Request, dryRun bool) (*tugv1.DeployResponse, error) {
	return l.adjust(name, &request, dryRun, func(p *project, current *tugv1.Project) (err error) {
		if p.Deploying() {
			if len(p.Newest().Scaled) == 0 {
				return errBusy(p)
			}
			counts := maps.Clone(p.Newest().Scaled)
			maps.Copy(counts, request.Scaled)
			request.Scaled = counts
		}
		if request.Project, err = p.Scaled(current, request.Scaled); err != nil {
			return err
		}
		return validate.Project(request.Project)
	})
}

// Restart releases what runs with new containers for request.Restarted, or for all. It joins a restart that covers them.
func (l *Leader) Restart(name string, request rollout.Request, dryRun bool) (*tugv1.DeployResponse, error) {
	return l.adjust(name, &request, dryRun, func(p *project, current *tugv1.Project) (err error) {
		if request.Restarted, err = p.ToRestart(current, request.Restarted); err != nil {
			return err
		}
		if p.Deploying() && slices.ContainsFunc(request.Restarted, func(service string) bool { return !slices.Contains(p.Newest().Restarted, service) }) {
			return errBusy(p)
		}
		request.Project = current
		return validate.Project(current)
	})
}

// errBusy keeps a scale or a restart from cutting short someone's deploy, or finishing it under another name.
func errBusy(p *project) error {
	return fmt.Errorf("release %d of %s is under way; wait for it with `tugctl status --watch`, or end it with `tugctl rollback`", p.State.Release, p.State.Name)
}

// adjust makes a release of what runs, once complete has filled in the request.
func (l *Leader) adjust(name string, request *rollout.Request, dryRun bool, complete func(p *project, current *tugv1.Project) error) (response *tugv1.DeployResponse, err error) {
	err = l.withProject(name, func(p *project) error {
		for _, release := range p.Releases {
			if request.ID != "" && release.RequestId == request.ID {
				response = &tugv1.DeployResponse{Release: release}
				return nil
			}
		}
		current := p.current()
		if current == nil {
			return status.Errorf(codes.FailedPrecondition, "%s runs nothing; deploy it first", name)
		}
		if err := checkOneVersion(current); err != nil {
			return err
		}
		if err := complete(p, current); err != nil {
			return status.Error(codes.FailedPrecondition, err.Error())
		}
		request.KeepImages = true
		if response, err = l.release(p, *request, true); err != nil {
			return err
		}
		if err := checkPlatforms(request.Project, response); err != nil {
			return err
		}
		pending := p.PendingRun(current)
		for _, change := range response.Changes {
			if change.Action == tugv1.Action_ACTION_RUN {
				pending = change.Service
			}
		}
		if pending != "" {
			return status.Errorf(codes.FailedPrecondition, "%s has yet to run to its end, and only a deploy runs it; use `tugctl deploy` or `tugctl rollback` first", pending)
		}
		if !dryRun {
			under, number := p.Deploying(), p.State.Release
			if response, err = l.release(p, *request, false); err == nil && under && response.Release.Number == number {
				response.Notices = []string{fmt.Sprintf("release %d is under way and does this already", number)}
			}
		}
		return err
	})
	return response, err
}
