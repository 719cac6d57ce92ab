package api

import (
	"context"
	"errors"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tugctl/tug/controller/internal/authz"
	"github.com/tugctl/tug/controller/internal/errdefs"
	"github.com/tugctl/tug/controller/internal/leader"
	"github.com/tugctl/tug/controller/internal/transfer"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/volume"
)

// volumeHandler lists and removes volumes.
type volumeHandler struct {
	projects *leader.Projects
	volumes  *leader.Volumes
}

func (h *volumeHandler) ListVolumes(
	ctx context.Context, request *tugv1.ListVolumesRequest,
) (*tugv1.ListVolumesResponse, error) {
	volumes, err := h.volumes.List(request.Project)
	if err != nil {
		return nil, err
	}
	kept, err := h.volumes.Kept(request.Project)
	return &tugv1.ListVolumesResponse{
		Kept:    authz.Visible(authz.CallerOf(ctx), kept, (*tugv1.KeptStatus).GetProject),
		Volumes: authz.Visible(authz.CallerOf(ctx), volumes, (*tugv1.VolumeStatus).GetProject),
	}, err
}

func (h *volumeHandler) RemoveVolume(
	ctx context.Context, request *tugv1.RemoveVolumeRequest,
) (*tugv1.RemoveVolumeResponse, error) {
	target, err := h.volumes.Remove(authz.CallerOf(ctx).Name, request)
	if err != nil || request.Forget {
		return &tugv1.RemoveVolumeResponse{Volume: target}, err
	}
	err = watchProject(ctx, h.projects, target.Project, func(view leader.View) (bool, error) {
		pins := view.Status.Pins
		i := slices.IndexFunc(pins, func(pin *tugv1.Pin) bool {
			return pin.Node == target.Pin.Node && volume.Name(pin) == target.Name
		})
		switch {
		case i < 0:
			return !slices.ContainsFunc(view.Status.Kept, func(kept *tugv1.KeptCopy) bool {
				return kept.Deleting && kept.Node == target.Pin.Node && transfer.KeptName(kept) == target.Name
			}), nil
		case pins[i].External:
			return true, status.Errorf(codes.FailedPrecondition, "%s stays on %s, because Tug did not create it",
				target.Name, target.Pin.Node)
		case !pins[i].Deleting:
			return true, status.Errorf(codes.Aborted, "%s was mounted again before it was gone", target.Name)
		}
		return false, nil
	})
	if errors.Is(err, errdefs.NotFound) {
		err = nil // It was the last that was left of a removed project.
	}
	return &tugv1.RemoveVolumeResponse{Volume: target}, err
}
