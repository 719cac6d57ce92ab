package nodeagent

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/timestamppb"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/internal/wait"
	"github.com/tugctl/tug/nodeagent/internal/engine"
)

// batchLines bounds both a message and the lines that wait for the next one.
// Lines are at most 16 KiB, so each takes at most 2 MiB, half of what gRPC allows.
const batchLines = 128

const (
	// batchLogs bounds a message that lists logs.
	batchLogs = 1024
	// lastRequestsWait is ample for the ingress to write the entries that it has queued.
	lastRequestsWait = 3 * time.Second
)

// streamAnswer opens a stream with its first message, and ends it once write has sent the rest. The context of
// write ends with the stream.
func streamAnswer[Part, End any](
	ctx context.Context, open func(context.Context, ...grpc.CallOption) (grpc.ClientStreamingClient[Part, End], error),
	first *Part, write func(ctx context.Context, send func(*Part) error) error,
) {
	var receiver sync.WaitGroup
	defer receiver.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := open(ctx)
	if err != nil {
		return
	}
	// The controller's answer ends the stream, and may come while there is nothing to send.
	receiver.Go(func() {
		_ = stream.RecvMsg(new(End))
		cancel()
	})
	// Cancelling before the answer could lose the last parts.
	if stream.Send(first) == nil && write(ctx, stream.Send) == nil && stream.CloseSend() == nil {
		<-ctx.Done()
	}
}

// sendLogs answers an order. A slow reader slows the reading from Docker.
func (o *orders) sendLogs(ctx context.Context, client tugv1.AgentServiceClient, order *tugv1.LogsOrder) {
	var reader sync.WaitGroup
	defer reader.Wait()
	first := &tugv1.SendLogsRequest{Id: order.GetId()}
	streamAnswer(ctx, client.SendLogs, first, func(ctx context.Context, send func(*tugv1.SendLogsRequest) error) error {
		lines := make(chan *tugv1.LogLine, batchLines)
		var (
			readErr error
			cutAt   atomic.Pointer[timestamppb.Timestamp]
		)
		reader.Go(func() {
			defer close(lines)
			readErr = o.readLog(ctx, order, cutAt.Store, func(line *tugv1.LogLine) error {
				select {
				case lines <- line:
					return nil
				case <-ctx.Done():
					return ctx.Err()
				}
			})
		})
		for line := range lines {
			batch := []*tugv1.LogLine{line}
			for len(batch) < batchLines && len(lines) > 0 {
				batch = append(batch, <-lines)
			}
			if err := send(&tugv1.SendLogsRequest{Lines: batch, DroppedBefore: cutAt.Swap(nil)}); err != nil {
				return err
			}
		}
		last := &tugv1.SendLogsRequest{DroppedBefore: cutAt.Load()}
		if readErr != nil {
			last.Problem = engine.Excerpt(readErr.Error())
		}
		return send(last)
	})
}

func (o *orders) readLog(
	ctx context.Context, order *tugv1.LogsOrder, cut func(*timestamppb.Timestamp), emit func(*tugv1.LogLine) error,
) error {
	containers := o.node.Engine.Containers
	if order.GetContainerId() == "" {
		return containers.Logs(ctx, order.GetProject(), model.KeyOf(order.GetContainer()), order.GetOptions(), emit)
	}
	return containers.ReadLog(ctx, order, cut, emit)
}

// listLogs answers an order.
func (o *orders) listLogs(ctx context.Context, client tugv1.AgentServiceClient, order *tugv1.ListLogsOrder) {
	first := &tugv1.SendLogsRequest{Id: order.GetId()}
	streamAnswer(ctx, client.SendLogs, first, func(ctx context.Context, send func(*tugv1.SendLogsRequest) error) error {
		logs, dropped, err := o.node.Engine.Containers.ListLogs(ctx, order)
		if err != nil {
			return send(&tugv1.SendLogsRequest{Problem: engine.Excerpt(err.Error())})
		}
		for batch := range slices.Chunk(logs, batchLogs) {
			if err := send(&tugv1.SendLogsRequest{Logs: batch}); err != nil {
				return err
			}
		}
		return send(&tugv1.SendLogsRequest{Dropped: dropped})
	})
}

// deleteLogs deletes a project's kept logs and its access log. After a failure, the next session's order tries again.
func (o *orders) deleteLogs(ctx context.Context, owner *tugv1.LogOwner) {
	err := errors.Join(o.node.Engine.Containers.Kept.Delete(owner), o.access.DeleteLog(owner))
	if err == nil && wait.Sleep(ctx, lastRequestsWait) {
		err = o.access.DeleteLog(owner)
	}
	if err != nil {
		o.node.Log.Warn("cannot delete the logs of a removed project", "project", owner.GetProject(), "error", err)
	}
}

// sendAccessLog answers an order. A slow reader slows the reading from the disk.
func (o *orders) sendAccessLog(ctx context.Context, client tugv1.AccessSourceServiceClient, order *tugv1.AccessLogOrder) {
	first := &tugv1.SendAccessLogRequest{Id: order.GetId()}
	streamAnswer(ctx, client.SendAccessLog, first, func(ctx context.Context, send func(*tugv1.SendAccessLogRequest) error) error {
		return o.access.Send(ctx, order, send)
	})
}
