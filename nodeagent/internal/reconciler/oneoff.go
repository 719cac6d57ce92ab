package reconciler

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"

	docker "github.com/docker/docker/api/types/container"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/nodeagent/internal/engine"
	"github.com/tugctl/tug/nodeagent/internal/images"
	"github.com/tugctl/tug/nodeagent/internal/resolver"
)

// OneOffs runs containers that are made for one command. No plan lists them, and no worker sees them.
type OneOffs struct {
	node     Node
	registry *oneOffRegistry
}

// oneOffRegistry has the one-off containers that are in use or being removed.
type oneOffRegistry struct {
	mu   sync.Mutex
	runs map[engine.OneOff]*oneOff
	// forgetting is held while old files are removed, so that a newcomer's are not among them.
	forgetting sync.RWMutex
}

type oneOff struct {
	// plan and end are nil for one that was left behind.
	plan *tugv1.NodePlan
	end  context.CancelCauseFunc
	// gone is closed after its removal.
	gone chan struct{}
}

func (o *oneOffRegistry) add(id engine.OneOff, run *oneOff) (remove func()) {
	o.forgetting.Lock()
	defer o.forgetting.Unlock()
	o.mu.Lock()
	defer o.mu.Unlock()
	o.runs[id] = run
	return func() {
		o.mu.Lock()
		defer o.mu.Unlock()
		delete(o.runs, id)
		close(run.gone)
	}
}

func (o *oneOffRegistry) all() map[engine.OneOff]*oneOff {
	o.mu.Lock()
	defer o.mu.Unlock()
	return maps.Clone(o.runs)
}

// Run starts a plan's only container for a command, and removes it when attend returns. The context that
// attend gets also ends when the container is in a plan's way. tell gets attend's result or why the container
// could not start, with no secret in it, before the removal.
func (o *OneOffs) Run(ctx context.Context, plan *tugv1.NodePlan, command *tugv1.Command,
	attend func(context.Context, *engine.Process) error, tell func(error),
) {
	if len(plan.GetContainers()) != 1 || plan.GetContainers()[0].GetKey() == nil {
		tell(errors.New("the order has no container"))
		return
	}
	var hidden secrets
	key := plan.GetContainers()[0].GetKey()
	hidden.learn(plan)
	key.ConfigHash = strings.ToLower(rand.Text()[:12])
	id := engine.OneOff{Project: plan.GetProject(), Key: model.KeyOf(key)}
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	defer o.registry.add(id, &oneOff{plan: plan, end: end, gone: make(chan struct{})})()
	defer o.remove(context.WithoutCancel(ctx), id)

	visitor := o.node.Resolver.NewVisitor(id.Project)
	defer visitor.Leave()
	process, err := o.start(ctx, plan, command, visitor)
	if err == nil {
		o.introduce(ctx, visitor, plan, process.Container)
		err = attend(ctx, process)
		process.Close()
	}
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	if err != nil {
		err = errors.New(hidden.Hide(err.Error()))
	}
	tell(err)
}

func (o *OneOffs) start(
	ctx context.Context, project *tugv1.NodePlan, command *tugv1.Command, visitor *resolver.Visitor,
) (process *engine.Process, err error) {
	plan := project.GetContainers()[0]
	recipe := engine.Recipe{Shares: map[string]string{}}
	for _, service := range model.SharesWith(plan.GetSpec()) {
		containers, err := o.node.Engine.Containers.List(ctx, project.GetProject())
		if err != nil {
			return nil, err
		}
		needsRunning := slices.Contains(namespaceTargets(plan.GetSpec()), service)
		i := slices.IndexFunc(containers, func(c engine.Listed) bool {
			return c.Key.Service == service && (c.State == docker.StateRunning || !needsRunning)
		})
		if i < 0 {
			return nil, fmt.Errorf("it needs a container of %s, and the node runs none; see `tugctl status`", service)
		}
		recipe.Shares[service] = containers[i].ID
		hosts := newHostsFiles(o.node, project.GetProject()).path(containers[i].Key)
		sharesNetwork := plan.GetSpec().GetNetworkMode() == "service:"+service
		if _, err := os.Stat(hosts); err == nil && sharesNetwork && !mountsHosts(plan.GetSpec()) {
			recipe.HostsFile = hosts
		}
	}
	if recipe.Plan, err = withSecrets(project, plan); err != nil {
		return nil, err
	}
	if user := command.GetUser(); user != "" && !slices.ContainsFunc(plan.GetSpec().GetMounts(), model.InPersistentDir) {
		// Its copies of files are then that user's. A persistent directory stays the service's.
		recipe.Plan.Spec.User = user
	}
	image, err := o.node.Images.Fetch(ctx, images.ForContainer(project, plan))
	if err != nil {
		return nil, err
	}
	pass, err := o.node.Copies.Admit(ctx, project, plan)
	if err != nil {
		return nil, err
	}
	defer pass.End()
	recipe.Plan, recipe.Image = keepingVolumes(recipe.Plan, pass.NewVolumes()), image.Image
	if err := newContainerFiles(o.node, project.GetProject()).place(ctx, project, &recipe); err != nil {
		return nil, err
	}
	visitor.Expect()
	recipe.Resolvers = o.node.Resolver.Await(ctx)
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	err = pass.Start(func() (err error) {
		process, err = o.node.Engine.OneOffs.Start(ctx, project, recipe, command)
		return err
	})
	return process, err
}

// remove leaves what it cannot remove to the next sweep.
func (o *OneOffs) remove(ctx context.Context, id engine.OneOff) {
	err := o.node.Engine.OneOffs.Remove(ctx, id)
	if err == nil {
		err = o.node.Files.Discard(id.Project, fileName(id.Key))
	}
	if err != nil && ctx.Err() == nil {
		o.node.Log.Warn("cannot remove a one-off container yet", "project", id.Project, "service", id.Key.Service, "error", err)
	}
}

// sweep removes the one-off containers that a dead agent, or an absent Docker, has left.
func (o *OneOffs) sweep(ctx context.Context, removals *sync.WaitGroup) {
	found, _ := o.node.Engine.OneOffs.List(ctx) // Docker's return brings another sweep.
	registered := o.registry.all()
	for _, id := range found {
		if registered[id] == nil {
			// It is registered meanwhile, so that the next sweep leaves it alone.
			done := o.registry.add(id, &oneOff{gone: make(chan struct{})})
			removals.Go(func() {
				defer done()
				o.remove(ctx, id)
			})
		}
	}
}

// evict ends a project's one-off containers on a network, which Docker would not remove under them, and waits for that.
func (o *oneOffRegistry) evict(ctx context.Context, project, network string) {
	var evicted []*oneOff
	for id, run := range o.all() {
		on := func(e *tugv1.Endpoint) bool { return e.GetNetwork() == network }
		if id.Project == project && run.plan != nil && slices.ContainsFunc(run.plan.GetContainers()[0].GetEndpoints(), on) {
			run.end(fmt.Errorf("it was stopped, because the network %s is being removed from its node", network))
			evicted = append(evicted, run)
		}
	}
	for _, run := range evicted {
		select {
		case <-run.gone:
		case <-ctx.Done():
		}
	}
}

// forgetFiles removes the files of all a project's containers but these and the one-off containers.
func (o *oneOffRegistry) forgetFiles(of containerFiles, keep []string) error {
	o.forgetting.RLock()
	defer o.forgetting.RUnlock()
	for id := range o.all() {
		keep = append(keep, fileName(id.Key))
	}
	return of.store.Forget(of.project, keep)
}
