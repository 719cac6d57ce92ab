package api

import (
	"context"
	"crypto/rand"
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
	answer   chan tugv1.AttachService_AttachServer
	answered bool
	done     <-chan struct{}
}

// commandRelay joins operators' command streams to agents'. Its zero value is ready.
type commandRelay struct {
	mu     sync.Mutex
	orders map[string]*pendingCommand
}

// open gives an order its ID, which is good until ctx ends.
func (r *commandRelay) open(ctx context.Context, node string, order *tugv1.ExecOrder) (*pendingCommand, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	count := 0
	for _, other := range r.orders {
		if other.order.Project == order.Project {
			count++
		}
	}
	if count >= maxCommands {
		return nil, status.Errorf(codes.ResourceExhausted, "%s has %d commands under way, which is the limit; end some", order.Project, count)
	}
	if r.orders == nil {
		r.orders = map[string]*pendingCommand{}
	}
	order.Id = rand.Text()
	pending := &pendingCommand{node: node, order: order, answer: make(chan tugv1.AttachService_AttachServer, 1), done: ctx.Done()}
	r.orders[order.Id] = pending
	context.AfterFunc(ctx, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.orders, order.Id)
	})
	return pending, nil
}

// claim returns an order once, and only to the node that it was given to.
func (r *commandRelay) claim(id, node string) *pendingCommand {
	r.mu.Lock()
	defer r.mu.Unlock()
	pending := r.orders[id]
	if pending == nil || pending.node != node || pending.answered {
		return nil
	}
	pending.answered = true
	return pending
}

// withOneOffs returns a node's plan as if it also had the project's one-off containers there.
func (r *commandRelay) withOneOffs(plan *tugv1.NodePlan, project, node string) *tugv1.NodePlan {
	r.mu.Lock()
	defer r.mu.Unlock()
	all := &tugv1.NodePlan{Preparation: plan.GetPreparation()}
	all.Containers = append(all.Containers, plan.GetContainers()...)
	for _, pending := range r.orders {
		if pending.node == node && pending.order.Project == project {
			all.Containers = append(all.Containers, pending.order.GetOneOff().GetContainers()...)
		}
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
	pending := s.commands.claim(first.Id, callerOf(stream.Context()).Name)
	if pending == nil {
		return status.Error(codes.NotFound, "no one is waiting for this command")
	}
	pending.answer <- stream
	// Even a stream that has broken may still hold output to pass on.
	<-pending.done
	return nil
}
