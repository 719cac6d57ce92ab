package proxy

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/net/http2"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

const h2c = ` protocol: ROUTE_PROTOCOL_H2C `

// grpcApp starts a server that sends each message back, and fails at the message "fail". It counts the calls.
func (f *front) grpcApp(calls *atomic.Int64, options ...grpc.ServerOption) (*grpc.Server, string) {
	server := grpc.NewServer(append(options, grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
		calls.Add(1)
		stream.SetTrailer(metadata.Pairs("bill", "3"))
		for {
			var message wrapperspb.StringValue
			if err := stream.RecvMsg(&message); errors.Is(err, io.EOF) {
				return nil
			} else if err != nil || message.GetValue() == "fail" {
				return status.Error(codes.OutOfRange, "as asked")
			}
			_ = stream.SendMsg(&message)
		}
	}))...)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	f.must(err)
	go func() { _ = server.Serve(listener) }()
	f.t.Cleanup(server.Stop)
	return server, listener.Addr().String()
}

type grpcClient struct {
	*grpc.ClientConn
	ctx context.Context
}

func (f *front) grpcClient(host string) grpcClient {
	c, err := grpc.NewClient("passthrough:///"+f.plain, grpc.WithAuthority(host), grpc.WithDisableRetry(),
		grpc.WithTransportCredentials(insecure.NewCredentials()))
	f.must(err)
	ctx, cancel := context.WithTimeout(f.t.Context(), giveUpAfter)
	f.t.Cleanup(func() { cancel(); _ = c.Close() })
	return grpcClient{c, ctx}
}

// outcome returns the message, or else the status.
func outcome(message *wrapperspb.StringValue, err error) string {
	if err != nil {
		return fmt.Sprint(status.Code(err), ": ", status.Convert(err).Message())
	}
	return message.GetValue()
}

func (c grpcClient) call(method, text string) string {
	var answer wrapperspb.StringValue
	return outcome(&answer, c.Invoke(c.ctx, method, wrapperspb.String(text), &answer))
}

func (f *front) grpcStream() (grpc.ClientStream, func(text string) string) {
	c := f.grpcClient("plain.test")
	stream, err := c.NewStream(c.ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, "/a/Chat")
	f.must(err)
	return stream, func(text string) string {
		_ = stream.SendMsg(wrapperspb.String(text))
		var answer wrapperspb.StringValue
		return outcome(&answer, stream.RecvMsg(&answer))
	}
}

func TestGRPCPassesThrough(t *testing.T) {
	f := startFront(t, false, clientTimeouts)
	_, app := f.grpcApp(new(atomic.Int64))
	f.serveRoutes(f.plan(h2c+`compress: true sticky: {}`, app))
	c, large := f.grpcClient("plain.test"), strings.Repeat("0123456789", 100_000)
	f.want(c.call("/a/Echo", "hello"), "hello")
	f.want(c.call("/a/Echo", "fail"), "OutOfRange: as asked")
	if c.call("/a/Echo", large) != large {
		t.Error("a large message did not come back whole")
	}

	// The server ends these streams while the client's side is open and silent.
	stream, say := f.grpcStream()
	f.want(say("one")+say("two")+say("fail"), "onetwoOutOfRange: as asked")
	f.want(fmt.Sprint(stream.Trailer()["bill"]), "[3]")
	_, say = f.grpcStream()
	f.want(say("fail"), "OutOfRange: as asked")
}

func TestAGRPCClientUnderstandsARefusal(t *testing.T) {
	f := startFront(t, false, clientTimeouts)
	f.serveRoutes(
		f.plan(`path: "/password" basic_auth: {secret: "ann"}`+h2c), f.plan(`path: "/office" allow: "192.0.2.0/24"`+h2c),
		f.plan(`path: "/none"`+h2c), f.plan(`path: "/dead"`+h2c, f.app(crash)), f.plan(secureHost+h2c),
	)
	c := f.grpcClient("plain.test")
	f.want(c.call("/password/A", ""), "Unauthenticated: the ingress answered 401 Unauthorized")
	f.want(c.call("/office/A", ""), "PermissionDenied: the ingress answered 403 Forbidden")
	f.want(c.call("/none/A", ""), "Unavailable: the ingress answered 503 Service Unavailable")
	f.want(c.call("/dead/A", ""), "Unavailable: the ingress answered 502 Bad Gateway")
	f.want(c.call("/unknown/A", ""), "Unimplemented: the ingress answered 404 Not Found")
	f.want(f.grpcClient("unknown.test").call("/a/A", ""), "Unimplemented: the ingress answered 404 Not Found")
	f.want(f.grpcClient("secure.test").call("/a/A", ""),
		fmt.Sprintf("FailedPrecondition: the ingress answered 308 Permanent Redirect to https://secure.test:%d/a/A", f.httpsPort))
}

