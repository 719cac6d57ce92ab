package engine

import (
	"context"
	"fmt"
	"slices"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

// HostsPath is where a container finds its hosts file.
const HostsPath = "/etc/hosts"

// Create makes one of a project's containers, and the volumes that it is first
// to mount, and returns its ID. hostsFile, unless empty, is mounted on HostsPath.
func (e *Engine) Create(ctx context.Context, project *tugv1.NodePlan, plan *tugv1.ContainerPlan, image Image, hostsFile string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	d := e.daemon.Load()
	request, err := d.request(plan, image, e.labels(project.GetProject(), plan.GetSpec().GetLabels()))
	if err != nil {
		return "", err
	}
	if hostsFile != "" {
		// Docker's own is writable too, and some entrypoints add to it.
		hosts := mount.Mount{Type: mount.TypeBind, Source: hostsFile, Target: HostsPath, ReadOnly: plan.GetSpec().GetReadOnly()}
		request.HostConfig.Mounts = append(request.HostConfig.Mounts, hosts)
	}
	for _, v := range project.GetVolumes() {
		mounted := slices.ContainsFunc(plan.GetSpec().GetMounts(), func(m *tugv1.Mount) bool {
			return m.GetType() == tugv1.MountType_MOUNT_TYPE_VOLUME && m.GetSource() == v.GetVolume().GetName()
		})
		if mounted {
			if err := e.ensureVolume(ctx, project.GetProject(), v); err != nil {
				return "", err
			}
		}
	}
	created, err := d.client.ContainerCreate(ctx, request.Config, request.HostConfig, request.NetworkingConfig, nil, plan.GetName())
	if errdefs.IsConflict(err) {
		return e.claimName(ctx, project.GetProject(), plan, err)
	}
	return created.ID, explain(err)
}

// claimName accepts the container that holds a plan's name if it is the result
// of an earlier call whose answer was lost.
func (e *Engine) claimName(ctx context.Context, project string, plan *tugv1.ContainerPlan, conflict error) (string, error) {
	holder, err := e.docker().ContainerInspect(ctx, plan.GetName())
	switch {
	case errdefs.IsNotFound(err):
		// Docker holds a name while it is still making or removing the container.
		return "", fmt.Errorf("%w yet: %w", ErrUnavailable, explain(conflict))
	case err != nil:
		return "", explain(err)
	case e.projectOf(holder.Config.Labels) != project || keyOf(holder.Config.Labels) != model.KeyOf(plan.GetKey()):
		return "", fmt.Errorf("the name %s is taken by a container of %s; remove or rename that one", plan.GetName(), e.owner(holder.Config.Labels))
	}
	return holder.ID, nil
}

// Start starts a container, having put it on each planned network that it is
// not on: an older daemon takes only one at creation, a newer one drops a network
// after a failed start, and one that was made anew has another ID.
func (e *Engine) Start(ctx context.Context, c *Container, plan *tugv1.ContainerPlan, networks map[string]Network) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	d := e.daemon.Load()
	for _, want := range plan.GetEndpoints() {
		name := want.GetNetwork()
		have, attached := c.Endpoints[name]
		if attached && have.Address == want.GetAddress() && (have.NetworkID == "" || have.NetworkID == networks[name].ID) {
			continue
		}
		if attached {
			if err := d.client.NetworkDisconnect(ctx, name, c.ID, true); err != nil {
				return explain(err)
			}
		}
		if err := d.client.NetworkConnect(ctx, name, c.ID, d.endpointSettings(want)); err != nil {
			return explain(err)
		}
	}
	return explain(d.client.ContainerStart(ctx, c.ID, container.StartOptions{}))
}

// Stop signals a container, and kills it after its grace period.
func (e *Engine) Stop(ctx context.Context, id string) error {
	return explain(unlessGone(e.docker().ContainerStop(ctx, id, container.StopOptions{})))
}

// Remove removes a container, and none of its volumes.
func (e *Engine) Remove(ctx context.Context, id string) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return explain(unlessGone(e.docker().ContainerRemove(ctx, id, container.RemoveOptions{Force: true})))
}

func unlessGone(err error) error {
	if errdefs.IsNotFound(err) {
		return nil
	}
	return err
}
