package engine

import (
	"context"
	"slices"

	"github.com/docker/docker/api/types/container"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// Fill gives those of a plan's volumes that are empty the files and the owner that an image has at their targets.
// Docker does that as it creates a container, so Fill makes one that never starts.
func (cs *Containers) Fill(ctx context.Context, project *tugv1.NodePlan, plan *tugv1.ContainerPlan, image Image) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if err := cs.provide(ctx, project, plan); err != nil {
		return err
	}
	var binds []string
	for _, m := range slices.Concat(plan.GetSpec().GetMounts(), plan.GetAnonymous()) {
		if !m.GetNoCopy() && m.GetSubpath() == "" {
			binds = append(binds, m.GetSource()+":"+m.GetTarget())
		}
	}
	name := generatedName(project.GetProject(), plan.GetKey()) + "fill"
	remove := func() error {
		return explain(unlessGone(cs.conn.client().ContainerRemove(ctx, name, container.RemoveOptions{RemoveVolumes: true})))
	}
	// One that a crash has left may be of another image.
	if err := remove(); err != nil {
		return err
	}
	if err := cs.createSample(ctx, name, image, plan.GetSpec().GetPlatform(), binds); err != nil {
		return err
	}
	return remove()
}
