// Package pipes forwards local ports to a service's replica, and copies files to and from one. It prints nothing.
package pipes

import (
	"context"
	"errors"
	"io"
	"slices"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/link"
)

// Replica chooses a container.
type Replica struct {
	Project, Service string
	// Slot is zero for the first that is ready.
	Slot uint32
}

func (r Replica) request(target *tugv1.PipeTarget) *tugv1.OpenPipeRequest {
	return &tugv1.OpenPipeRequest{Project: r.Project, Service: r.Service, Slot: r.Slot, Target: target}
}

// pipe is one stream to a container. Its errors are not yet explained. One goroutine may read while another writes.
type pipe struct {
	// PipeReader returns io.EOF only at the proper end of the container's bytes.
	*link.PipeReader
	stream tugv1.PipeService_OpenPipeClient
	notify func(string)
}

// open returns once the pipe takes bytes, or a dry run has passed. The pipe lasts until ctx ends.
func open(ctx context.Context, service tugv1.PipeServiceClient, request *tugv1.OpenPipeRequest, notify func(string)) (*pipe, error) {
	stream, err := service.OpenPipe(ctx)
	if err != nil {
		return nil, err
	}
	if err := stream.Send(request); err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	p := &pipe{stream: stream, notify: notify}
	p.PipeReader = link.NewPipeReader(p.nextPart)
	if request.DryRun {
		return p, p.wait()
	}
	for {
		if output, err := p.expect(); err != nil || output.GetOpened() {
			return p, err
		}
	}
}

func (p *pipe) receive() (*tugv1.PipeOutput, error) {
	response, err := p.stream.Recv()
	if notice := response.GetOutput().GetNotice(); notice != "" {
		p.notify(notice)
	}
	return response.GetOutput(), err
}

// expect is receive where the stream must not end yet.
func (p *pipe) expect() (*tugv1.PipeOutput, error) {
	output, err := p.receive()
	if errors.Is(err, io.EOF) {
		return nil, errors.New("the stream from the controller is cut short; try again")
	}
	return output, err
}

func (p *pipe) nextPart() ([]byte, error) {
	output, err := p.expect()
	if output.GetEnd() {
		return nil, io.EOF
	}
	return output.GetData(), err
}

// wait returns the node's verdict.
func (p *pipe) wait() error {
	for {
		if _, err := p.receive(); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

// Write fails with io.ErrClosedPipe once the stream has ended, and wait says why it has.
func (p *pipe) Write(data []byte) (int, error) {
	for part := range slices.Chunk(data, link.CopyPart) {
		if p.stream.Send(&tugv1.OpenPipeRequest{Input: &tugv1.PipeInput{Input: &tugv1.PipeInput_Data{Data: part}}}) != nil {
			return 0, io.ErrClosedPipe
		}
	}
	return len(data), nil
}

func (p *pipe) closeWrite() {
	_ = p.stream.Send(&tugv1.OpenPipeRequest{Input: &tugv1.PipeInput{Input: &tugv1.PipeInput_End{End: true}}}) // wait tells why.
}
