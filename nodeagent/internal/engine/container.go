package engine

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/nodeagent/internal/logstore"
)

// Containers are the containers of the node's projects.
type Containers struct {
	// Kept, unless nil, gets the log of each container that is removed.
	Kept *logstore.Store

	conn     *connection
	node     Node
	log      *slog.Logger
	journal  *journal
	networks *Networks
	volumes  *Volumes
	pauses   *Pauses
}

// Create makes one of a project's containers, and the volumes that it is first
// to mount, and returns its ID. One with a container_name gets it from Start,
// since the container that it replaces has that name until then.
func (cs *Containers) Create(ctx context.Context, project *tugv1.NodePlan, r Recipe) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	d, plan, name := cs.conn.daemon.Load(), r.Plan, r.Plan.GetName()
	request, err := d.request(r, cs.node.labels(project.GetProject(), plan.GetSpec().GetLabels()))
	if err != nil {
		return "", err
	}
	labelForCompose(request.Labels, project, plan)
	labelForLogs(request.Labels, project, plan)
	if err := d.useResolver(ctx, request, project, r); err != nil {
		return "", err
	}
	if err := cs.bindLocally(ctx, request.HostConfig, project, plan); err != nil {
		return "", err
	}
	if plan.GetSpec().GetContainerName() != "" {
		if err := cs.CheckName(ctx, project, name); err != nil {
			return "", err
		}
		name = generatedName(project.GetProject(), plan.GetKey())
	}
	if err := cs.provide(ctx, project, plan); err != nil {
		return "", err
	}
	platform := parsePlatform(plan.GetSpec().GetPlatform())
	created, err := d.client.ContainerCreate(ctx, request.Config, request.HostConfig, request.NetworkingConfig, platform, name)
	if errdefs.IsConflict(err) {
		return cs.claimName(ctx, project.GetProject(), name, model.KeyOf(plan.GetKey()), err)
	}
	return created.ID, explain(err)
}

func generatedName(project string, key *tugv1.ContainerKey) string {
	replica := &tugv1.Replica{Service: key.GetService(), Slot: key.GetSlot(), ConfigHash: key.GetConfigHash()}
	return model.ContainerName(project, nil, replica)
}

// provide makes sure of a container's volumes, host folders and external networks,
// so that the lack of one shows before the container that it replaces has stopped.
func (cs *Containers) provide(ctx context.Context, project *tugv1.NodePlan, plan *tugv1.ContainerPlan) error {
	for _, n := range project.GetNetworks() {
		joins := func(e *tugv1.Endpoint) bool { return e.GetNetwork() == n.GetNetwork().GetName() }
		if n.GetNetwork().GetExternal() && slices.ContainsFunc(plan.GetEndpoints(), joins) {
			// By now it must exist, even if another project brings it.
			if err := cs.networks.Check(ctx, project.GetProject(), false, &tugv1.NetworkPlan{Network: n.GetNetwork()}); err != nil {
				return err
			}
		}
	}
	mounts := slices.Concat(plan.GetSpec().GetMounts(), plan.GetAnonymous())
	for _, v := range project.GetVolumes() {
		if slices.ContainsFunc(mounts, func(m *tugv1.Mount) bool { return isVolume(m) && m.GetSource() == v.GetVolume().GetName() }) {
			if err := cs.volumes.ensure(ctx, project, v); err != nil {
				return err
			}
		}
	}
	return cs.conn.daemon.Load().createHostPaths(mounts)
}

// CheckName refuses a name whose holder will not make way.
func (cs *Containers) CheckName(ctx context.Context, project *tugv1.NodePlan, name string) error {
	holder, err := cs.conn.client().ContainerInspect(ctx, name)
	// Docker also finds a container by the start of its ID.
	if err != nil || holder.Name != "/"+name {
		return explain(unlessGone(err))
	}
	labels := holder.Config.Labels
	if cs.node.projectOf(labels) == project.GetProject() || project.GetStopCompose() && composeContainerOf(labels) == project.GetProject() {
		return nil
	}
	return cs.node.nameTaken(name, labels)
}

