package api

import (
	"context"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tugctl/tug/controller/internal/authz"
	"github.com/tugctl/tug/controller/internal/leader"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// stopHandler stops and starts services.
type stopHandler struct {
	tugv1.UnsafeStopServiceServer
	stops  *leader.Stops
	schema schemaChecker
}

func (h *stopHandler) StopServices(
	request *tugv1.StopServicesRequest, stream grpc.ServerStreamingServer[tugv1.StopServicesResponse],
) error {
	// A controller that does not know of stops would start the services again when it leads.
	if err := h.schema.check(&tugv1.ProjectState{Stopped: []string{"any"}}); err != nil {
		return err
	}
	return followStop(stream.Context(), h.stops.Stop, request.Project, request.Services, func(services, waits []string) error {
		return stream.Send(&tugv1.StopServicesResponse{Services: services, WaitingFor: waits})
	})
}

func (h *stopHandler) StartServices(
	request *tugv1.StartServicesRequest, stream grpc.ServerStreamingServer[tugv1.StartServicesResponse],
) error {
	return followStop(stream.Context(), h.stops.Start, request.Project, request.Services, func(services, waits []string) error {
		return stream.Send(&tugv1.StartServicesResponse{Services: services, WaitingFor: waits})
	})
}

func checkNamed(services []string) error {
	if len(services) > maxNamed {
		return status.Errorf(codes.InvalidArgument, "a request names at most %d services", maxNamed)
	}
	return nil
}

// followStop begins a stop or a start, and sends what it waits for until that is nothing.
func followStop(
	ctx context.Context, begin func(author, project string, services []string) (leader.Pending, error),
	project string, services []string, send func(services, waits []string) error,
) error {
	if err := checkNamed(services); err != nil {
		return err
	}
	pending, err := begin(authz.CallerOf(ctx).Name, project, services)
	if err != nil {
		return err
	}
	for sent := []string(nil); ; {
		waits, changed, err := pending.Waits()
		if err == nil && (len(waits) == 0 || !slices.Equal(waits, sent)) {
			sent, err = waits, send(pending.Services, waits)
		}
		if err != nil || len(waits) == 0 {
			return err
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return status.FromContextError(ctx.Err()).Err()
		}
	}
}
