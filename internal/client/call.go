package client

import (
	"context"
	"errors"
	"io"
	"math"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// Forever is the limit of a stream that only its context ends.
const Forever = time.Duration(math.MaxInt64)

// Call makes a call that has a single answer, and explains its failure.
func Call[Request, Response any](ctx context.Context, c *Client,
	method func(context.Context, Request, ...grpc.CallOption) (Response, error), request Request,
) (response Response, err error) {
	return CallWithin(ctx, CallTimeout, c, method, request)
}

// CallWithin is Call with another limit on the time for the answer.
func CallWithin[Request, Response any](ctx context.Context, limit time.Duration, c *Client,
	method func(context.Context, Request, ...grpc.CallOption) (Response, error), request Request,
) (response Response, err error) {
	err = Retry(ctx, RetryWindow, func() error {
		ctx, cancel := context.WithTimeout(ctx, limit)
		defer cancel()
		response, err = method(ctx, request)
		return err
	})
	return response, c.Explain(ctx, err)
}

// Receive hands each message of a streaming call to handle, until the stream
// ends. Its error is not yet explained.
func Receive[Request, Response any](ctx context.Context,
	method func(context.Context, Request, ...grpc.CallOption) (grpc.ServerStreamingClient[Response], error),
	request Request, handle func(*Response),
) error {
	stream, err := method(ctx, request)
	for err == nil {
		var message *Response
		if message, err = stream.Recv(); err == nil {
			handle(message)
		}
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// Reconnect reopens a stream about work that outlives its controller, until finished
// says so, the controller refuses, or limit has passed. It calls lost at each
// break. Its error is not yet explained.
func Reconnect(ctx context.Context, limit time.Duration,
	stream func(context.Context) error, finished func() bool, lost func(),
) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	return Retry(ctx, limit, func() error {
		return classifyEnd(ctx, stream(ctx), finished, lost)
	})
}

// Follow is Reconnect for work that takes as long as it needs. It gives up only when no controller has answered for
// as long as patience. stream reports whether it has had a message.
func Follow(ctx context.Context, patience time.Duration,
	stream func(context.Context) (answered bool, err error), finished func() bool, lost func(),
) error {
	return RetryWithProgress(ctx, patience, func() (bool, error) {
		answered, err := stream(ctx)
		return answered, classifyEnd(ctx, err, finished, lost)
	})
}

// classifyEnd takes the error with which a stream has ended. It returns nil if the work is finished, and UNAVAILABLE if
// the stream is to be opened again.
func classifyEnd(ctx context.Context, err error, finished func() bool, lost func()) error {
	if finished() {
		return nil
	}
	// A controller that is shutting down may cancel its calls.
	if err == nil || status.Code(err) == codes.Canceled && ctx.Err() == nil {
		err = status.Error(codes.Unavailable, "it stopped reporting")
	}
	if status.Code(err) == codes.Unavailable {
		lost()
	}
	return err
}
