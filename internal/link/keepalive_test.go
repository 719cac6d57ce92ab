package link

import (
	"context"
	"net"
	"testing"
	"time"

	"google.golang.org/grpc"
	"pgregory.net/rapid"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/pki"
)

// slowMessage takes 12 seconds at slowRate, which is longer than either end waits for a silent peer.
const (
	slowMessage = 768 << 10
	slowRate    = 64 << 10
)

type blobServer struct {
	tugv1.UnimplementedMirrorServiceServer
}

func (blobServer) PushBlobs(stream tugv1.MirrorService_PushBlobsServer) error {
	if _, err := stream.Recv(); err != nil {
		return err
	}
	return stream.SendAndClose(&tugv1.PushBlobsResponse{})
}

func (blobServer) PullBlobs(_ *tugv1.PullBlobsRequest, stream tugv1.MirrorService_PullBlobsServer) error {
	if err := stream.Send(&tugv1.PullBlobsResponse{Part: &tugv1.BlobPart{Data: make([]byte, slowMessage)}}); err != nil {
		return err
	}
	<-stream.Context().Done()
	return nil
}

// slowConn passes slowRate bytes a second each way. What is written waits in a queue without a limit.
type slowConn struct {
	net.Conn
	queue chan []byte
}

func (c slowConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p[:min(len(p), 4<<10)])
	time.Sleep(time.Duration(n) * time.Second / slowRate)
	return n, err
}

func (c slowConn) Write(p []byte) (int, error) {
	c.queue <- append([]byte(nil), p...)
	return len(p), nil
}

type slowListener struct {
	net.Listener
	life context.Context
}

func (l slowListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	slow := slowConn{conn, make(chan []byte, 10_000)}
	go func() {
		for {
			select {
			case p := <-slow.queue:
				time.Sleep(time.Duration(len(p)) * time.Second / slowRate)
				_, _ = conn.Write(p)
			case <-l.life.Done():
				return
			}
		}
	}()
	return slow, nil
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// overSlowLink returns a client of a server whose windows are large, as they become while a link is fast.
func overSlowLink(t *testing.T) tugv1.MirrorServiceClient {
	const window = 16 << 20
	ca, err := pki.NewCA("test")
	must(t, err)
	identity := pki.Identity{Cluster: "test", Role: pki.RoleController, Name: "controller"}
	config, err := ca.ServerTLS(identity)
	must(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	server := grpc.NewServer(append(ServerOptions(config), grpc.StaticConnWindowSize(window), grpc.StaticStreamWindowSize(window))...)
	tugv1.RegisterMirrorServiceServer(server, blobServer{})
	go server.Serve(slowListener{listener, t.Context()}) //nolint:errcheck // It ends with Stop.
	t.Cleanup(server.Stop)
	credential, err := ca.Issue(identity)
	must(t, err)
	credential.Addresses = []string{listener.Addr().String()}
	conn, err := Dial(credential, grpc.WithStaticConnWindowSize(window), grpc.WithStaticStreamWindowSize(window))
	must(t, err)
	t.Cleanup(func() { conn.Close() })
	return tugv1.NewMirrorServiceClient(conn)
}

func TestASlowUploadIsNotSilence(t *testing.T) {
	t.Parallel()
	stream, err := overSlowLink(t).PushBlobs(t.Context())
	must(t, err)
	must(t, stream.Send(&tugv1.PushBlobsRequest{Part: &tugv1.BlobPart{Data: make([]byte, slowMessage)}}))
	_, err = stream.CloseAndRecv()
	must(t, err)
}

func TestASlowDownloadIsNotSilence(t *testing.T) {
	t.Parallel()
	stream, err := overSlowLink(t).PullBlobs(t.Context(), &tugv1.PullBlobsRequest{})
	must(t, err)
	_, err = stream.Recv()
	must(t, err)
}

func TestAFrameFitsOnlyBetweenTwoOthers(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		stream, gaps := make([]byte, clientPreface), map[int]bool{}
		for range rapid.IntRange(1, 8).Draw(t, "frames") {
			size := rapid.SampledFrom([]int{0, 1, 9, 300, 70_000}).Draw(t, "size")
			kind := rapid.SampledFrom([]byte{0, typeHeaders, typeContinuation}).Draw(t, "type")
			flags := rapid.SampledFrom([]byte{0, 1, flagEndHeaders}).Draw(t, "flags")
			stream = append(append(stream, byte(size>>16), byte(size>>8), byte(size), kind, flags, 0, 0, 0, 1), make([]byte, size)...)
			gaps[len(stream)] = kind == 0 || flags == flagEndHeaders
		}
		f := frames{payload: clientPreface}
		for at := 0; at < len(stream); {
			next := min(at+rapid.SampledFrom([]int{1, 9, 24, 300, 70_000}).Draw(t, "write"), len(stream))
			if f.advance(stream[at:next]); f.between() != gaps[next] {
				t.Fatalf("at byte %d, between is %v", next, f.between())
			}
			at = next
		}
	})
}
