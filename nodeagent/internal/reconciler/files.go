package reconciler

import (
	"context"
	"fmt"
	"os"
	"slices"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/nodeagent/internal/container"
	"github.com/tugctl/tug/nodeagent/internal/engine"
	"github.com/tugctl/tug/nodeagent/internal/files"
)

// fileName is what a container's hosts file and its copies of shipped files go by.
func fileName(key model.Key) string { return fmt.Sprintf("%s-%d-%s", key.Service, key.Slot, key.Hash) }

func inStore(m *tugv1.Mount) bool {
	switch m.GetType() {
	case tugv1.MountType_MOUNT_TYPE_SHIPPED, tugv1.MountType_MOUNT_TYPE_DATA, tugv1.MountType_MOUNT_TYPE_SECRET:
		return true
	default:
		return false
	}
}

// containerFiles puts the shipped files, data directories and secrets of a project's containers on the node.
// It is safe for concurrent use.
type containerFiles struct {
	project string
	store   *files.Store
	engine  *engine.Engine
}

func newContainerFiles(node Node, project string) containerFiles {
	return containerFiles{project: project, store: node.Files, engine: node.Engine}
}

func (f containerFiles) owner(plan *tugv1.ContainerPlan, user engine.User) files.User {
	return files.User{Owner: files.Owner(user), Root: files.Owner(f.engine.RootOf(plan.GetSpec()))}
}

// place completes a recipe with its shipped, data and secret mounts, whose sources
// Docker wants to exist at creation. A persistent directory that does exist is left
// as it is until apply, since the old container is still using it.
func (f containerFiles) place(ctx context.Context, project *tugv1.NodePlan, r *engine.Recipe) (err error) {
	mounts, name := slices.Clone(r.Plan.GetSpec().GetMounts()), fileName(model.KeyOf(r.Plan.GetKey()))
	if !slices.ContainsFunc(mounts, inStore) {
		return f.engine.Containers.CheckUser(ctx, f.project, r.Plan, r.Image)
	}
	if r.User, err = f.engine.Containers.UserOf(ctx, f.project, r.Plan, r.Image); err != nil {
		return err
	}
	if err := f.store.Claim(f.project, project.GetPreviewId(), mounts); err != nil {
		return err
	}
	r.Paths = map[string]string{}
	for i, m := range mounts {
		if !inStore(m) {
			continue
		}
		source := f.store.Source(f.project, name, m)
		r.Paths[m.GetTarget()] = source
		if _, err := os.Lstat(source); err == nil && model.InPersistentDir(m) {
			mounts[i] = &tugv1.Mount{Type: tugv1.MountType_MOUNT_TYPE_BIND, Source: source, Target: m.GetTarget()}
		}
	}
	if err := f.placeSecrets(project, r.Plan, r.User); err != nil {
		return err
	}
	return f.store.Apply(ctx, f.project, name, mounts, project.GetPaths(), f.owner(r.Plan, r.User))
}

// apply precedes each start.
func (f containerFiles) apply(
	ctx context.Context, project *tugv1.NodePlan, plan *tugv1.ContainerPlan, user engine.User,
) error {
	mounts := plan.GetSpec().GetMounts()
	if !slices.ContainsFunc(mounts, inStore) {
		return nil
	}
	if err := f.placeSecrets(project, plan, user); err != nil {
		return err
	}
	return f.store.Apply(ctx, f.project, fileName(model.KeyOf(plan.GetKey())), mounts, project.GetPaths(), f.owner(plan, user))
}

// placeSecrets writes those of a container's secret files that are not there.
func (f containerFiles) placeSecrets(project *tugv1.NodePlan, plan *tugv1.ContainerPlan, user engine.User) error {
	for _, m := range plan.GetSpec().GetMounts() {
		if m.GetType() != tugv1.MountType_MOUNT_TYPE_SECRET {
			continue
		}
		value, err := secretValue(project, plan, m.GetSource())
		if err != nil {
			return err
		}
		if err := f.store.PlaceSecret(f.project, fileName(model.KeyOf(plan.GetKey())), m, value, f.owner(plan, user)); err != nil {
			return fmt.Errorf("cannot write the secret %s: %w", m.GetSource(), err)
		}
	}
	return nil
}

// pathsInUse assumes the worst of an unwanted container, whose mounts are no longer known.
func pathsInUse(s *state) bool {
	return len(s.plan.GetPaths()) > 0 || s.containers.has(func(c *container.Container) bool {
		return c.Plan == nil || slices.ContainsFunc(c.Plan.GetSpec().GetMounts(), model.InPersistentDir)
	})
}
