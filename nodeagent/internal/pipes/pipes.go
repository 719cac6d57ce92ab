// Package pipes is the node's end of `tugctl port-forward` and `tugctl cp`.
//
// It reaches a container through its process in /proc. Docker's own copy would lock the container for as long as a slow
// client took, and so hold up every plan for it. It would also write in place, and not see a tmpfs.
package pipes

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"time"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/link"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/nodeagent/internal/copies"
	"github.com/tugctl/tug/nodeagent/internal/engine"
	"github.com/tugctl/tug/nodeagent/internal/procfs"
)

// probeInterval is how often a stream is tested while the container takes nothing from it.
const probeInterval = 2 * time.Second

// Node is what pipes work with.
type Node struct {
	Engine *engine.Engine
	Copies *copies.Store
	// Planned returns a project's plan, and a container in it or nil.
	Planned func(project string, key model.Key) (*tugv1.NodePlan, *tugv1.ContainerPlan)
}

// Serve answers an order, and returns when its stream has ended.
func (n Node) Serve(ctx context.Context, client tugv1.PipeEndServiceClient, order *tugv1.PipeOrder) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	rpc, err := client.JoinPipe(ctx)
	if err != nil || rpc.Send(&tugv1.JoinPipeRequest{Id: order.GetId()}) != nil {
		return
	}
	// An order that was given up on must not be carried out after all.
	if _, err := rpc.Recv(); err != nil {
		return
	}
	s := &stream{rpc: rpc, input: make(chan *tugv1.PipeInput)}
	go func() {
		defer cancel()
		s.listen(ctx)
	}()

	verdict := &tugv1.PipeVerdict{}
	if err := n.carryOut(ctx, s, order); err != nil {
		verdict.Problem = engine.Excerpt(err.Error())
		verdict.NotRunning = errors.Is(err, engine.ErrNotRunning) || errors.Is(err, procfs.ErrNoProcess)
	}
	_ = s.send(&tugv1.PipeOutput{Output: &tugv1.PipeOutput_Verdict{Verdict: verdict}}) // listen finds a broken stream.
	// Cancelling before the controller has ended the stream could lose the last of the output.
	for ctx.Err() == nil {
		select {
		case <-s.input:
		case <-ctx.Done():
		}
	}
}

func (n Node) carryOut(ctx context.Context, s *stream, order *tugv1.PipeOrder) error {
	c, err := n.Engine.Containers.EntranceOf(ctx, order.GetProject(), model.KeyOf(order.GetContainer()))
	if err != nil {
		return err
	}
	switch target := order.GetTarget().GetKind().(type) {
	case *tugv1.PipeTarget_Port:
		return forward(ctx, s, c, uint16(target.Port))
	case *tugv1.PipeTarget_Source:
		return copyOut(s, c, target.Source)
	case *tugv1.PipeTarget_Destination:
		return n.copyIn(ctx, s, c, order)
	}
	return errors.New("this agent does not know that kind of pipe; upgrade tugd")
}

// stream answers one order. It holds one part of the input, so a container that is slow to read slows the operator.
type stream struct {
	rpc     tugv1.PipeEndService_JoinPipeClient
	sending sync.Mutex
	input   chan *tugv1.PipeInput
}

// listen returns when the stream has ended.
func (s *stream) listen(ctx context.Context) {
	// A part takes the room of the last but one, which the reader was done with when it took the last.
	for message, last := new(tugv1.JoinPipeResponse), new(tugv1.JoinPipeResponse); ; message, last = last, message {
		if s.rpc.RecvMsg(message) != nil {
			return
		}
		for taken := false; !taken; {
			select {
			case s.input <- message.GetInput():
				taken = true
			case <-time.After(probeInterval):
				// The end of the stream waits behind its unread parts, and only a send shows it.
				if s.send(&tugv1.PipeOutput{}) != nil {
					return
				}
			case <-ctx.Done():
				return
			}
		}
	}
}

func (s *stream) send(output *tugv1.PipeOutput) error {
	s.sending.Lock()
	defer s.sending.Unlock()
	return s.rpc.Send(&tugv1.JoinPipeRequest{Output: output})
}

func (s *stream) open() error {
	return s.send(&tugv1.PipeOutput{Output: &tugv1.PipeOutput_Opened{Opened: true}})
}

func (s *stream) notify(notice string) {
	_ = s.send(&tugv1.PipeOutput{Output: &tugv1.PipeOutput_Notice{Notice: engine.Excerpt(notice)}}) // As in Serve.
}

func (s *stream) Write(p []byte) (int, error) {
	for part := range slices.Chunk(p, link.CopyPart) {
		if err := s.send(&tugv1.PipeOutput{Output: &tugv1.PipeOutput_Data{Data: part}}); err != nil {
			return 0, io.ErrClosedPipe
		}
	}
	return len(p), nil
}

func (s *stream) closeWrite() error {
	return s.send(&tugv1.PipeOutput{Output: &tugv1.PipeOutput_End{End: true}})
}

// reader gives the operator's bytes. It returns io.EOF only at their proper end, and fails once ctx has ended.
func (s *stream) reader(ctx context.Context) io.Reader {
	return link.NewPipeReader(func() ([]byte, error) {
		select {
		case input := <-s.input:
			if input.GetEnd() {
				return nil, io.EOF
			}
			return input.GetData(), nil
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	})
}
