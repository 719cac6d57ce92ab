package api

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tugctl/tug/controller/internal/authz"
	"github.com/tugctl/tug/controller/internal/leader"
	"github.com/tugctl/tug/controller/internal/nodecall"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// logHandler joins an operator's Logs to the agents' SendLogs streams.
type logHandler struct {
	projects *leader.Projects
	calls    *nodecall.Broker[*tugv1.SendLogsRequest, *tugv1.SendLogsResponse]
}

func (h *logHandler) Logs(request *tugv1.LogsRequest, stream grpc.ServerStreamingServer[tugv1.LogsResponse]) error {
	view, err := h.projects.View(request.Project)
	if err != nil {
		return err
	}
	var services []string
	for _, r := range view.Status.Replicas {
		services = append(services, r.Service)
	}
	for _, name := range request.Services {
		if !slices.Contains(services, name) {
			return errNoService(request.Project, name, services)
		}
	}

	var sending sync.Mutex
	emit := func(r *tugv1.ReplicaStatus, lines []*tugv1.LogLine, problem string) error {
		sending.Lock()
		defer sending.Unlock()
		return stream.Send(&tugv1.LogsResponse{
			Service: r.Service, Slot: r.Slot, Node: r.Node, Lines: lines, Problem: problem,
		})
	}
	if request.Options.GetFollow() {
		return h.followLogs(stream.Context(), request, emit)
	}
	readers, ctx := errgroup.WithContext(stream.Context())
	for _, r := range view.Status.Replicas {
		if !hasLogs(r, request.Services) {
			continue
		}
		order := &tugv1.LogsOrder{Project: request.Project, Container: r.Status.Key, Options: request.Options}
		readers.Go(func() error {
			return h.readLogs(ctx, r.Node, order, func(lines []*tugv1.LogLine, problem string) error {
				return emit(r, lines, problem)
			})
		})
	}
	return readers.Wait()
}

// readLogs passes one container's output to emit. Trouble with its node is a problem to emit, not an error.
func (h *logHandler) readLogs(
	ctx context.Context, node string, order *tugv1.LogsOrder, emit func(lines []*tugv1.LogLine, problem string) error,
) error {
	request := func(id string) *tugv1.SessionResponse {
		order.Id = id
		return &tugv1.SessionResponse{Message: &tugv1.SessionResponse_Logs{Logs: order}}
	}
	problem, err := h.calls.Read(ctx, node, request, func(part *tugv1.SendLogsRequest) error {
		if len(part.Lines) == 0 && part.Problem == "" {
			return nil
		}
		return emit(part.Lines, part.Problem)
	})
	if problem != "" {
		return emit(nil, problem)
	}
	return err
}

func (h *logHandler) SendLogs(stream tugv1.AgentService_SendLogsServer) error {
	if err := h.calls.Serve(authz.CallerOf(stream.Context()).Name, stream); err != nil {
		return err
	}
	return stream.SendAndClose(&tugv1.SendLogsResponse{})
}

// errNoService takes the service of each of a project's replicas, in order.
func errNoService(project, service string, running []string) error {
	return status.Errorf(codes.NotFound, "%s runs no service %.63q; it runs: %s",
		project, service, cmp.Or(strings.Join(slices.Compact(running), ", "), "nothing"))
}
