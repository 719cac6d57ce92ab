package api

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tugctl/tug/controller/internal/authz"
	"github.com/tugctl/tug/controller/internal/leader"
	"github.com/tugctl/tug/controller/internal/logs"
	"github.com/tugctl/tug/controller/internal/nodecall"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// maxSearch bounds the text that nodes are asked to find.
const maxSearch = 1000

// logHandler joins an operator's Logs to the agents' SendLogs streams.
type logHandler struct {
	projects *leader.Projects
	calls    *nodecall.Broker[*tugv1.SendLogsRequest, *tugv1.SendLogsResponse]
}

func (h *logHandler) Logs(request *tugv1.LogsRequest, stream grpc.ServerStreamingServer[tugv1.LogsResponse]) error {
	if err := checkLogsOptions(request.Options); err != nil {
		return err
	}
	look := func() (logs.View, error) { return h.projects.Logs(request.Project) }
	view, err := look()
	if err != nil {
		return err
	}
	for _, name := range request.Services {
		if !view.Has(name) {
			return errNoService(request.Project, name, view.Services)
		}
	}
	query := logs.Query{Request: request, View: look, Read: h.calls.Read, Send: stream.Send}
	if err = query.Run(stream.Context(), view); stream.Context().Err() != nil {
		return context.Cause(stream.Context())
	}
	return err
}

func checkLogsOptions(options *tugv1.LogsOptions) error {
	switch until := options.GetUntil(); {
	case until != nil && options.GetFollow():
		return status.Error(codes.InvalidArgument, "a log cannot both be followed and end at a time; leave out one")
	case until != nil && until.AsTime().Before(options.GetSince().AsTime()):
		return status.Error(codes.InvalidArgument, "the time at which the log is to end is before the one at which it is to begin")
	case len(options.GetSearch()) > maxSearch:
		return status.Errorf(codes.InvalidArgument, "the text to search for is longer than %d bytes", maxSearch)
	}
	return nil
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
