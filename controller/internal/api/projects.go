package api

import (
	"context"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/tugctl/tug/controller/internal/leader"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// watchPause is the least time between two looks for one watcher, each of which takes the leader's lock.
const watchPause = 200 * time.Millisecond

func (s operatorService) GetProject(_ context.Context, request *tugv1.GetProjectRequest) (*tugv1.GetProjectResponse, error) {
	view, err := s.leader.View(request.Project)
	return &tugv1.GetProjectResponse{Project: view.Status}, err
}

func (s operatorService) ListProjects(ctx context.Context, _ *tugv1.ListProjectsRequest) (*tugv1.ListProjectsResponse, error) {
	projects, held, err := s.leader.Projects()
	who := callerOf(ctx)
	return &tugv1.ListProjectsResponse{Projects: visible(who, projects, (*tugv1.ProjectStatus).GetName), Held: visible(who, held, (*tugv1.Held).GetProject)}, err
}

func (s operatorService) WatchProjects(request *tugv1.WatchProjectsRequest, stream grpc.ServerStreamingServer[tugv1.WatchProjectsResponse]) error {
	ctx := stream.Context()
	if request.Project != "" {
		if err := s.inspect(callerOf(ctx), oneProject, request, true); err != nil {
			return err
		}
	}
	for sent := (*tugv1.WatchProjectsResponse)(nil); ; {
		// Taken before the look, so that no change falls between them.
		changed, err := s.leader.NextChange(request.Project)
		if err != nil {
			return err
		}
		next, err := s.lookAt(ctx, request.Project)
		if err != nil && (sent == nil || status.Code(err) != codes.NotFound) {
			return err
		}
		if !proto.Equal(next, sent) {
			if err := stream.Send(next); err != nil {
				return err
			}
			sent = next
		}
		pause := time.After(watchPause)
		select {
		case <-changed:
			<-pause
		case <-ctx.Done():
			return status.FromContextError(ctx.Err()).Err()
		}
	}
}

// lookAt describes a project, or with "" all that the caller can list. After an error it describes none.
func (s operatorService) lookAt(ctx context.Context, project string) (*tugv1.WatchProjectsResponse, error) {
	if project == "" {
		list, err := s.ListProjects(ctx, &tugv1.ListProjectsRequest{})
		return &tugv1.WatchProjectsResponse{Projects: list.GetProjects(), Held: list.GetHeld()}, err
	}
	view, err := s.leader.View(project)
	if err != nil {
		return &tugv1.WatchProjectsResponse{}, err
	}
	return &tugv1.WatchProjectsResponse{Projects: []*tugv1.ProjectStatus{view.Status}}, nil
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
func (b *backend) watch(ctx context.Context, project string, see func(leader.View) (done bool, err error)) error {
	for {
		view, err := b.leader.View(project)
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
