package api

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/tugctl/tug/controller/internal/authz"
	"github.com/tugctl/tug/controller/internal/leader"
	"github.com/tugctl/tug/controller/internal/membership"
	"github.com/tugctl/tug/controller/internal/nodecall"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/link"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/placement"
)

// maxCommand bounds what a command adds to its node's session.
const maxCommand = 1 << 20

type execCall = nodecall.Call[*tugv1.AttachRequest, *tugv1.AttachResponse]

// execHandler joins an operator's Exec to an agent's Attach stream.
type execHandler struct {
	tugv1.UnsafeExecServiceServer
	tugv1.UnsafeAttachServiceServer
	events   *leader.Events
	oneOffs  *leader.OneOffs
	projects *leader.Projects
	members  *membership.Members
	access   *authz.BlobAccess
	commands *commands
	calls    *nodecall.Broker[*tugv1.AttachRequest, *tugv1.AttachResponse]
}

// execTarget is where a command runs.
type execTarget struct {
	order *tugv1.ExecOrder
	// event records the command. It names the node.
	event *tugv1.Event
	// subject is what messages call the container.
	subject string
	// pins are the data of a one-off container that is not recorded yet.
	pins []*tugv1.Pin
}

func (h *execHandler) Exec(stream tugv1.ExecService_ExecServer) error {
	request, err := stream.Recv()
	if err != nil {
		return err
	}
	if err := checkCommand(request); err != nil {
		return status.Error(codes.InvalidArgument, err.Error())
	}
	if request.OneOff {
		return h.execOneOff(stream, request)
	}
	view, err := h.projects.View(request.Project)
	if err != nil {
		return err
	}
	r, err := chooseReplica(view.Status, request.Service, request.Slot)
	if err != nil {
		return err
	}
	subject := replicaName(r)
	return h.run(stream, request, execTarget{
		order:   &tugv1.ExecOrder{Target: &tugv1.ExecOrder_Container{Container: r.Status.Key}},
		event:   &tugv1.Event{Kind: tugv1.EventKind_EVENT_KIND_EXEC, Node: r.Node, Message: "ran a command in " + subject},
		subject: subject,
	})
}

func (h *execHandler) execOneOff(stream tugv1.ExecService_ExecServer, request *tugv1.ExecRequest) error {
	oneOff, platform, err := h.planOneOff(stream.Context(), request)
	if err != nil {
		return err
	} else if request.DryRun {
		return stream.Send(&tugv1.ExecResponse{Platform: platform})
	}
	// A database's lock file holds a process ID, which does not keep out another container.
	if oneOff.Twin && len(request.Command.Arguments) == 0 && request.Command.Entrypoint == nil {
		return status.Errorf(codes.FailedPrecondition,
			"with no command, this would start a second %s on the data of the one that runs, "+
				"which can corrupt it; name a command, or use `tugctl exec %[1]s`", request.Service)
	}
	for _, notice := range oneOff.Notices {
		output := &tugv1.CommandOutput{Output: &tugv1.CommandOutput_Notice{Notice: notice}}
		if err := stream.Send(&tugv1.ExecResponse{Output: output}); err != nil {
			return err
		}
	}
	subject := "a one-off container of " + request.Service
	return h.run(stream, request, execTarget{
		order:   &tugv1.ExecOrder{Target: &tugv1.ExecOrder_OneOff{OneOff: oneOff.Plan}},
		event:   &tugv1.Event{Kind: tugv1.EventKind_EVENT_KIND_RUN, Node: oneOff.Node, Message: "ran " + subject},
		subject: subject,
		pins:    oneOff.Pins,
	})
}