func TestAStreamKeepsItsReplicaBusyUntilItEnds(t *testing.T) {
	f := startFront(t, false, clientTimeouts)
	var calls atomic.Int64
	_, old := f.grpcApp(new(atomic.Int64))
	_, next := f.grpcApp(&calls)
	f.serveRoutes(f.plan(h2c, old))
	stream, say := f.grpcStream()
	f.want(say("before"), "before")
	f.serveRoutes(f.plan(h2c, next))
	busy := func() string { return fmt.Sprint(len(f.table.Report("app").GetBusy())) }
	f.want(f.grpcClient("plain.test").call("/a/Echo", "new"), "new")
	f.want(fmt.Sprintf("%s %s %d", say("after"), busy(), calls.Load()), "after 1 1")
	f.must(stream.CloseSend())
	f.await("0", busy)
}

func TestEachCallRunsOnceWhileReplicasSendGoAway(t *testing.T) {
	f := startFront(t, false, clientTimeouts)
	var calls, made atomic.Int64
	aging := grpc.KeepaliveParams(keepalive.ServerParameters{MaxConnectionAge: 50 * time.Millisecond})
	stopping, first := f.grpcApp(&calls, aging)
	_, second := f.grpcApp(&calls, aging)
	f.serveRoutes(f.plan(h2c, first, second))
	c := f.grpcClient("plain.test")
	var clients sync.WaitGroup
	for range 8 {
		clients.Go(func() {
			for range 150 {
				text := fmt.Sprint(made.Add(1))
				if text == "600" {
					go stopping.GracefulStop()
				}
				f.want(c.call("/a/Echo", text), text)
			}
		})
	}
	clients.Wait()
	f.want(fmt.Sprint(calls.Load()), fmt.Sprint(made.Load()))
}

// turningAway starts a replica that waits for a stream's first data, and then says with a GOAWAY which streams it
// has taken. It takes one connection.
func (f *front) turningAway(lastTaken uint32, then func()) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	f.must(err)
	go func() {
		c, err := listener.Accept()
		if _ = listener.Close(); err != nil {
			return
		}
		defer c.Close()
		_, _ = io.CopyN(io.Discard, c, int64(len(http2.ClientPreface)))
		framer := http2.NewFramer(c, c)
		_ = framer.WriteSettings()
		for frame, err := framer.ReadFrame(); err == nil; frame, err = framer.ReadFrame() {
			if frame.Header().Type == http2.FrameData {
				then()
				_ = framer.WriteGoAway(lastTaken, http2.ErrCodeNo, nil)
				_ = c.(*net.TCPConn).CloseWrite()
			}
		}
	}()
	f.t.Cleanup(func() { _ = listener.Close() })
	return listener.Addr().String()
}

func TestAStreamIsSentAgainOnlyIfItsReplicaDidNotTakeIt(t *testing.T) {
	f := startFront(t, false, clientTimeouts)
	_, next := f.grpcApp(new(atomic.Int64))
	for lastTaken, want := range []string{"first", "Unavailable: the ingress answered 502 Bad Gateway"} {
		f.serveRoutes(f.plan(h2c, f.turningAway(uint32(lastTaken), sync.OnceFunc(func() { f.serveRoutes(f.plan(h2c, next)) }))))
		_, say := f.grpcStream()
		f.want(say("first"), want)
	}
}

func TestTrailersPassBothWaysOverH2C(t *testing.T) {
	f := startFront(t, false, clientTimeouts)
	f.serveRoutes(f.plan(h2c, f.app(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		w.Header().Set("Trailer", "Sum")
		fmt.Fprintf(w, "%s %s", r.Proto, body)
		w.Header().Set("Sum", r.Trailer.Get("Sum"))
	})))
	c := f.dial(strangerIP, f.plain).send("POST / HTTP/1.1\r\nHost: plain.test\r\nTransfer-Encoding: chunked\r\nTrailer: Sum\r\n\r\n",
		"2\r\nhi\r\n0\r\nSum: 7\r\n\r\n")
	res, err := http.ReadResponse(c.in, nil)
	f.want(summary(res, err), "200 HTTP/2.0 hi")
	f.want(res.Trailer.Get("Sum"), "7")
}
