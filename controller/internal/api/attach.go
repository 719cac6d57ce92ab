package api

import (
	"context"
	"slices"
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// maxCommands is how many commands one project may have under way.
const maxCommands = 100

// pendingCommand is an order, from when it is given until its operator has gone.
type pendingCommand struct {
	node  string
	order *tugv1.ExecOrder
	// answer has room for the one stream that is accepted.
	answer chan tugv1.AttachService_AttachServer
	done   <-chan struct{}
}

// commands holds those that are under way.
type commands struct {
	orders[*pendingCommand]
	// beginning is held from the count of a project's commands to the start of another.
	beginning sync.Mutex
}

// begin gives an order its ID, which is good until ctx ends.
func (c *commands) begin(ctx context.Context, node string, order *tugv1.ExecOrder) (*pendingCommand, error) {
	c.beginning.Lock()
	defer c.beginning.Unlock()
	if others := c.where(func(p *pendingCommand) bool { return p.order.Project == order.Project }); len(others) >= maxCommands {
		return nil, status.Errorf(codes.ResourceExhausted, "%s has %d commands under way, which is the limit; end some", order.Project, len(others))
	}
	pending := &pendingCommand{node: node, order: order, answer: make(chan tugv1.AttachService_AttachServer, 1), done: ctx.Done()}
	order.Id = c.add(ctx, node, pending)
	return pending, nil
}

// withOneOffs returns a node's plan as if it also had the project's one-off containers there.
func (c *commands) withOneOffs(plan *tugv1.NodePlan, project, node string) *tugv1.NodePlan {
	all := &tugv1.NodePlan{Preparation: plan.GetPreparation(), Containers: slices.Clone(plan.GetContainers())}
	for _, pending := range c.where(func(p *pendingCommand) bool { return p.node == node && p.order.Project == project }) {
		all.Containers = append(all.Containers, pending.order.GetOneOff().GetContainers()...)
	}
	return all
}

type attachService struct {
	tugv1.UnimplementedAttachServiceServer
	*backend
}

// Attach lends its stream to the operator's call, and ends it when that ends.
func (s attachService) Attach(stream tugv1.AttachService_AttachServer) error {
	first, err := stream.Recv()
	if err != nil {
		return err
	}
	pending, ok := s.commands.claim(first.Id, callerOf(stream.Context()).Name)
	if !ok {
		return status.Error(codes.NotFound, "no one is waiting for this command")
	}
	pending.answer <- stream
	// Even a stream that has broken may still hold output to pass on.
	<-pending.done
	return nil
}
