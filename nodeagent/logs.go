package nodeagent

import (
	"context"
	"sync"

	"google.golang.org/grpc"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/nodeagent/internal/engine"
)

// batchLines bounds both a message and the lines that wait for the next one.
// Lines are at most 16 KiB, so each takes at most 2 MiB, half of what gRPC allows.
const batchLines = 128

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
		var readErr error
		reader.Go(func() {
			defer close(lines)
			key := model.KeyOf(order.GetContainer())
			readErr = o.node.Engine.Containers.Logs(ctx, order.GetProject(), key, order.GetOptions(), func(line *tugv1.LogLine) error {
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
			if err := send(&tugv1.SendLogsRequest{Lines: batch}); err != nil {
				return err
			}
		}
		if readErr != nil {
			return send(&tugv1.SendLogsRequest{Problem: engine.Excerpt(readErr.Error())})
		}
		return nil
	})
}

// sendAccessLog answers an order. A slow reader slows the reading from the disk.
func (o *orders) sendAccessLog(ctx context.Context, client tugv1.AccessSourceServiceClient, order *tugv1.AccessLogOrder) {
	first := &tugv1.SendAccessLogRequest{Id: order.GetId()}
	streamAnswer(ctx, client.SendAccessLog, first, func(ctx context.Context, send func(*tugv1.SendAccessLogRequest) error) error {
		return o.access.Send(ctx, order, send)
	})
}
