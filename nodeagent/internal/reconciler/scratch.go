package reconciler

import (
	"context"
	"crypto/rand"
	"os"
	"strings"
	"sync"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/nodeagent/internal/engine"
	"github.com/tugctl/tug/nodeagent/internal/images"
)

// RunScratch starts a plan's only container as engine.OneOffs.StartScratch does, and removes it when attend returns.
// It may change the plan. Persistent directories are mounted read-only, and are never made or synced. The error says
// why the container could not start, and may have secrets in it.
func (o *OneOffs) RunScratch(ctx context.Context, plan *tugv1.NodePlan, program []string, attend func(*engine.Scratch)) error {
	// One that a dead agent has left may still be writing to the same copies.
	if err := o.awaitSweep(ctx); err != nil {
		return err
	}
	c := plan.GetContainers()[0]
	c.Key.ConfigHash = strings.ToLower(rand.Text()[:12])
	id := engine.OneOff{Project: plan.GetProject(), Key: model.KeyOf(c.GetKey())}
	for _, m := range c.GetSpec().GetMounts() {
		if model.InPersistentDir(m) {
			source := o.node.Files.Source(id.Project, fileName(id.Key), m)
			m.Type, m.Source, m.Lasting, m.ReadOnly = tugv1.MountType_MOUNT_TYPE_BIND, source, false, true
			if _, err := os.Stat(source); err != nil {
				m.Type = tugv1.MountType_MOUNT_TYPE_ANONYMOUS
			}
		}
	}
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	defer o.registry.add(id, &oneOff{plan: plan, end: end, gone: make(chan struct{})})()
	defer o.remove(context.WithoutCancel(ctx), id)

	recipe, err := o.scratchRecipe(ctx, plan)
	if err != nil {
		return err
	}
	scratch, err := o.node.Engine.OneOffs.StartScratch(ctx, id.Project, recipe, program)
	if err != nil {
		return err
	}
	defer scratch.Main.Close()
	attend(scratch)
	return nil
}

func (o *OneOffs) scratchRecipe(ctx context.Context, project *tugv1.NodePlan) (recipe engine.Recipe, err error) {
	plan := project.GetContainers()[0]
	if recipe.Plan, err = withSecrets(project, plan); err != nil {
		return recipe, err
	}
	image, err := o.node.Images.Fetch(ctx, images.ForContainer(project, plan))
	if err != nil {
		return recipe, err
	}
	recipe.Image = image.Image
	if recipe.User, err = o.node.Engine.Containers.UserOf(ctx, project.GetProject(), recipe.Plan, recipe.Image); err != nil {
		return recipe, err
	}
	err = newContainerFiles(o.node, project.GetProject()).place(ctx, project, &recipe)
	return recipe, err
}

// awaitSweep returns once the one-off containers that were left behind have been removed.
func (o *OneOffs) awaitSweep(ctx context.Context) error {
	var removals sync.WaitGroup
	o.sweep(ctx, &removals)
	removals.Wait()
	for _, run := range o.registry.all() {
		if run.plan == nil {
			select {
			case <-run.gone:
			case <-ctx.Done():
			}
		}
	}
	return ctx.Err()
}
