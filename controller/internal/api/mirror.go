package api

import (
	"context"

	"google.golang.org/grpc"

	"github.com/tugctl/tug/controller/internal/blobs"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

type mirrorService struct {
	tugv1.UnimplementedMirrorServiceServer
	*backend
}

func (s mirrorService) Follow(stream grpc.BidiStreamingServer[tugv1.FollowRequest, tugv1.FollowResponse]) error {
	return s.mirrors.Serve(callerOf(stream.Context()).Name, stream)
}

func (s mirrorService) CompareBlobs(_ context.Context, request *tugv1.CompareBlobsRequest) (*tugv1.CompareBlobsResponse, error) {
	missing, err := s.blobs.Missing(request.Digests)
	return &tugv1.CompareBlobsResponse{Missing: missing, Offsets: s.blobs.Offsets(blobs.Controllers, missing)}, err
}

func (s mirrorService) PullBlobs(request *tugv1.PullBlobsRequest, stream grpc.ServerStreamingServer[tugv1.PullBlobsResponse]) error {
	return s.blobs.SendFrom(request.Offsets, request.Digests, func(part *tugv1.BlobPart) error {
		return stream.Send(&tugv1.PullBlobsResponse{Part: part})
	})
}

func (s mirrorService) PushBlobs(stream grpc.ClientStreamingServer[tugv1.PushBlobsRequest, tugv1.PushBlobsResponse]) error {
	err := s.blobs.Receive(func() (*tugv1.BlobPart, error) {
		request, err := stream.Recv()
		return request.GetPart(), err
	})
	if err != nil {
		return err
	}
	return stream.SendAndClose(&tugv1.PushBlobsResponse{})
}