// run has the target's node run the command, and relays its input and output until it ends.
func (h *execHandler) run(stream tugv1.ExecService_ExecServer, request *tugv1.ExecRequest, target execTarget) error {
	ctx, end := context.WithCancelCause(stream.Context())
	defer end(nil)
	order, event := target.order, target.event
	order.Project, order.Command = request.Project, request.Command
	event.Author, event.Project, event.Service = authz.CallerOf(ctx).Name, request.Project, request.Service
	if request.OneOff {
		go func() { end(h.awaitRemoval(ctx, request.Project)) }()
	}

	running := &command{project: order.Project, node: event.Node, oneOff: order.GetOneOff()}
	if err := h.commands.add(ctx, running); err != nil {
		return err
	}
	agent, err := h.callAgent(ctx, event.Node, order)
	if err != nil {
		return err
	}
	// The agent waits for the first response, so nothing runs unrecorded. The command's text may hold a password.
	if err := h.events.Record(event); err != nil {
		return err
	}
	// The pins wait for the start: recorded data must exist, and a container that fails to start may have made none.
	started := func() error {
		if len(target.pins) == 0 {
			return nil
		}
		return h.oneOffs.RecordData(request.Project, target.pins)
	}
	go func() {
		if err := passInput(stream, agent); err != nil {
			end(err)
		}
	}()
	go func() { end(cmp.Or(passOutput(agent, stream, target.subject, event.Node, started), io.EOF)) }()
	<-ctx.Done()
	if err := context.Cause(ctx); !errors.Is(err, io.EOF) {
		return err
	}
	return nil
}

// planOneOff tells the platform only for a service that comes with its definition.
func (h *execHandler) planOneOff(
	ctx context.Context, request *tugv1.ExecRequest,
) (o placement.OneOff, platform string, err error) {
	if request.Definition == nil {
		o, err = h.oneOffs.Plan(request.Project, request.Service, request.Slot)
		return o, "", err
	}
	release := releaseRequest(ctx, h.members, 0)
	model.SetKinds(request.Definition)
	release.Project = request.Definition
	o, platform, err = h.oneOffs.PlanUndeployed(request.Project, request.Service, release, request.DryRun)
	if err != nil || request.DryRun {
		return o, platform, err
	}
	if err := h.access.Check(authz.CallerOf(ctx), model.BlobRefsOfPlan(o.Plan)); err != nil {
		return o, "", err
	}
	only := &tugv1.Project{Services: []*tugv1.Service{model.Service(request.Definition, request.Service)}}
	return o, platform, h.access.CheckLayers(authz.CallerOf(ctx), only)
}

func checkCommand(request *tugv1.ExecRequest) error {
	command := request.Command
	switch {
	case command == nil, !request.OneOff && len(command.Arguments) == 0:
		return errors.New("name a command")
	case request.Definition != nil && (!request.OneOff || request.Slot != 0), request.DryRun && request.Definition == nil:
		return errors.New("a definition is for a one-off container with no slot, and a dry run needs one")
	case proto.Size(command) > maxCommand:
		return errors.New("the command and its variables take more than 1 MiB; pass data on standard input")
	}
	for name := range command.Environment {
		if name == "" || strings.Contains(name, "=") {
			return fmt.Errorf("%.63q is not the name of a variable", name)
		}
	}
	return nil
}

// chooseReplica prefers a ready container to one that is not, and either to one that is leaving.
func chooseReplica(project *tugv1.ProjectStatus, service string, slot uint32) (*tugv1.ReplicaStatus, error) {
	var services []string
	var running []*tugv1.ReplicaStatus
	var refusal error
	for _, r := range project.Replicas {
		if services = append(services, r.Service); r.Service != service || slot != 0 && r.Slot != slot {
			continue
		}
		switch {
		case r.NodeOffline:
			refusal = status.Errorf(codes.FailedPrecondition, "%s-%d is on %s, which is offline", service, r.Slot, r.Node)
		case !isRunning(r):
			refusal = status.Errorf(codes.FailedPrecondition,
				"%s-%d is not running; `tugctl status` says why, and `tugctl run` needs no replica", service, r.Slot)
		default:
			running = append(running, r)
		}
	}
	rank := func(r *tugv1.ReplicaStatus) (rank int) {
		if r.Phase == tugv1.Phase_PHASE_DRAINING || r.Phase == tugv1.Phase_PHASE_STOPPING {
			rank += 2
		}
		if r.Status.State != tugv1.ContainerState_CONTAINER_STATE_READY {
			rank++
		}
		return rank
	}
	switch {
	case len(running) > 0:
		return slices.MinFunc(running, func(a, b *tugv1.ReplicaStatus) int { return rank(a) - rank(b) }), nil
	case refusal != nil:
		return nil, refusal
	case slices.Contains(services, service):
		return nil, status.Errorf(codes.NotFound, "%s has no replica %d; `tugctl ps` lists them", service, slot)
	}
	return nil, errNoService(project.Name, service, services)
}

