package command

import (
	"crypto/tls"
	"net"
	"path"
	"strconv"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/dynamicpb"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/link"
	"github.com/tugctl/tug/internal/wait"
)

// fakeController serves the API from transcripts. A transcript is steps
// between lines of "---". Each is a response in protobuf's text format, or:
//
//	error CODE MESSAGE   fail the call; the next one takes the next step
//	drop                 cut every connection
//	end                  end the stream; the next call takes the next step
//	pause                say nothing for a second, which outlasts a short deadline
//	hang                 wait for the caller to leave
//
// A last step of "error" answers every later call too.
type fakeController struct {
	net.Listener
	server *grpc.Server

	mu       sync.Mutex
	conns    []net.Conn
	steps    map[string][]string
	requests map[string]proto.Message
}

func startFakeController(config *tls.Config) (*fakeController, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	f := &fakeController{Listener: listener, steps: map[string][]string{}, requests: map[string]proto.Message{}}
	f.server = grpc.NewServer(append(link.ServerOptions(config), grpc.UnknownServiceHandler(f.handle))...)
	go func() { _ = f.server.Serve(f) }()
	return f, nil
}

func (f *fakeController) Accept() (net.Conn, error) {
	conn, err := f.Listener.Accept()
	if err == nil {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.conns = append(f.conns, conn)
	}
	return conn, err
}

func (f *fakeController) drop() {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, conn := range f.conns {
		conn.Close()
	}
}

func (f *fakeController) reply(method, transcript string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.steps[method] = strings.Split(transcript, "---\n")
}

// takeRequest returns the method's last request since the previous take, or nil.
func (f *fakeController) takeRequest(method string) proto.Message {
	f.mu.Lock()
	defer f.mu.Unlock()
	defer delete(f.requests, method)
	return f.requests[method]
}

func (f *fakeController) nextStep(method string, request proto.Message) (step string, ok bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.requests[method] = request
	steps := f.steps[method]
	if len(steps) == 0 {
		return "", false
	}
	if len(steps) > 1 || !strings.HasPrefix(steps[0], "error ") {
		f.steps[method] = steps[1:]
	}
	return strings.TrimSpace(steps[0]), true
}

func (f *fakeController) handle(_ any, stream grpc.ServerStream) error {
	fullName, _ := grpc.MethodFromServerStream(stream)
	name := path.Base(fullName)
	found, err := protoregistry.GlobalFiles.FindDescriptorByName(protoreflect.FullName(strings.ReplaceAll(fullName[1:], "/", ".")))
	if err != nil {
		return err
	}
	method := found.(protoreflect.MethodDescriptor)
	request := dynamicpb.NewMessage(method.Input())
	if err := stream.RecvMsg(request); err != nil {
		return err
	}
	for {
		step, ok := f.nextStep(name, request)
		// Every deploy asks this first, and few transcripts care.
		if !ok && name == "GetInputs" {
			return stream.SendMsg(&tugv1.GetInputsResponse{})
		}
		// So does every status.
		if !ok && name == "ListAlerts" {
			return stream.SendMsg(&tugv1.ListAlertsResponse{})
		}
		switch words := strings.SplitN(step, " ", 3); {
		case !ok || step == "end":
			return nil
		case words[0] == "error":
			var code codes.Code
			if err := code.UnmarshalJSON([]byte(strconv.Quote(words[1]))); err != nil {
				return err
			}
			return status.Error(code, words[2])
		case step == "drop":
			f.drop()
			return nil
		case step == "pause":
			wait.Sleep(stream.Context(), time.Second)
			continue
		case step == "hang":
			<-stream.Context().Done()
			return stream.Context().Err()
		}
		response := dynamicpb.NewMessage(method.Output())
		if err := prototext.Unmarshal([]byte(step), response); err != nil {
			return err
		}
		if err := stream.SendMsg(response); err != nil || !method.IsStreamingServer() {
			return err
		}
	}
}
