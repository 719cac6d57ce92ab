package api

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tugctl/tug/controller/internal/authz"
	"github.com/tugctl/tug/controller/internal/leader"
	"github.com/tugctl/tug/controller/internal/nodecall"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/link"
)

const (
	// maxPath is Linux's own limit.
	maxPath = 4096
	// forwardEventGap is how long one event stands for further connections of a credential to a service's port.
	forwardEventGap = 10 * time.Minute
)

type pipeCall = nodecall.Call[*tugv1.JoinPipeRequest, *tugv1.JoinPipeResponse]

// pipeHandler joins an operator's OpenPipe to an agent's JoinPipe stream.
type pipeHandler struct {
	tugv1.UnsafePipeServiceServer
	tugv1.UnsafePipeEndServiceServer
	events   *leader.Events
	projects *leader.Projects
	calls    *nodecall.Broker[*tugv1.JoinPipeRequest, *tugv1.JoinPipeResponse]

	mu sync.Mutex
	// open counts the pipes by project.
	open map[string]int
	// recorded has the times of the recent events about ports.
	recorded map[forwardedPort]time.Time
}

type forwardedPort struct {
	author, project, service string
	port                     uint32
}

func newPipeHandler(l *leader.Leader, send nodecall.Sender) *pipeHandler {
	return &pipeHandler{
		events: l.Events, projects: l.Projects, open: map[string]int{}, recorded: map[forwardedPort]time.Time{},
		calls: nodecall.NewBroker[*tugv1.JoinPipeRequest, *tugv1.JoinPipeResponse](send),
	}
}

func (h *pipeHandler) JoinPipe(stream tugv1.PipeEndService_JoinPipeServer) error {
	return h.calls.Serve(authz.CallerOf(stream.Context()).Name, stream)
}

func (h *pipeHandler) OpenPipe(stream tugv1.PipeService_OpenPipeServer) error {
	request, err := stream.Recv()
	if err != nil {
		return err
	}
	if err := checkPipeTarget(request.Target); err != nil {
		return status.Error(codes.InvalidArgument, err.Error())
	}
	view, err := h.projects.View(request.Project)
	if err != nil {
		return err
	}
	r, err := chooseReplica(view.Status, request.Service, request.Slot)
	if err != nil || request.DryRun {
		return err
	}
	if err := checkOneReplica(stream, view.Status, request, r); err != nil {
		return err
	}
	leave, err := h.count(request.Project)
	if err != nil {
		return err
	}
	defer leave()

	ctx, end := context.WithCancelCause(stream.Context())
	defer end(nil)
	agent, err := h.callAgent(ctx, request, r)
	if err != nil {
		return err
	}
	// The agent waits for the first response, so nothing is reached unrecorded.
	if err := h.record(authz.CallerOf(ctx).Name, request, r); err != nil {
		return err
	}
	go func() {
		if err := pipeInput(stream, agent); err != nil {
			end(err)
		}
	}()
	go func() { end(pipeOutput(agent, stream, r)) }()
	<-ctx.Done()
	if err := context.Cause(ctx); !errors.Is(err, io.EOF) {
		return err
	}
	return nil
}

func checkPipeTarget(target *tugv1.PipeTarget) error {
	switch kind := target.GetKind().(type) {
	case *tugv1.PipeTarget_Port:
		if kind.Port == 0 || kind.Port > math.MaxUint16 {
			return errors.New("a port is a number from 1 to 65535")
		}
		return nil
	case *tugv1.PipeTarget_Source:
		return checkPaths(kind.Source.GetPath())
	case *tugv1.PipeTarget_Destination:
		return checkPaths(kind.Destination.GetPath(), kind.Destination.GetName())
	}
	return errors.New("name a port or a path")
}

func checkPaths(paths ...[]byte) error {
	for _, path := range paths {
		if len(path) == 0 || len(path) > maxPath {
			return fmt.Errorf("a path has from 1 to %d bytes", maxPath)
		}
	}
	return nil
}

// checkOneReplica keeps a copy from changing one replica of several unasked, and says which of several it reads.
func checkOneReplica(
	operator tugv1.PipeService_OpenPipeServer, project *tugv1.ProjectStatus, request *tugv1.OpenPipeRequest,
	chosen *tugv1.ReplicaStatus,
) error {
	slots := map[uint32]bool{}
	for _, r := range project.Replicas {
		if r.Service == request.Service {
			slots[r.Slot] = true
		}
	}
	switch {
	case len(slots) == 1 || request.Slot != 0 || request.Target.GetPort() != 0:
		return nil
	case request.Target.GetDestination() != nil:
		return status.Errorf(codes.InvalidArgument,
			"%s has %d replicas, and a copy goes into one; choose it with --index", request.Service, len(slots))
	}
	notice := fmt.Sprintf("copying from %s, one of %d replicas; --index chooses another", replicaName(chosen), len(slots))
	return operator.Send(&tugv1.OpenPipeResponse{Output: &tugv1.PipeOutput{Output: &tugv1.PipeOutput_Notice{Notice: notice}}})
}