func isRunning(r *tugv1.ReplicaStatus) bool {
	switch r.GetStatus().GetState() {
	case tugv1.ContainerState_CONTAINER_STATE_STARTING, tugv1.ContainerState_CONTAINER_STATE_READY,
		tugv1.ContainerState_CONTAINER_STATE_UNREADY, tugv1.ContainerState_CONTAINER_STATE_UNHEALTHY:
		return r.Status.Key != nil
	}
	return false
}

// awaitRemoval returns an error when the project is removed, or ctx ends.
func (h *execHandler) awaitRemoval(ctx context.Context, project string) error {
	return watchProject(ctx, h.projects, project, func(view leader.View) (bool, error) {
		if view.Status.Removed {
			return true, status.Errorf(codes.Aborted, "%s was removed, and its one-off containers with it", project)
		}
		return false, nil
	})
}

// callAgent sends a node the command, and waits for its stream, which lasts until ctx ends.
func (h *execHandler) callAgent(ctx context.Context, node string, order *tugv1.ExecOrder) (*execCall, error) {
	call, err := h.calls.Open(ctx, node, func(id string) *tugv1.SessionResponse {
		order.Id = id
		return &tugv1.SessionResponse{Message: &tugv1.SessionResponse_Exec{Exec: order}}
	})
	if err != nil {
		return nil, err
	}
	_, err = call.Wait()
	if errors.Is(err, nodecall.ErrNoAnswer) {
		return nil, status.Errorf(codes.Aborted,
			"%s does not answer, so nothing was run; check that its tugd is up, and as new as the controller's", node)
	}
	return call, err
}

func (h *execHandler) Attach(stream tugv1.AttachService_AttachServer) error {
	return h.calls.Serve(authz.CallerOf(stream.Context()).Name, stream)
}

// passInput leaves it to passOutput to tell of a lost agent.
func passInput(operator tugv1.ExecService_ExecServer, agent *execCall) error {
	for next := (&tugv1.AttachResponse{}); agent.Send(next) == nil; {
		request, err := operator.Recv()
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		case proto.Size(request.Input) > link.InputPart+16:
			return status.Errorf(codes.InvalidArgument, "a part of the input may have at most %d bytes", link.InputPart)
		}
		next = &tugv1.AttachResponse{Input: request.Input}
	}
	return nil
}

// passOutput returns nil only after the exit code. It holds one message at a time, so a slow reader slows the agent.
// It calls started when the command runs.
func passOutput(agent *execCall, operator tugv1.ExecService_ExecServer, subject, node string, started func() error) error {
	for {
		message, err := agent.Recv()
		if err != nil {
			return status.Errorf(codes.Aborted,
				"lost the connection to %s before the command's end; its output may be incomplete", node)
		}
		if message.GetOutput().GetStarted() {
			if err := started(); err != nil {
				return status.Errorf(codes.Aborted,
					"%s was stopped, since its data on %s could not be recorded: %s; run it again",
					subject, node, status.Convert(err).Message())
			}
		}
		if problem, ok := message.GetOutput().GetOutput().(*tugv1.CommandOutput_Problem); ok {
			problem.Problem = fmt.Sprintf("%s on %s: %s", subject, node, problem.Problem)
		}
		if err := operator.Send(&tugv1.ExecResponse{Output: message.Output}); err != nil {
			return err
		}
		switch message.GetOutput().GetOutput().(type) {
		case *tugv1.CommandOutput_ExitCode, *tugv1.CommandOutput_Problem:
			return nil
		}
	}
}
