package pipes

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/client"
	"github.com/tugctl/tug/internal/link"
	"github.com/tugctl/tug/internal/wait"
)

const (
	// replicaPatience is how long a new connection waits for a replica, as during a release or a change of leader.
	replicaPatience = 30 * time.Second
	replicaPoll     = 200 * time.Millisecond
)

// Forwarder carries connections to a port of a replica. It chooses the replica anew for each connection.
type Forwarder struct {
	Client  *client.Client
	Replica Replica
	Port    uint16
	// Failed is told why a connection has failed. It may be called from several goroutines at once.
	Failed func(error)
}

func (f Forwarder) request() *tugv1.OpenPipeRequest {
	return f.Replica.request(&tugv1.PipeTarget{Kind: &tugv1.PipeTarget_Port{Port: uint32(f.Port)}})
}

// Check fails if a connection would find no replica, or be refused. It does not try the port: some servers count a
// connection that says nothing as an attack.
func (f Forwarder) Check(ctx context.Context) error {
	request := f.request()
	request.DryRun = true
	return f.Client.Explain(ctx, client.Retry(ctx, client.RetryWindow, func() error {
		_, err := open(ctx, f.Client.Pipes, request, func(string) {})
		return err
	}))
}

// Serve forwards a listener's connections, and closes it. It returns nil when ctx ends, and an error when the
// credential is refused.
func (f Forwarder) Serve(ctx context.Context, l *Listener) error {
	serving, end := context.WithCancelCause(ctx)
	defer end(nil)
	context.AfterFunc(serving, l.Close)
	// Further connections wait for their turn.
	turns := make(chan struct{}, link.MaxPipes)
	var running sync.WaitGroup
	for _, socket := range l.sockets {
		running.Go(func() {
			for {
				conn, err := socket.AcceptTCP()
				if err != nil {
					end(fmt.Errorf("cannot accept a connection: %w", err))
					return
				}
				turns <- struct{}{}
				running.Go(func() {
					defer func() { <-turns }()
					f.judge(serving, f.carry(serving, conn), end)
				})
			}
		})
	}
	running.Wait()
	if ctx.Err() != nil {
		return nil
	}
	return context.Cause(serving)
}

// judge ends the forwarding if no later connection could succeed.
func (f Forwarder) judge(ctx context.Context, err error, end context.CancelCauseFunc) {
	switch code := status.Code(err); {
	case err == nil || ctx.Err() != nil:
	case code == codes.Unauthenticated || code == codes.PermissionDenied:
		end(f.Client.Explain(ctx, err))
	default:
		f.Failed(f.Client.Explain(ctx, err))
	}
}

// carry returns when both directions of a connection have ended. A failure at its local end is no news.
func (f Forwarder) carry(ctx context.Context, conn *net.TCPConn) error {
	ctx, abort := context.WithCancel(ctx)
	defer abort()
	keep := context.AfterFunc(ctx, func() { link.Reset(conn) })
	p, err := f.dial(ctx)
	if err != nil {
		return err
	}
	go func() {
		if err := link.CopyConnection(p, conn); err == nil {
			p.closeWrite()
		} else if !errors.Is(err, io.ErrClosedPipe) {
			abort()
		}
	}()
	_, err = io.Copy(struct{ io.Writer }{conn}, p)
	if err == nil {
		_ = conn.CloseWrite() // It fails if the local end has gone.
		err = p.wait()
	}
	if err == nil && keep() {
		conn.Close()
	}
	if _, remote := status.FromError(err); !remote || ctx.Err() != nil {
		return nil
	}
	return err
}

func (f Forwarder) dial(ctx context.Context) (*pipe, error) {
	for giveUp := time.Now().Add(replicaPatience); ; wait.Sleep(ctx, replicaPoll) {
		p, err := open(ctx, f.Client.Pipes, f.request(), func(string) {})
		passing := status.Code(err) == codes.Unavailable || status.Code(err) == codes.FailedPrecondition
		if !passing || time.Now().After(giveUp) {
			return p, err
		}
	}
}
