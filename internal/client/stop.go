package client

import (
	"context"
	"fmt"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// Waiter says how a call waits for work that goes on without it.
type Waiter struct {
	Timeout time.Duration
	// Waiting is told what the work waits for, whenever that changes, and Lost when the connection has broken.
	Waiting func(lines []string)
	Lost    func()
}

// Stop stops some services of a project, or with no names all. It returns those that it covers once their containers are gone.
func (c *Client) Stop(ctx context.Context, project string, services []string, w Waiter) ([]string, error) {
	request := &tugv1.StopServicesRequest{Project: project, Services: services}
	return awaitServices(ctx, c, c.Stops.StopServices, request, w, "stop")
}

// Start is the reverse of Stop. It returns once the services are serving.
func (c *Client) Start(ctx context.Context, project string, services []string, w Waiter) ([]string, error) {
	request := &tugv1.StartServicesRequest{Project: project, Services: services}
	return awaitServices(ctx, c, c.Stops.StartServices, request, w, "start")
}

type servicesProgress[Response any] interface {
	*Response
	GetWaitingFor() []string
	GetServices() []string
}

func awaitServices[Request, Response any, Message servicesProgress[Response]](
	ctx context.Context, c *Client,
	method func(context.Context, Request, ...grpc.CallOption) (grpc.ServerStreamingClient[Response], error),
	request Request, w Waiter, what string,
) ([]string, error) {
	var last Message
	update := func(message *Response) {
		last = message
		w.Waiting(last.GetWaitingFor())
	}
	err := Reconnect(ctx, w.Timeout,
		func(ctx context.Context) error { return Receive(ctx, method, request, update) },
		func() bool { return last != nil && len(last.GetWaitingFor()) == 0 }, w.Lost)
	switch {
	case err == nil:
		return last.GetServices(), nil
	case last != nil && ctx.Err() != nil:
		return nil, fmt.Errorf("%w; the %s goes on", ErrInterrupted, what)
	case last != nil && status.Code(err) == codes.DeadlineExceeded:
		return nil, fmt.Errorf("the %s is not done after %s; it goes on, and waits for:\n  %s",
			what, w.Timeout, strings.Join(last.GetWaitingFor(), "\n  "))
	}
	return nil, c.Explain(ctx, err)
}