func replicaName(r *tugv1.ReplicaStatus) string { return fmt.Sprintf("%s-%d", r.Service, r.Slot) }

// count counts a pipe as open until leave is called.
func (h *pipeHandler) count(project string) (leave func(), err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.open[project] >= link.MaxPipes {
		return nil, status.Errorf(codes.ResourceExhausted,
			"%s has %d forwarded connections and copies open, which is the limit; end some", project, link.MaxPipes)
	}
	h.open[project]++
	return func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		if h.open[project]--; h.open[project] == 0 {
			delete(h.open, project)
		}
	}, nil
}

func (h *pipeHandler) callAgent(ctx context.Context, request *tugv1.OpenPipeRequest, r *tugv1.ReplicaStatus) (*pipeCall, error) {
	call, err := h.calls.Open(ctx, r.Node, func(id string) *tugv1.SessionResponse {
		order := &tugv1.PipeOrder{Id: id, Project: request.Project, Container: r.Status.Key, Target: request.Target}
		return &tugv1.SessionResponse{Message: &tugv1.SessionResponse_Pipe{Pipe: order}}
	})
	if err != nil {
		return nil, err
	}
	if _, err = call.Wait(); errors.Is(err, nodecall.ErrNoAnswer) {
		return nil, status.Errorf(codes.FailedPrecondition, "%s does not answer; check that its tugd is up", r.Node)
	}
	return call, err
}

// record leaves out the path, which may say too much. Most connections get no event, which would cost a write to etcd.
func (h *pipeHandler) record(author string, request *tugv1.OpenPipeRequest, r *tugv1.ReplicaStatus) error {
	event := &tugv1.Event{
		Kind: tugv1.EventKind_EVENT_KIND_COPY, Author: author, Project: request.Project, Service: r.Service, Node: r.Node,
		Message: "began a copy from " + replicaName(r),
	}
	if request.Target.GetDestination() != nil {
		event.Message = "began a copy into " + replicaName(r)
	}
	port := forwardedPort{author, request.Project, r.Service, request.Target.GetPort()}
	if port.port == 0 {
		return h.events.Record(event)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	maps.DeleteFunc(h.recorded, func(_ forwardedPort, at time.Time) bool { return time.Since(at) > forwardEventGap })
	if _, recent := h.recorded[port]; recent {
		return nil
	}
	event.Kind = tugv1.EventKind_EVENT_KIND_PORT_FORWARD
	event.Message = fmt.Sprintf("forwarded port %d of %s", port.port, replicaName(r))
	if err := h.events.Record(event); err != nil {
		return err
	}
	h.recorded[port] = time.Now()
	return nil
}

// pipeInput leaves it to pipeOutput to tell of a lost agent.
func pipeInput(operator tugv1.PipeService_OpenPipeServer, agent *pipeCall) error {
	request := &tugv1.OpenPipeRequest{} // Each part takes the room of the last, which has been sent.
	for next := (&tugv1.JoinPipeResponse{}); agent.Send(next) == nil; {
		switch err := operator.RecvMsg(request); {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		case len(request.Input.GetData()) > link.MaxPipePart:
			return status.Errorf(codes.InvalidArgument, "a part may have at most %d bytes", link.MaxPipePart)
		}
		next = &tugv1.JoinPipeResponse{Input: request.Input}
	}
	return nil
}

// pipeOutput returns io.EOF if all went well. It holds one message at a time, so a slow reader slows the agent.
func pipeOutput(agent *pipeCall, operator tugv1.PipeService_OpenPipeServer, r *tugv1.ReplicaStatus) error {
	for opened := false; ; {
		message, err := agent.Recv()
		if err != nil {
			return status.Errorf(codes.Aborted, "lost the connection to %s", r.Node)
		}
		verdict := message.Output.GetVerdict()
		if verdict == nil {
			opened = opened || message.Output.GetOpened()
			if err := operator.Send(&tugv1.OpenPipeResponse{Output: message.Output}); err != nil {
				return err
			}
			continue
		}
		if verdict.Problem == "" {
			return io.EOF
		}
		code := codes.Aborted
		// A replica that is starting may not listen yet.
		if !opened && (verdict.NotRunning || r.Status.State == tugv1.ContainerState_CONTAINER_STATE_STARTING) {
			code = codes.FailedPrecondition
		}
		return status.Errorf(code, "%s on %s: %s", replicaName(r), r.Node, verdict.Problem)
	}
}
