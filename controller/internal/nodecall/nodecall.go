// Package nodecall is the one way to ask a node for something and stream its answer.
//
// The controller cannot dial a node. So it sends a call's ID over the node's session, and the agent opens a new
// stream whose first message has that ID. A Broker matches the stream to the call.
package nodecall

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// answerTimeout is how long an agent has to open its stream.
const answerTimeout = 10 * time.Second

// ErrNoAnswer means that the agent did not open its stream within answerTimeout.
var ErrNoAnswer = errors.New("the node did not answer")

// Sender queues a message on a node's session. It fails if the node is not connected, or is too old for the message.
type Sender func(node string, message *tugv1.SessionResponse) error

// Message is what an agent sends on its stream. The first has the call's ID.
type Message interface{ GetId() string }

// Stream is the controller's end of a stream that an agent has opened.
type Stream[In Message] interface {
	Recv() (In, error)
	SendMsg(message any) error
}

// Broker holds the calls of one RPC that wait for their streams. On a stream the agent sends In and receives Out.
type Broker[In Message, Out any] struct {
	send Sender

	mu      sync.Mutex
	waiting map[callKey]*Call[In, Out]
}

type callKey struct{ node, id string }

// NewBroker returns a broker that reaches the nodes through send.
func NewBroker[In Message, Out any](send Sender) *Broker[In, Out] {
	return &Broker[In, Out]{send: send, waiting: map[callKey]*Call[In, Out]{}}
}

// Open sends a node the message that request makes from a new ID. The call lasts until ctx ends or it is closed.
func (b *Broker[In, Out]) Open(
	ctx context.Context, node string, request func(id string) *tugv1.SessionResponse,
) (*Call[In, Out], error) {
	key, call := callKey{node, rand.Text()}, &Call[In, Out]{connected: make(chan struct{})}
	call.ctx, call.cancel = context.WithCancel(ctx)
	b.mu.Lock()
	b.waiting[key] = call
	b.mu.Unlock()
	context.AfterFunc(call.ctx, func() { b.take(key) })
	if err := b.send(node, request(key.id)); err != nil {
		call.Close()
		return nil, err
	}
	return call, nil
}

// Read makes a call whose answer is a stream, and hands each message to handle. Trouble with the node is a problem to
// show, and not an error.
func (b *Broker[In, Out]) Read(
	ctx context.Context, node string, request func(id string) *tugv1.SessionResponse, handle func(In) error,
) (problem string, err error) {
	call, err := b.Open(ctx, node, request)
	if err != nil {
		return status.Convert(err).Message(), nil
	}
	defer call.Close()

	part, err := call.Wait()
	for ; err == nil; part, err = call.Recv() {
		if err := handle(part); err != nil {
			return "", err
		}
	}
	switch {
	case ctx.Err() != nil:
		return "", status.FromContextError(ctx.Err()).Err()
	case errors.Is(err, io.EOF):
		return "", nil
	case errors.Is(err, ErrNoAnswer):
		return node + " does not answer", nil
	}
	return "the connection to " + node + " was lost", nil
}

// Serve handles the RPC of an authenticated node: it lends the stream to the call that the first message names, and
// returns when that call ends. A call takes one stream, and only from the node that it was sent to.
func (b *Broker[In, Out]) Serve(node string, stream Stream[In]) error {
	first, err := stream.Recv()
	if err != nil {
		return err
	}
	call := b.take(callKey{node, first.GetId()})
	if call == nil {
		return status.Error(codes.NotFound, "no one is waiting for this stream")
	}
	call.first, call.stream = first, stream
	close(call.connected)
	// Even a stream that has broken may still hold messages to read.
	<-call.ctx.Done()
	return nil
}

func (b *Broker[In, Out]) take(key callKey) *Call[In, Out] {
	b.mu.Lock()
	defer b.mu.Unlock()
	call := b.waiting[key]
	delete(b.waiting, key)
	return call
}

// Call is one request to one node. Nothing is buffered, so a slow reader slows the agent.
type Call[In Message, Out any] struct {
	ctx    context.Context
	cancel context.CancelFunc
	// connected is closed once first and stream are set.
	connected chan struct{}
	first     In
	stream    Stream[In]
}

// Wait returns the agent's first message, ErrNoAnswer, or the reason why the call has ended.
// It must succeed before Send or Recv is used.
func (c *Call[In, Out]) Wait() (first In, err error) {
	select {
	case <-c.connected:
		return c.first, nil
	case <-time.After(answerTimeout):
		return first, ErrNoAnswer
	case <-c.ctx.Done():
		return first, context.Cause(c.ctx)
	}
}

// Send sends the agent a message. It may run at the same time as Recv.
func (c *Call[In, Out]) Send(message Out) error { return c.stream.SendMsg(message) }

// Recv returns the agent's next message, or io.EOF after the last. It fails when the call ends.
func (c *Call[In, Out]) Recv() (In, error) { return c.stream.Recv() }

// Ask waits for the agent, sends a question and returns the answer. If ctx ends first it closes the call,
// so that a late answer is never taken for that of the next question.
func (c *Call[In, Out]) Ask(ctx context.Context, question Out) (answer In, err error) {
	defer context.AfterFunc(ctx, c.Close)()
	if _, err := c.Wait(); err != nil {
		return answer, err
	}
	if err := c.Send(question); err != nil {
		return answer, err
	}
	return c.Recv()
}

// Close ends the call, and the agent's stream with it.
func (c *Call[In, Out]) Close() { c.cancel() }
