package api

import (
	"context"
	"errors"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/tugctl/tug/controller/internal/leader"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

func (s operatorService) LabelNode(ctx context.Context, request *tugv1.LabelNodeRequest) (*tugv1.LabelNodeResponse, error) {
	if err := errors.Join(checkLabels(request.Add), checkLabels(request.Remove)); err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	node, err := s.leader.Label(callerOf(ctx).Name, request.Node, request.Add, request.Remove)
	return &tugv1.LabelNodeResponse{Node: node}, err
}

func (s operatorService) DrainNode(request *tugv1.DrainNodeRequest, stream grpc.ServerStreamingServer[tugv1.DrainNodeResponse]) error {
	if err := s.leader.SetDraining(callerOf(stream.Context()).Name, request.Node, true); err != nil {
		return err
	}
	for sent := (*tugv1.DrainNodeResponse)(nil); ; {
		state, changed, err := s.leader.Drain(request.Node)
		if err == nil && !proto.Equal(state, sent) {
			sent, err = state, stream.Send(state)
		}
		if err != nil || len(state.WaitingFor) == 0 {
			return err
		}
		select {
		case <-changed:
		case <-stream.Context().Done():
			return status.FromContextError(stream.Context().Err()).Err()
		}
	}
}

func (s operatorService) ResumeNode(ctx context.Context, request *tugv1.ResumeNodeRequest) (*tugv1.ResumeNodeResponse, error) {
	return &tugv1.ResumeNodeResponse{}, s.leader.SetDraining(callerOf(ctx).Name, request.Node, false)
}

func (s operatorService) RemoveNode(ctx context.Context, request *tugv1.RemoveNodeRequest) (*tugv1.RemoveNodeResponse, error) {
	orphaned, err := s.leader.RemoveNode(callerOf(ctx).Name, request.Node, request.Force)
	return &tugv1.RemoveNodeResponse{Orphaned: orphaned}, err
}

func (s operatorService) ListVolumes(ctx context.Context, request *tugv1.ListVolumesRequest) (*tugv1.ListVolumesResponse, error) {
	if err := s.inspect(callerOf(ctx), oneProject, request, false); err != nil {
		return nil, err
	}
	volumes, err := s.leader.Volumes(request.Project)
	return &tugv1.ListVolumesResponse{Volumes: visible(callerOf(ctx), volumes, (*tugv1.VolumeStatus).GetProject)}, err
}

func (s operatorService) RemoveVolume(ctx context.Context, request *tugv1.RemoveVolumeRequest) (*tugv1.RemoveVolumeResponse, error) {
	volume, err := s.leader.RemoveVolume(callerOf(ctx).Name, request)
	if err != nil || request.Forget {
		return &tugv1.RemoveVolumeResponse{Volume: volume}, err
	}
	err = s.watch(ctx, volume.Project, func(view leader.View) (bool, error) {
		pins := view.Status.Pins
		i := slices.IndexFunc(pins, func(pin *tugv1.Pin) bool { return pin.Node == volume.Pin.Node && model.PinName(pin) == volume.Name })
		switch {
		case i < 0:
			return true, nil
		case pins[i].External:
			return true, status.Errorf(codes.FailedPrecondition, "%s stays on %s, because Tug did not create it", volume.Name, volume.Pin.Node)
		case !pins[i].Deleting:
			return true, status.Errorf(codes.Aborted, "%s was mounted again before it was gone", volume.Name)
		}
		return false, nil
	})
	if status.Code(err) == codes.NotFound {
		err = nil // It was the last that was left of a removed project.
	}
	return &tugv1.RemoveVolumeResponse{Volume: volume}, err
}

func (s operatorService) ConfirmRestore(ctx context.Context, request *tugv1.ConfirmRestoreRequest) (*tugv1.ConfirmRestoreResponse, error) {
	held, err := s.leader.Held()
	if err == nil && !request.DryRun {
		err = s.leader.ConfirmRestore(callerOf(ctx).Name)
	}
	return &tugv1.ConfirmRestoreResponse{Held: held}, err
}
