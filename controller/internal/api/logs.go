package api

import (
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// answerTimeout is how long an agent has to open its stream after an order.
const answerTimeout = 10 * time.Second

type agentLogs = grpc.ClientStreamingServer[tugv1.SendLogsRequest, tugv1.SendLogsResponse]

// logOrder is an order that awaits its node's stream.
type logOrder struct {
	node string
	// parts is unbuffered, so a slow reader slows the agent. The agent's handler closes it.
	parts chan *tugv1.SendLogsRequest
	// abandoned is closed when the reader has gone.
	abandoned <-chan struct{}
}

func (s operatorService) Logs(request *tugv1.LogsRequest, stream grpc.ServerStreamingServer[tugv1.LogsResponse]) error {
	view, err := s.leader.View(request.Project)
	if err != nil {
		return err
	}
	var services []string
	for _, r := range view.Status.Replicas {
		services = append(services, r.Service)
	}
	for _, name := range request.Services {
		if !slices.Contains(services, name) {
			return status.Errorf(codes.NotFound, "%s runs no service %q; it runs: %s", request.Project, name, strings.Join(slices.Compact(services), ", "))
		}
	}

	var sending sync.Mutex
	emit := func(r *tugv1.ReplicaStatus, lines []*tugv1.LogLine, problem string) error {
		sending.Lock()
		defer sending.Unlock()
		return stream.Send(&tugv1.LogsResponse{Service: r.Service, Slot: r.Slot, Node: r.Node, Lines: lines, Problem: problem})
	}
	if request.Options.GetFollow() {
		return s.followLogs(stream.Context(), request, emit)
	}
	readers, ctx := errgroup.WithContext(stream.Context())
	for _, r := range view.Status.Replicas {
		if !hasLogs(r, request.Services) {
			continue
		}
		order := &tugv1.LogsOrder{Project: request.Project, Container: r.Status.Key, Options: request.Options}
		readers.Go(func() error {
			return s.readLogs(ctx, r.Node, order, func(lines []*tugv1.LogLine, problem string) error { return emit(r, lines, problem) })
		})
	}
	return readers.Wait()
}

// readLogs passes one container's output to emit. Trouble with its node is a problem to emit, not an error.
func (s operatorService) readLogs(ctx context.Context, node string, order *tugv1.LogsOrder, emit func([]*tugv1.LogLine, string) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	pending := &logOrder{node: node, parts: make(chan *tugv1.SendLogsRequest), abandoned: ctx.Done()}
	order.Id = s.logs.add(ctx, node, pending)
	if err := s.leader.Tell(node, &tugv1.SessionResponse{Message: &tugv1.SessionResponse_Logs{Logs: order}}); err != nil {
		return emit(nil, status.Convert(err).Message())
	}

	for silence := time.After(answerTimeout); ; silence = nil {
		select {
		case part, open := <-pending.parts:
			if !open {
				return nil
			}
			if len(part.Lines) == 0 && part.Problem == "" {
				continue
			}
			if err := emit(part.Lines, part.Problem); err != nil {
				return err
			}
		case <-silence:
			return emit(nil, node+" does not answer")
		case <-ctx.Done():
			return status.FromContextError(ctx.Err()).Err()
		}
	}
}

func (s agentService) SendLogs(stream agentLogs) error {
	first, err := stream.Recv()
	if err != nil {
		return err
	}
	order, ok := s.logs.claim(first.Id, callerOf(stream.Context()).Name)
	if !ok {
		return status.Error(codes.NotFound, "no one is waiting for these logs")
	}
	// A quiet container would hold Recv for ever. Returning ends the stream, and so the goroutine.
	forwarded := make(chan struct{})
	go func() {
		defer close(forwarded)
		order.forward(first, stream)
	}()
	select {
	case <-forwarded:
	case <-order.abandoned:
	}
	return stream.SendAndClose(&tugv1.SendLogsResponse{})
}

func (o *logOrder) forward(part *tugv1.SendLogsRequest, stream agentLogs) {
	defer close(o.parts)
	var err error
	for ; err == nil; part, err = stream.Recv() {
		if !o.offer(part) {
			return
		}
	}
	if !errors.Is(err, io.EOF) {
		o.offer(&tugv1.SendLogsRequest{Problem: "the connection to " + o.node + " was lost"})
	}
}

func (o *logOrder) offer(part *tugv1.SendLogsRequest) bool {
	select {
	case o.parts <- part:
		return true
	case <-o.abandoned:
		return false
	}
}
