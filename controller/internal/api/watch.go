package api

import (
	"context"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// watchPause is the least time between two looks for one watcher, each of which takes the leader's lock.
const watchPause = 200 * time.Millisecond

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
