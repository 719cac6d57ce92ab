package api

import (
	"context"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/tugctl/tug/controller/internal/leader"
	"github.com/tugctl/tug/controller/internal/membership"
	"github.com/tugctl/tug/controller/internal/release"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// transferHandler moves and restores data.
type transferHandler struct {
	tugv1.UnsafeTransferServiceServer

	transfers *leader.Transfers
	volumes   *leader.Volumes
	members   *membership.Members
	schema    schemaChecker
	// awaitCatalog returns once a restored cluster knows of the backups that were taken after its own.
	awaitCatalog func(ctx context.Context, project string) error
}

func (h *transferHandler) request(ctx context.Context, limit *durationpb.Duration, id string, names int) (release.Request, error) {
	// A controller that knows no transfers might lead next.
	if err := h.schema.check(&tugv1.DeployRequest{MoveData: true}); err != nil {
		return release.Request{}, err
	}
	return adjustmentRequest(ctx, h.members, limit, id, names)
}

func (h *transferHandler) MoveVolume(ctx context.Context, request *tugv1.MoveVolumeRequest) (*tugv1.MoveVolumeResponse, error) {
	if request.Name == "" || request.To == "" {
		return nil, status.Error(codes.InvalidArgument, "name the data and its new node")
	}
	asked, err := h.request(ctx, request.Timeout, request.RequestId, 1)
	if err != nil {
		return nil, err
	}
	deploy, err := h.transfers.Move(request, asked)
	return &tugv1.MoveVolumeResponse{Deploy: deploy}, err
}

func (h *transferHandler) MoveOffNode(ctx context.Context, request *tugv1.MoveOffNodeRequest) (*tugv1.MoveOffNodeResponse, error) {
	asked, err := h.request(ctx, request.Timeout, request.RequestId, 1)
	if err != nil {
		return nil, err
	}
	return h.transfers.MoveOff(request.Node, asked)
}

func (h *transferHandler) RestoreData(ctx context.Context, request *tugv1.RestoreDataRequest) (*tugv1.RestoreDataResponse, error) {
	asked, err := h.request(ctx, request.Timeout, request.RequestId, len(request.Names))
	if err != nil {
		return nil, err
	}
	kept, err := h.volumes.Kept(request.Project)
	if err != nil {
		return nil, err
	}
	// A kept copy needs no destination, which may be away.
	if !slices.ContainsFunc(kept, func(k *tugv1.KeptStatus) bool { return k.Copy.Spare.Id == request.From }) {
		if err := h.awaitCatalog(ctx, request.Project); err != nil {
			return nil, err
		}
	}
	deploy, err := h.transfers.Restore(request, asked)
	return &tugv1.RestoreDataResponse{Deploy: deploy}, err
}