// claimName accepts the container that holds a name if it is the result of an
// earlier call whose answer was lost.
func (cs *Containers) claimName(ctx context.Context, project, name string, key model.Key, conflict error) (string, error) {
	holder, err := cs.conn.client().ContainerInspect(ctx, name)
	switch {
	case errdefs.IsNotFound(err):
		// Docker holds a name while it is still making or removing the container.
		return "", fmt.Errorf("%w yet: %w", ErrUnavailable, explain(conflict))
	case err != nil:
		return "", explain(err)
	case cs.node.projectOf(holder.Config.Labels) != project || keyOf(holder.Config.Labels) != key:
		return "", cs.node.nameTaken(name, holder.Config.Labels)
	}
	return holder.ID, nil
}

func (node Node) nameTaken(name string, holder map[string]string) error {
	return fmt.Errorf("the name %s is taken by a container of %s; remove or rename that one", name, node.owner(holder))
}

// Start starts a container, having given it its planned name and networks.
// One that cannot get back its planned MAC address, or an extra bind, is removed instead, for the caller to create again.
func (cs *Containers) Start(
	ctx context.Context, c *Container, project *tugv1.NodePlan, plan *tugv1.ContainerPlan, networks map[string]Network,
) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	d := cs.conn.daemon.Load()
	if name := plan.GetName(); plan.GetSpec().GetContainerName() != "" && c.Name != name {
		if err := d.client.ContainerRename(ctx, c.ID, name); err != nil {
			if holder, _ := d.client.ContainerInspect(ctx, name); holder.Config != nil && holder.Name == "/"+name && holder.ID != c.ID {
				return cs.node.nameTaken(name, holder.Config.Labels)
			}
			return explain(err)
		}
	}
	if err := d.connect(ctx, c, project, plan, networks); errors.Is(err, errNeedsRecreating) {
		cs.log.Info("replacing a container that has lost a network, to keep its MAC address", "container", c.Name)
		return cs.Remove(ctx, c)
	} else if err != nil {
		return err
	}
	err := explain(d.client.ContainerStart(ctx, c.ID, container.StartOptions{}))
	if err != nil && !errors.Is(err, ErrUnavailable) && cs.lostExtraBind(ctx, c, project, plan) {
		cs.log.Info("replacing a container that cannot start with one of its extra binds", "container", c.Name, "error", err)
		return cs.Remove(ctx, c)
	}
	return err
}

// Stop runs a container's pre_stop hooks, signals it, and kills it after its
// grace period. A hook's failure keeps nothing running.
func (cs *Containers) Stop(ctx context.Context, c *Container) error {
	cs.pauses.Await(ctx, c.ID)
	if err := cs.preStop(ctx, c); err != nil {
		cs.log.Warn("pre_stop failed; stopping the container all the same", "container", c.Name, "error", err)
	}
	return explain(unlessGone(cs.conn.client().ContainerStop(ctx, c.ID, container.StopOptions{})))
}

// Remove removes a container, with the volumes that Docker made for it alone.
// A volume that was mounted by name always stays, and so does the end of its log.
func (cs *Containers) Remove(ctx context.Context, c *Container) error {
	return cs.remove(ctx, c, keepTime)
}

// RemoveInHaste is Remove for a container whose successor cannot start until it is gone. It keeps less of a long log.
func (cs *Containers) RemoveInHaste(ctx context.Context, c *Container) error {
	return cs.remove(ctx, c, hastyKeepTime)
}

func (cs *Containers) remove(ctx context.Context, c *Container, logBudget time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if err := cs.keepLog(ctx, c.ID, logBudget); err != nil {
		return err
	}
	return explain(unlessGone(cs.conn.client().ContainerRemove(ctx, c.ID, container.RemoveOptions{Force: true, RemoveVolumes: c.scratch})))
}

func unlessGone(err error) error {
	if errdefs.IsNotFound(err) {
		return nil
	}
	return err
}
