package api

import (
	"context"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/status"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// eventsPerMessage keeps a message far below gRPC's limit.
const eventsPerMessage = 500

type eventService struct {
	tugv1.UnimplementedEventServiceServer
	*backend
}

// WatchEvents keeps only its place in the log, so a slow reader holds up no one.
func (s eventService) WatchEvents(request *tugv1.WatchEventsRequest, stream grpc.ServerStreamingServer[tugv1.WatchEventsResponse]) error {
	who := callerOf(stream.Context())
	if request.Project != "" {
		if err := s.inspect(who, oneProject, request, true); err != nil {
			return err
		}
	}
	unwanted := func(e *tugv1.Event) bool {
		return !who.sees(e.Project) || request.Project != "" && e.Project != request.Project || e.Time.AsTime().Before(request.Since.AsTime())
	}
	for after, first := request.After, true; ; first = false {
		events, more, err := s.leader.Events(after)
		if err != nil {
			return err
		}
		if len(events) > 0 {
			after = events[len(events)-1].Id
		}
		parts := slices.Collect(slices.Chunk(slices.DeleteFunc(events, unwanted), eventsPerMessage))
		if first && len(parts) == 0 {
			parts = append(parts, nil)
		}
		for _, part := range parts {
			if err := stream.Send(&tugv1.WatchEventsResponse{Events: part}); err != nil {
				return err
			}
		}
		if !request.Follow {
			return nil
		}
		select {
		case <-more:
		case <-stream.Context().Done():
			return status.FromContextError(stream.Context().Err()).Err()
		}
	}
}

// recordAction stores that the caller has done something to the cluster.
func (b *backend) recordAction(ctx context.Context, kind tugv1.EventKind, message string) error {
	return b.leader.Record(&tugv1.Event{Kind: kind, Author: callerOf(ctx).Name, Message: message})
}
