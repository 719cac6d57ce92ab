package pipes

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"google.golang.org/grpc/status"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/client"
	"github.com/tugctl/tug/internal/filecopy"
	"github.com/tugctl/tug/internal/link"
)

// SplitOperand splits SERVICE:PATH. The service is "" for a local path, which on Windows may start with a drive letter.
func SplitOperand(operand string, windows bool) (service, path string) {
	service, path, found := strings.Cut(operand, ":")
	if !found || service == "" || service[0] == '.' || strings.ContainsAny(service, `/\`) || windows && len(service) == 1 {
		return "", operand
	}
	return service, path
}

// Copier copies to and from a replica, under the rules of `docker cp`. A path there starts at the container's root.
type Copier struct {
	Client  *client.Client
	Replica Replica
	// FollowLink copies what the source leads to, if that is a link.
	FollowLink bool
	// Notify is told what the user should know, a line at a time.
	Notify func(string)
}

// Download copies a file or a folder to this machine. It writes nothing outside the local path.
func (c Copier) Download(ctx context.Context, remote, local string) error {
	target, err := filecopy.FindLocalTarget(local)
	if err != nil {
		return err
	}
	defer target.Close()
	return c.receive(ctx, remote, func(r io.Reader) error {
		skipped, err := target.Unpack(r, filecopy.NameOf(remote))
		skipped.Notify(c.Notify)
		return err
	})
}

// DownloadTar writes a file or a folder as a tar stream.
func (c Copier) DownloadTar(ctx context.Context, remote string, w io.Writer) error {
	return c.receive(ctx, remote, func(r io.Reader) error {
		_, err := io.Copy(w, r)
		return err
	})
}

// Upload copies a file or a folder from this machine.
func (c Copier) Upload(ctx context.Context, local, remote string) error {
	source, err := filecopy.FindSource(filecopy.Local{}, local, c.FollowLink)
	if err != nil {
		return err
	}
	defer source.Close()
	packed := make(chan filecopy.Skipped, 1)
	err = c.send(ctx, remote, source.Name, func(w io.Writer) error {
		skipped, err := source.Pack(w)
		packed <- skipped
		return err
	})
	if err == nil {
		(<-packed).Notify(c.Notify)
	}
	return err
}

// UploadTar unpacks a tar stream, which may be compressed with gzip, in a folder that exists.
func (c Copier) UploadTar(ctx context.Context, r io.Reader, remote string) error {
	return c.send(ctx, strings.TrimSuffix(remote, "/")+"/.", filecopy.Contents, func(w io.Writer) (err error) {
		in := bufio.NewReader(r)
		r = in
		if start, _ := in.Peek(2); bytes.Equal(start, []byte{0x1f, 0x8b}) {
			r, err = gzip.NewReader(in)
		}
		if err == nil {
			_, err = io.Copy(w, r)
		}
		if err != nil {
			return fmt.Errorf("cannot read the tar stream: %w", err)
		}
		return nil
	})
}

func (c Copier) receive(ctx context.Context, remote string, consume func(io.Reader) error) error {
	source := &tugv1.CopySource{Path: []byte(remote), FollowLink: c.FollowLink}
	return c.through(ctx, &tugv1.PipeTarget{Kind: &tugv1.PipeTarget_Source{Source: source}},
		func(p *pipe, _ context.CancelCauseFunc) error { return consume(p) })
}

func (c Copier) send(ctx context.Context, remote, name string, produce func(io.Writer) error) error {
	destination := &tugv1.CopyTarget{Path: []byte(remote), Name: []byte(name)}
	target := &tugv1.PipeTarget{Kind: &tugv1.PipeTarget_Destination{Destination: destination}}
	return c.through(ctx, target, func(p *pipe, abort context.CancelCauseFunc) error {
		go func() {
			out := bufio.NewWriterSize(p, link.CopyPart)
			err := produce(out)
			if err == nil {
				err = out.Flush()
			}
			if err == nil {
				p.closeWrite()
			} else if !errors.Is(err, io.ErrClosedPipe) {
				abort(err)
			}
		}()
		return p.wait()
	})
}

// through opens a pipe for use, and explains a failure.
func (c Copier) through(ctx context.Context, target *tugv1.PipeTarget, use func(*pipe, context.CancelCauseFunc) error) error {
	call, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	var p *pipe
	err := client.Retry(ctx, client.RetryWindow, func() (err error) {
		p, err = open(call, c.Client.Pipes, c.Replica.request(target), c.Notify)
		return err
	})
	if err == nil {
		err = use(p, abort)
	}
	if call.Err() != nil && ctx.Err() == nil {
		return context.Cause(call)
	}
	// The entry at which a stream broke is not the cause.
	if broken, ok := errors.AsType[statusError](err); ok {
		err = broken
	}
	return c.Client.Explain(ctx, err)
}

type statusError interface {
	error
	GRPCStatus() *status.Status
}
