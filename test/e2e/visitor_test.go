package e2e

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"os/exec"
	"slices"
	"testing"

	"golang.org/x/net/websocket"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"

	"github.com/tugctl/tug/test/internal/cluster"
	"github.com/tugctl/tug/test/internal/images"
)

// htpasswd returns the line that Apache's program makes, with the hash that a flag selects.
func htpasswd(t *testing.T, hash, user, password string) string {
	t.Helper()
	line, err := exec.Command(images.Installed(t, "apache2-utils", "/usr/bin/htpasswd"), "-nb", hash, user, password).Output()
	must(t, err)
	return string(line)
}

func basicAuth(user, password string) string {
	return "Basic " + base64.StdEncoding.EncodeToString([]byte(user+":"+password))
}

// A visitor reaches the ingress from one host, by one way.
type visitor struct {
	t     *testing.T
	c     *cluster.Cluster
	roots *x509.CertPool
	// address is that of its host.
	address string
	dial    cluster.Dial
}

func newVisitor(t *testing.T, c *cluster.Cluster, roots *x509.CertPool, from, to *cluster.Node) visitor {
	return visitor{t: t, c: c, roots: roots, address: from.Address.String(), dial: from.DialTo(to)}
}

// browser speaks HTTP/2 where it can.
func (v visitor) browser() *cluster.Browser {
	return v.c.BrowserVia(v.dial, &tls.Config{RootCAs: v.roots})
}

// oldBrowser speaks only HTTP/1.1.
func (v visitor) oldBrowser() *cluster.Browser {
	return v.c.BrowserVia(v.dial, &tls.Config{RootCAs: v.roots, NextProtos: []string{"http/1.1"}})
}

// webSocket returns a WebSocket over TLS, and the connection beneath its frames.
func (v visitor) webSocket(host, path string) (*websocket.Conn, net.Conn) {
	v.t.Helper()
	plain, err := v.dial(v.t.Context(), "tcp", ":443")
	must(v.t, err)
	conn := tls.Client(plain, &tls.Config{RootCAs: v.roots, ServerName: host})
	v.t.Cleanup(func() { _ = conn.Close() })
	config, err := websocket.NewConfig("wss://"+host+path, "https://"+host)
	must(v.t, err)
	socket, err := websocket.NewClient(config, conn)
	must(v.t, err)
	return socket, conn
}

// An rpcClient calls the service in images.GRPC, at rpc.example.com.
type rpcClient struct {
	pb.TestServiceClient
	// ctx has the metadata of every call.
	ctx context.Context
	// address is the one that the service must see.
	address string
}

// rpc returns a client that sends these pairs of metadata. It repeats no call that a server may have seen.
func (v visitor) rpc(pairs ...string) rpcClient {
	v.t.Helper()
	conn, err := grpc.NewClient("passthrough:///rpc.example.com:443", grpc.WithDisableRetry(),
		grpc.WithTransportCredentials(credentials.NewClientTLSFromCert(v.roots, "")),
		grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) { return v.dial(ctx, "tcp", address) }))
	must(v.t, err)
	v.t.Cleanup(func() { _ = conn.Close() })
	return rpcClient{pb.NewTestServiceClient(conn), metadata.AppendToOutgoingContext(v.t.Context(), pairs...), v.address}
}

// rpcPayload takes several frames, and a stream of them is larger than HTTP/2's first window.
var rpcPayload = &pb.Payload{Body: bytes.Repeat([]byte("payload "), 4_000)}

const streamLength = 3

// calls has one of each kind.
func (r rpcClient) calls() []func() error {
	return []func() error{r.unary, r.serverStream, r.clientStream, r.bidiStream}
}

func (r rpcClient) unary() error {
	_, err := r.version()
	return err
}

// version makes a unary call, and returns the version that answered.
func (r rpcClient) version() (string, error) {
	var header, trailer metadata.MD
	response, err := r.UnaryCall(r.ctx, &pb.SimpleRequest{Payload: rpcPayload}, grpc.Header(&header), grpc.Trailer(&trailer))
	if err = errors.Join(isPayload(response.GetPayload(), err), r.checkMetadata(header, trailer)); err != nil {
		return "", fmt.Errorf("unary call: %w", err)
	}
	return header["version"][0], nil
}

func (r rpcClient) serverStream() error {
	slowly := slices.Repeat([]*pb.ResponseParameters{{IntervalUs: 100_000}}, streamLength)
	stream, err := r.StreamingOutputCall(r.ctx, &pb.StreamingOutputCallRequest{Payload: rpcPayload, ResponseParameters: slowly})
	for i := 0; i < streamLength && err == nil; i++ {
		err = receivePayload(stream)
	}
	return r.finish("server stream", stream, err)
}

func (r rpcClient) clientStream() error {
	stream, err := r.StreamingInputCall(r.ctx)
	for i := 0; i < streamLength && err == nil; i++ {
		err = stream.Send(&pb.StreamingInputCallRequest{Payload: rpcPayload})
	}
	// Where Send says EOF, the cause is in the answer.
	if err == nil || errors.Is(err, io.EOF) {
		var total *pb.StreamingInputCallResponse
		if total, err = stream.CloseAndRecv(); err == nil && int(total.AggregatedPayloadSize) != streamLength*len(rpcPayload.Body) {
			err = fmt.Errorf("the service got %d bytes", total.AggregatedPayloadSize)
		}
	}
	return r.finish("client stream", stream, err)
}

func (r rpcClient) bidiStream() error {
	stream, err := r.FullDuplexCall(r.ctx)
	for i := 0; i < streamLength && err == nil; i++ {
		err = echoPayload(stream)
	}
	return r.finish("bidirectional stream", stream, err)
}

// finish checks the end of a stream that has had all its messages, unless it has failed already.
func (r rpcClient) finish(kind string, stream grpc.ClientStream, err error) error {
	if err == nil {
		err = stream.CloseSend()
	}
	if err == nil {
		if err = stream.RecvMsg(&pb.Empty{}); errors.Is(err, io.EOF) {
			header, _ := stream.Header()
			err = r.checkMetadata(header, stream.Trailer())
		} else if err == nil {
			err = errors.New("a message too many")
		}
	}
	if err != nil {
		return fmt.Errorf("%s: %w", kind, err)
	}
	return nil
}

func (r rpcClient) checkMetadata(header, trailer metadata.MD) error {
	if !slices.Equal(header["client"], []string{r.address}) || len(header["version"]) != 1 || len(trailer["done"]) != 1 {
		return fmt.Errorf("%s got the header %v and the trailer %v", r.address, header, trailer)
	}
	return nil
}

// echoPayload passes only if neither direction waits for the other to end.
func echoPayload(stream pb.TestService_FullDuplexCallClient) error {
	if err := stream.Send(&pb.StreamingOutputCallRequest{Payload: rpcPayload}); err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	return receivePayload(stream)
}

func receivePayload(stream pb.TestService_StreamingOutputCallClient) error {
	response, err := stream.Recv()
	return isPayload(response.GetPayload(), err)
}

func isPayload(got *pb.Payload, err error) error {
	if err == nil && !bytes.Equal(got.GetBody(), rpcPayload.Body) {
		return fmt.Errorf("got another payload, of %d bytes", len(got.GetBody()))
	}
	return err
}
