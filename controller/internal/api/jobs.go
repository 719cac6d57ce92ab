package api

import (
	"context"

	"google.golang.org/grpc"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/tugctl/tug/controller/internal/authz"
	"github.com/tugctl/tug/controller/internal/errdefs"
	"github.com/tugctl/tug/controller/internal/leader"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// maxRunRequestID is in bytes.
const maxRunRequestID = 64

// jobHandler lists, runs and stops the jobs that have triggers.
type jobHandler struct {
	tugv1.UnsafeJobServiceServer
	jobs *leader.Jobs
}

func (h *jobHandler) ListJobs(_ context.Context, request *tugv1.ListJobsRequest) (*tugv1.ListJobsResponse, error) {
	list, err := h.jobs.List(request.Project, request.Job)
	return &tugv1.ListJobsResponse{Jobs: list}, err
}

func (h *jobHandler) RunJob(ctx context.Context, request *tugv1.RunJobRequest) (*tugv1.RunJobResponse, error) {
	if len(request.RequestId) > maxRunRequestID {
		return nil, errdefs.Invalid.Errorf("the request's ID has %d bytes, and the limit is %d", len(request.RequestId), maxRunRequestID)
	}
	run, err := h.jobs.Run(authz.CallerOf(ctx).Name, request)
	return &tugv1.RunJobResponse{Run: run}, err
}

func (h *jobHandler) StopJobRun(ctx context.Context, request *tugv1.StopJobRunRequest) (*tugv1.StopJobRunResponse, error) {
	run, err := h.jobs.Stop(authz.CallerOf(ctx).Name, request)
	return &tugv1.StopJobRunResponse{Run: run}, err
}

func (h *jobHandler) WatchJobRun(request *tugv1.WatchJobRunRequest, stream grpc.ServerStreamingServer[tugv1.WatchJobRunResponse]) error {
	var sent *tugv1.JobRun
	for {
		run, changed, err := h.jobs.Follow(request)
		if err != nil {
			return err
		}
		if !proto.Equal(run, sent) {
			if err := stream.Send(&tugv1.WatchJobRunResponse{Run: run}); err != nil || run.EndedAt != nil {
				return err
			}
			sent = run
		}
		select {
		case <-changed:
		case <-stream.Context().Done():
			return status.FromContextError(stream.Context().Err()).Err()
		}
	}
}
