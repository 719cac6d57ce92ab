package api

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/tugctl/tug/controller/internal/leader"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/internal/validate"
)

const (
	defaultTimeout = 5 * time.Minute
	maxTimeout     = 24 * time.Hour
)

type operatorService struct {
	tugv1.UnimplementedOperatorServiceServer
	*backend
}

func (s operatorService) Deploy(ctx context.Context, request *tugv1.DeployRequest) (*tugv1.DeployResponse, error) {
	if err := validate.Project(request.Project); err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	timeout, err := bounded("the timeout", request.Timeout, defaultTimeout, maxTimeout)
	if err != nil {
		return nil, err
	}
	if request.Adopt && request.Fresh {
		return nil, status.Error(codes.InvalidArgument, "a deploy cannot both adopt and start fresh")
	}
	if err := checkAdoption(callerOf(ctx), request.Adopt); err != nil {
		return nil, err
	}
	var notices []string
	cargo := model.CargoOf(request.Project)
	if !request.DryRun {
		if err := s.checkCargo(callerOf(ctx), cargo); err != nil {
			return nil, err
		}
		if err := s.checkLayers(callerOf(ctx), request.Project); err != nil {
			return nil, err
		}
		if notices, err = s.mirrors.Secure(ctx, cargo); err != nil {
			return nil, err
		}
	}
	release := s.releaseBy(ctx, timeout)
	release.Project, release.Pull = request.Project, request.Pull
	response, err := s.leader.Deploy(release, leader.Options{DryRun: request.DryRun, Adopt: request.Adopt, Fresh: request.Fresh})
	if err != nil || request.DryRun {
		return response, err
	}
	// A standby that has come meanwhile caught up with a state that lacked this release.
	s.mirrors.Offer(cargo)
	response.Notices = append(response.Notices, notices...)
	return response, nil
}

func (s operatorService) GetInputs(ctx context.Context, request *tugv1.GetInputsRequest) (*tugv1.GetInputsResponse, error) {
	if err := checkAdoption(callerOf(ctx), request.Adopt); err != nil {
		return nil, err
	}
	return s.leader.Inputs(request.Project, request.Adopt)
}

func (s operatorService) Rollback(ctx context.Context, request *tugv1.RollbackRequest) (*tugv1.RollbackResponse, error) {
	timeout, err := bounded("the timeout", request.Timeout, defaultTimeout, maxTimeout)
	if err != nil {
		return nil, err
	}
	release := s.releaseBy(ctx, timeout)
	release.RollbackTo = request.Release
	return s.leader.Rollback(request.Project, release, request.DryRun)
}

func (s operatorService) ListReleases(_ context.Context, request *tugv1.ListReleasesRequest) (*tugv1.ListReleasesResponse, error) {
	view, err := s.leader.View(request.Project)
	newestFirst := func(a, b *tugv1.Release) int { return cmp.Compare(b.Number, a.Number) }
	return &tugv1.ListReleasesResponse{Releases: slices.SortedFunc(maps.Values(view.Releases), newestFirst)}, err
}

// bounded reads an optional duration.
func bounded(what string, given *durationpb.Duration, unset, most time.Duration) (time.Duration, error) {
	if given == nil {
		return unset, nil
	}
	if d := given.AsDuration(); d > 0 && d <= most {
		return d, nil
	}
	return 0, status.Errorf(codes.InvalidArgument, "%s must be above 0 and at most %.0fh", what, most.Hours())
}

func (s operatorService) WatchRelease(request *tugv1.WatchReleaseRequest, stream grpc.ServerStreamingServer[tugv1.WatchReleaseResponse]) error {
	var sent *tugv1.WatchReleaseResponse
	return s.watch(stream.Context(), request.Project, func(view leader.View) (bool, error) {
		next := &tugv1.WatchReleaseResponse{Release: view.Releases[request.Number], Project: view.Status}
		if next.Release == nil {
			return true, status.Errorf(codes.NotFound, "%s has no release %d", request.Project, request.Number)
		}
		if proto.Equal(next, sent) {
			return false, nil
		}
		sent = next
		return next.Release.State != tugv1.ReleaseState_RELEASE_STATE_DEPLOYING, stream.Send(next)
	})
}

func (s operatorService) RemoveProject(request *tugv1.RemoveProjectRequest, stream grpc.ServerStreamingServer[tugv1.RemoveProjectResponse]) error {
	if who := callerOf(stream.Context()); request.Volumes && !who.among(admins) {
		return status.Errorf(codes.PermissionDenied, "the role %q may not delete data; leave out --volumes, or ask an admin", who.roleName())
	}
	if err := s.leader.Remove(callerOf(stream.Context()).Name, request.Project, request.Volumes); err != nil {
		return err
	}
	var sent []string
	err := s.watch(stream.Context(), request.Project, func(view leader.View) (bool, error) {
		switch waits := view.Status.WaitingFor; {
		case !view.Status.Removed:
			return true, status.Errorf(codes.Aborted, "%s was deployed again before it was gone", request.Project)
		case view.Vacated:
			return true, stream.Send(&tugv1.RemoveProjectResponse{Kept: view.Status.Pins})
		case !slices.Equal(waits, sent):
			sent = waits
			return false, stream.Send(&tugv1.RemoveProjectResponse{WaitingFor: waits})
		}
		return false, nil
	})
	if status.Code(err) == codes.NotFound {
		return stream.Send(&tugv1.RemoveProjectResponse{})
	}
	return err
}

// watch shows a project to see, now and after each change, until see is done or fails.
func (s operatorService) watch(ctx context.Context, project string, see func(leader.View) (done bool, err error)) error {
	for {
		view, err := s.leader.View(project)
		if err != nil {
			return err
		}
		if done, err := see(view); done || err != nil {
			return err
		}
		select {
		case <-view.Changed:
		case <-ctx.Done():
			return status.FromContextError(ctx.Err()).Err()
		}
	}
}

func (s operatorService) GetProject(_ context.Context, request *tugv1.GetProjectRequest) (*tugv1.GetProjectResponse, error) {
	view, err := s.leader.View(request.Project)
	return &tugv1.GetProjectResponse{Project: view.Status}, err
}

func (s operatorService) ListProjects(ctx context.Context, _ *tugv1.ListProjectsRequest) (*tugv1.ListProjectsResponse, error) {
	projects, err := s.leader.Statuses()
	if err != nil {
		return nil, err
	}
	held, err := s.leader.Held()
	who := callerOf(ctx)
	return &tugv1.ListProjectsResponse{Projects: visible(who, projects, (*tugv1.ProjectStatus).GetName), Held: visible(who, held, (*tugv1.Held).GetProject)}, err
}

func (s operatorService) ListNodes(context.Context, *tugv1.ListNodesRequest) (*tugv1.ListNodesResponse, error) {
	return s.leader.Nodes()
}
