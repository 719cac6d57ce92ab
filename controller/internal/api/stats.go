package api

import (
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tugctl/tug/controller/internal/authz"
	"github.com/tugctl/tug/controller/internal/leader"
	"github.com/tugctl/tug/controller/internal/nodecall"
	"github.com/tugctl/tug/controller/internal/stats"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// statsHandler joins an operator's questions about usage to the agents' SendStats streams.
type statsHandler struct {
	tugv1.UnsafeStatsServiceServer
	tugv1.UnsafeStatsSourceServiceServer
	projects *leader.Projects
	nodes    *leader.Nodes
	calls    *nodecall.Broker[*tugv1.SendStatsRequest, *tugv1.SendStatsResponse]
}

func (h *statsHandler) GetStats(ctx context.Context, request *tugv1.GetStatsRequest) (*tugv1.GetStatsResponse, error) {
	query, err := h.query(authz.CallerOf(ctx), request.Project, request.Services)
	if err != nil {
		return nil, err
	}
	return query.Now(ctx), nil
}

func (h *statsHandler) GetStatsHistory(
	ctx context.Context, request *tugv1.GetStatsHistoryRequest,
) (*tugv1.GetStatsHistoryResponse, error) {
	query, err := h.query(authz.CallerOf(ctx), request.Project, request.Services)
	if err != nil {
		return nil, err
	}
	return query.History(ctx, request.Span.AsDuration(), int(request.Points))
}

func (h *statsHandler) query(who authz.Caller, project string, services []string) (stats.Query, error) {
	query := stats.Query{Services: services, Read: h.read, Machines: stats.UsedMachines}
	if who.Limited() {
		query.Machines = stats.NoMachines
	} else if project == "" {
		query.Machines = stats.AllMachines
	}
	footprints, err := h.projects.Footprints(project)
	if err != nil {
		return query, err
	}
	for _, f := range footprints {
		if who.Sees(f.Name) {
			query.Projects = append(query.Projects, stats.Project(f))
		}
	}
	if project == "" && len(services) > 0 {
		return query, status.Error(codes.InvalidArgument, "services belong to a project; name it with -p")
	}
	if err := checkServices(h.projects, project, services); err != nil {
		return query, err
	}
	list, err := h.nodes.List()
	for _, n := range list.GetNodes() {
		query.Nodes = append(query.Nodes, n.Name)
	}
	return query, err
}

func (h *statsHandler) read(
	ctx context.Context, node string, order *tugv1.StatsOrder, handle func(*tugv1.SendStatsRequest) error,
) (problem string, err error) {
	return h.calls.Read(ctx, node, func(id string) *tugv1.SessionResponse {
		order.Id = id
		return &tugv1.SessionResponse{Message: &tugv1.SessionResponse_Stats{Stats: order}}
	}, handle)
}

func (h *statsHandler) SendStats(stream tugv1.StatsSourceService_SendStatsServer) error {
	if err := h.calls.Serve(authz.CallerOf(stream.Context()).Name, stream); err != nil {
		return err
	}
	return stream.SendAndClose(&tugv1.SendStatsResponse{})
}
