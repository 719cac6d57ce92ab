package api

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tugctl/tug/controller/internal/accesslog"
	"github.com/tugctl/tug/controller/internal/authz"
	"github.com/tugctl/tug/controller/internal/errdefs"
	"github.com/tugctl/tug/controller/internal/leader"
	"github.com/tugctl/tug/controller/internal/nodecall"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// accessLogHandler joins an operator's ReadAccessLog to the agents' SendAccessLog streams.
type accessLogHandler struct {
	tugv1.UnsafeAccessLogServiceServer
	tugv1.UnsafeAccessSourceServiceServer
	projects *leader.Projects
	calls    *nodecall.Broker[*tugv1.SendAccessLogRequest, *tugv1.SendAccessLogResponse]
}

func (h *accessLogHandler) ReadAccessLog(
	request *tugv1.ReadAccessLogRequest, stream grpc.ServerStreamingServer[tugv1.ReadAccessLogResponse],
) error {
	if err := h.check(request); err != nil {
		return err
	}
	plans := func() (accesslog.Plans, <-chan struct{}, error) {
		routing, err := h.projects.Routing(request.Project)
		if errors.Is(err, errdefs.NotFound) || routing.Removed {
			return nil, nil, nil
		}
		return routing.Plans, routing.Changed, err
	}
	err := accesslog.Query{Request: request, Plans: plans, Read: h.read, Send: stream.Send}.Run(stream.Context())
	if stream.Context().Err() != nil {
		return context.Cause(stream.Context())
	}
	return err
}

// check refuses a request that could find nothing.
func (h *accessLogHandler) check(request *tugv1.ReadAccessLogRequest) error {
	routing, err := h.projects.Routing(request.Project)
	if err := cmp.Or(checkLogsOptions(request.Options), err); err != nil {
		return err
	}
	if len(routing.Plans) == 0 {
		return status.Errorf(codes.FailedPrecondition,
			"%s has no access log, since no ingress node serves a route of it", request.Project)
	}
	return checkServices(h.projects, request.Project, request.Services)
}

// checkServices refuses a name that is none of a project's services.
func checkServices(projects *leader.Projects, project string, names []string) error {
	var services []string
	for _, service := range projects.Running(project).GetServices() {
		services = append(services, service.Name)
	}
	for _, name := range names {
		if !slices.Contains(services, name) {
			return errNoService(project, name, services)
		}
	}
	return nil
}

func (h *accessLogHandler) read(
	ctx context.Context, node string, order *tugv1.AccessLogOrder, handle func(*tugv1.SendAccessLogRequest) error,
) (problem string, err error) {
	return h.calls.Read(ctx, node, func(id string) *tugv1.SessionResponse {
		order.Id = id
		return &tugv1.SessionResponse{Message: &tugv1.SessionResponse_AccessLog{AccessLog: order}}
	}, handle)
}

func (h *accessLogHandler) SendAccessLog(stream tugv1.AccessSourceService_SendAccessLogServer) error {
	if err := h.calls.Serve(authz.CallerOf(stream.Context()).Name, stream); err != nil {
		return err
	}
	return stream.SendAndClose(&tugv1.SendAccessLogResponse{})
}
