// Grpc serves grpc-go's own test service without TLS on port 50051, with a call of each of the four kinds.
// Every call's header has "version", from $VERSION, and "client", from X-Forwarded-For. Its trailer has "done".
// On SIGTERM it finishes its open calls.
package main

import (
	"context"
	"errors"
	"io"
	"log"
	"net"
	"os"
	"os/signal"
	"syscall"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

func main() {
	listener, err := net.Listen("tcp", ":50051")
	if err != nil {
		log.Fatal(err)
	}
	server := grpc.NewServer()
	pb.RegisterTestServiceServer(server, service{})
	stopping, _ := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	context.AfterFunc(stopping, server.GracefulStop)
	if err := server.Serve(listener); err != nil {
		log.Fatal(err)
	}
}

type service struct {
	pb.UnimplementedTestServiceServer
}

// UnaryCall returns its payload, or fails with the status that it is asked for.
func (service) UnaryCall(ctx context.Context, request *pb.SimpleRequest) (*pb.SimpleResponse, error) {
	if wanted := request.ResponseStatus; wanted != nil {
		// With no header set, the status is the whole response.
		return nil, status.Error(codes.Code(wanted.Code), wanted.Message)
	}
	return &pb.SimpleResponse{Payload: request.Payload}, describe(ctx)
}

// StreamingOutputCall returns its payload once for each of the parameters, after their interval.
func (service) StreamingOutputCall(request *pb.StreamingOutputCallRequest, stream pb.TestService_StreamingOutputCallServer) error {
	if err := describe(stream.Context()); err != nil {
		return err
	}
	for _, parameters := range request.ResponseParameters {
		time.Sleep(time.Duration(parameters.IntervalUs) * time.Microsecond)
		if err := stream.Send(&pb.StreamingOutputCallResponse{Payload: request.Payload}); err != nil {
			return err
		}
	}
	return nil
}

// StreamingInputCall adds up the sizes of the payloads.
func (service) StreamingInputCall(stream pb.TestService_StreamingInputCallServer) error {
	total := &pb.StreamingInputCallResponse{}
	err := receiveAll(stream.Context(), stream.Recv, func(request *pb.StreamingInputCallRequest) error {
		total.AggregatedPayloadSize += int32(len(request.Payload.GetBody()))
		return nil
	})
	if err != nil {
		return err
	}
	return stream.SendAndClose(total)
}

// FullDuplexCall returns each payload as it comes.
func (service) FullDuplexCall(stream pb.TestService_FullDuplexCallServer) error {
	return receiveAll(stream.Context(), stream.Recv, func(request *pb.StreamingOutputCallRequest) error {
		return stream.Send(&pb.StreamingOutputCallResponse{Payload: request.Payload})
	})
}

func receiveAll[Request any](ctx context.Context, receive func() (*Request, error), handle func(*Request) error) error {
	err := describe(ctx)
	for err == nil {
		var request *Request
		if request, err = receive(); errors.Is(err, io.EOF) {
			return nil
		} else if err == nil {
			err = handle(request)
		}
	}
	return err
}

func describe(ctx context.Context) error {
	header := metadata.MD{"version": {os.Getenv("VERSION")}, "client": metadata.ValueFromIncomingContext(ctx, "x-forwarded-for")}
	return errors.Join(grpc.SetHeader(ctx, header), grpc.SetTrailer(ctx, metadata.Pairs("done", "yes")))
}
