package api

import (
	"context"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

func (s operatorService) FindMissingBlobs(_ context.Context, request *tugv1.FindMissingBlobsRequest) (*tugv1.FindMissingBlobsResponse, error) {
	missing, err := s.blobs.Missing(request.Digests)
	return &tugv1.FindMissingBlobsResponse{Digests: missing}, err
}

func (s operatorService) PutBlobs(stream grpc.ClientStreamingServer[tugv1.PutBlobsRequest, tugv1.PutBlobsResponse]) error {
	err := s.blobs.Receive(func() (*tugv1.BlobPart, error) {
		request, err := stream.Recv()
		return request.GetPart(), err
	})
	if err != nil {
		return err
	}
	return stream.SendAndClose(&tugv1.PutBlobsResponse{})
}

func (s agentService) GetBlobs(request *tugv1.GetBlobsRequest, stream grpc.ServerStreamingServer[tugv1.GetBlobsResponse]) error {
	plan, err := s.leader.Plan(request.Project, callerOf(stream.Context()).Name)
	if err != nil {
		return err
	}
	allowed, err := s.blobs.Of(model.CargoOfPlan(plan))
	if err != nil {
		return err
	}
	for _, digest := range request.Digests {
		if !allowed[digest] {
			return status.Errorf(codes.PermissionDenied, "this node's plan for %s does not use the blob %.71q", request.Project, digest)
		}
	}
	return s.blobs.Send(request.Digests, func(part *tugv1.BlobPart) error { return stream.Send(&tugv1.GetBlobsResponse{Part: part}) })
}
