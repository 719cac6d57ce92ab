package api

import (
	"context"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tugctl/tug/controller/internal/blobs"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

// gatherPatience is how long an agent's call waits for blobs that are on their way from a standby.
const gatherPatience = 2 * time.Second

var errGathering = status.Error(codes.Unavailable, "the controller is fetching files or images from another controller")

func (s operatorService) FindMissingBlobs(ctx context.Context, request *tugv1.FindMissingBlobsRequest) (*tugv1.FindMissingBlobsResponse, error) {
	missing, err := s.blobs.Missing(request.Digests)
	who := callerOf(ctx)
	if who.limited() && err == nil {
		var foreign map[string]bool
		foreign, err = s.foreignBlobs(who, request.Digests)
		absent := slices.Sorted(slices.Values(missing))
		missing = slices.DeleteFunc(request.Digests, func(digest string) bool {
			_, isAbsent := slices.BinarySearch(absent, digest)
			return !isAbsent && !foreign[digest]
		})
	}
	return &tugv1.FindMissingBlobsResponse{Digests: missing, Offsets: s.blobs.Offsets(who.fingerprint, missing)}, err
}

func (s operatorService) PutBlobs(stream grpc.ClientStreamingServer[tugv1.PutBlobsRequest, tugv1.PutBlobsResponse]) error {
	var arrived model.Cargo
	who := callerOf(stream.Context())
	err := s.blobs.ReceiveFrom(who.fingerprint, func() (*tugv1.BlobPart, error) {
		request, err := stream.Recv()
		if digest := request.GetPart().GetDigest(); digest != "" {
			arrived.Images = append(arrived.Images, digest)
		}
		return request.GetPart(), err
	}, func(digest string) {
		if who.limited() {
			s.keyring.noteSent(who.fingerprint, digest)
		}
	})
	if err != nil {
		return err
	}
	// An upload has no deadline and a deploy has, so the long copy is made here. The deploy reports a failure.
	_, _ = s.mirrors.Secure(stream.Context(), arrived)
	return stream.SendAndClose(&tugv1.PutBlobsResponse{})
}

func (s agentService) GetBlobs(request *tugv1.GetBlobsRequest, stream grpc.ServerStreamingServer[tugv1.GetBlobsResponse]) error {
	plan, err := s.leader.Plan(request.Project, callerOf(stream.Context()).Name)
	if err != nil {
		return err
	}
	cargo := model.CargoOfPlan(s.commands.withOneOffs(plan, request.Project, callerOf(stream.Context()).Name))
	allowed, err := s.blobs.Of(cargo)
	if blobs.IsAbsent(err) {
		ctx, cancel := context.WithTimeout(stream.Context(), gatherPatience)
		defer cancel()
		if s.mirrors.Gather(ctx, cargo) != nil {
			return errGathering
		}
		allowed, err = s.blobs.Of(cargo)
	}
	if err != nil {
		return err
	}
	for _, digest := range request.Digests {
		if !allowed[digest] {
			return status.Errorf(codes.PermissionDenied, "this node's plan for %s does not use the blob %.71q", request.Project, digest)
		}
	}
	err = s.blobs.SendFrom(request.Offsets, request.Digests, func(part *tugv1.BlobPart) error {
		return stream.Send(&tugv1.GetBlobsResponse{Part: part})
	})
	if blobs.IsAbsent(err) && s.mirrors.Followed() {
		return errGathering // The next call finds the damaged blob absent, and asks for it.
	}
	return err
}
