package pipes

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/client"
	"github.com/tugctl/tug/internal/link"
	"github.com/tugctl/tug/internal/pki"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestSplitOperand(t *testing.T) {
	for operand, want := range map[string][2]string{
		"web:/a:b": {"web /a:b", "web /a:b"}, "./a:b": {" ./a:b", " ./a:b"}, "/a:b": {" /a:b", " /a:b"}, "-": {" -", " -"},
		`C:\a`: {`C \a`, ` C:\a`}, "c:/a": {"c /a", " c:/a"}, `\\?\C:\a`: {` \\?\C:\a`, ` \\?\C:\a`},
	} {
		for i, windows := range []bool{false, true} {
			if service, path := SplitOperand(operand, windows); service+" "+path != want[i] {
				t.Errorf("%s, Windows %v: got %q and %q", operand, windows, service, path)
			}
		}
	}
}

// repeater refuses pipes while it has refusals, and otherwise sends all the input back once that has ended.
type repeater struct {
	tugv1.UnsafePipeServiceServer
	refusals chan error
}

func (r repeater) OpenPipe(stream tugv1.PipeService_OpenPipeServer) error {
	select {
	case err := <-r.refusals:
		return err
	default:
	}
	send := func(output *tugv1.PipeOutput) error { return stream.Send(&tugv1.OpenPipeResponse{Output: output}) }
	err := send(&tugv1.PipeOutput{Output: &tugv1.PipeOutput_Opened{Opened: true}})
	var all []byte
	for request := new(tugv1.OpenPipeRequest); err == nil && !request.GetInput().GetEnd(); {
		request, err = stream.Recv()
		all = append(all, request.GetInput().GetData()...)
	}
	if err == nil {
		err = send(&tugv1.PipeOutput{Output: &tugv1.PipeOutput_Data{Data: all}})
	}
	if err == nil {
		err = send(&tugv1.PipeOutput{Output: &tugv1.PipeOutput_End{End: true}})
	}
	return err
}

func connect(t *testing.T, service tugv1.PipeServiceServer) *client.Client {
	ca, err := pki.NewCA("ours")
	must(t, err)
	config, err := ca.ServerTLS(pki.Identity{Cluster: "ours", Role: pki.RoleController, Name: "controller"})
	must(t, err)
	admin, err := ca.Issue(pki.Identity{Cluster: "ours", Role: pki.RoleAdmin, Name: "admin"})
	must(t, err)
	socket, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	server := grpc.NewServer(link.ServerOptions(config)...)
	tugv1.RegisterPipeServiceServer(server, service)
	go func() { _ = server.Serve(socket) }()
	t.Cleanup(server.Stop)
	admin.Addresses = []string{socket.Addr().String()}
	c, err := client.Connect(t.Context(), client.Credential{Credential: admin})
	must(t, err)
	t.Cleanup(c.Close)
	return c
}

func TestForwardingOutlastsFailuresButNotARevocation(t *testing.T) {
	refusals := make(chan error, 2)
	c := connect(t, repeater{refusals: refusals})
	listener, err := Listen(0)
	must(t, err)
	for _, socket := range listener.sockets {
		if !socket.Addr().(*net.TCPAddr).IP.IsLoopback() {
			t.Errorf("it listens on %v", socket.Addr())
		}
	}
	if _, err := Listen(listener.Port); !strings.Contains(fmt.Sprint(err), "another program listens on it") {
		t.Errorf("a port that is taken gave %v", err)
	}
	failures, ended := make(chan error, 100), make(chan error, 1)
	forwarder := Forwarder{Client: c, Failed: func(err error) { failures <- err }}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	go func() { ended <- forwarder.Serve(ctx, listener) }()
	var calls atomic.Int32
	call := func() error {
		n := int(calls.Add(1))
		conn, err := net.DialTCP("tcp", nil, listener.sockets[n%len(listener.sockets)].Addr().(*net.TCPAddr))
		if err != nil {
			return err
		}
		defer conn.Close()
		sent := bytes.Repeat(fmt.Append(nil, n), 50_000)
		if _, err := conn.Write(sent); err != nil {
			return err
		}
		if err := conn.CloseWrite(); err != nil {
			return err
		}
		got, err := io.ReadAll(conn)
		if err == nil && !bytes.Equal(got, sent) {
			t.Errorf("got %d bytes, which are not the %d that were sent", len(got), len(sent))
		}
		return err
	}

	refusals <- status.Error(codes.Aborted, "nothing listens")
	if err, told := call(), <-failures; err == nil || told.Error() != "nothing listens" {
		t.Errorf("the caller got %v, and the user %v", err, told)
	}
	refusals <- status.Error(codes.Unavailable, "no leader")
	refusals <- status.Error(codes.FailedPrecondition, "db-1 is not running")
	var many errgroup.Group
	for range 40 {
		many.Go(call)
	}
	must(t, many.Wait())
	refusals <- status.Error(codes.Unauthenticated, "ci has been revoked")
	if err, end := call(), <-ended; err == nil || !strings.Contains(fmt.Sprint(end), "revoked") || len(failures) > 0 {
		t.Errorf("the caller got %v, and the command %v, after %d more failures", err, end, len(failures))
	}
}
