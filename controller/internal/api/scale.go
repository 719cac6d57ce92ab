package api

import (
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/tugctl/tug/controller/internal/membership"
	"github.com/tugctl/tug/controller/internal/release"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

const (
	maxRequestID = 64
	maxNamed     = 1000
)

func (h *releaseHandler) Scale(ctx context.Context, request *tugv1.ScaleRequest) (*tugv1.ScaleResponse, error) {
	if len(request.Replicas) == 0 {
		return nil, status.Error(codes.InvalidArgument, "name a service to scale")
	}
	asked, err := adjustmentRequest(ctx, h.members, request.Timeout, request.RequestId, len(request.Replicas))
	if err != nil {
		return nil, err
	}
	asked.Scaled = request.Replicas
	deploy, err := h.scaleOrRestart(ctx, request.Project, asked, request.DryRun, h.releases.Scale)
	return &tugv1.ScaleResponse{Deploy: deploy}, err
}

func (h *releaseHandler) Restart(ctx context.Context, request *tugv1.RestartRequest) (*tugv1.RestartResponse, error) {
	asked, err := adjustmentRequest(ctx, h.members, request.Timeout, request.RequestId, len(request.Services))
	if err != nil {
		return nil, err
	}
	asked.Restarted = request.Services
	deploy, err := h.scaleOrRestart(ctx, request.Project, asked, request.DryRun, h.releases.Restart)
	return &tugv1.RestartResponse{Deploy: deploy}, err
}

// releaseFunc is the leader's Scale or Restart.
type releaseFunc func(project string, asked release.Request, dryRun bool) (*tugv1.DeployResponse, error)

func (h *releaseHandler) scaleOrRestart(
	ctx context.Context, project string, asked release.Request, dry bool, do releaseFunc,
) (*tugv1.DeployResponse, error) {
	if !dry {
		return do(project, asked, false)
	}
	return h.previews.preview(ctx, project, asked, nil, func(asked release.Request) (*tugv1.DeployResponse, error) {
		return do(project, asked, true)
	})
}

// adjustmentRequest checks what the requests for a release of what runs have in common.
func adjustmentRequest(
	ctx context.Context, members *membership.Members, limit *durationpb.Duration, id string, services int,
) (release.Request, error) {
	if len(id) > maxRequestID || services > maxNamed {
		return release.Request{}, status.Errorf(codes.InvalidArgument,
			"a request has an ID of at most %d bytes, and names at most %d services", maxRequestID, maxNamed)
	}
	timeout, err := durationOr("the timeout", limit, defaultTimeout, maxTimeout)
	asked := releaseRequest(ctx, members, timeout)
	asked.ID = id
	return asked, err
}
