package engine

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/docker/docker/api/types"
	"github.com/docker/docker/api/types/container"
	"google.golang.org/protobuf/proto"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

// labelOneOff names a one-off container's project. Its labelProject is empty, so nothing takes it for a replica.
const labelOneOff = "tug.one-off"

// OneOff is a container that was made for one command.
type OneOff struct {
	Project string
	Key     model.Key
}

func (o OneOff) name() string { return o.Project + "-" + o.Key.Service + "-run-" + o.Key.Hash }

// OneOffs are the node's one-off containers.
type OneOffs struct {
	conn       *connection
	node       Node
	containers *Containers
}

// Start makes a container for a command, and starts it. The caller must call Remove, even after an error.
func (oo *OneOffs) Start(ctx context.Context, project *tugv1.NodePlan, r Recipe, command *tugv1.Command) (*Process, error) {
	// A call that was cancelled could take effect after the removal.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), callTimeout)
	defer cancel()
	d := oo.conn.daemon.Load()
	request, err := d.oneOffRequest(r, oo.node.labels("", r.Plan.GetSpec().GetLabels()), command)
	if err != nil {
		return nil, err
	}
	request.Labels[labelOneOff] = project.GetProject()
	if err := oo.containers.provide(ctx, project, r.Plan); err != nil {
		return nil, err
	}
	if err := d.useResolver(ctx, request, project, r); err != nil {
		return nil, err
	}
	name := OneOff{project.GetProject(), model.KeyOf(r.Plan.GetKey())}.name()
	platform := parsePlatform(r.Plan.GetSpec().GetPlatform())
	created, err := d.client.ContainerCreate(ctx, request.Config, request.HostConfig, request.NetworkingConfig, platform, name)
	if err != nil {
		return nil, explain(err)
	}
	c := &Container{ID: created.ID, Endpoints: map[string]Endpoint{}, Resolver: resolverOf(request.Labels, request.HostConfig)}
	for network := range request.NetworkingConfig.EndpointsConfig {
		c.Endpoints[network] = Endpoint{}
	}
	stream, err := d.client.ContainerAttach(ctx, c.ID, container.AttachOptions{
		Stream: true, Stdin: true, Stdout: true, Stderr: true, DetachKeys: detachKeys,
	})
	if err != nil {
		return nil, explain(err)
	}
	if err := oo.containers.Start(ctx, c, project, r.Plan, nil); err != nil {
		stream.Close()
		return nil, err
	}
	return d.mainProcess(c.ID, stream, request.Tty), nil
}

func (d *Daemon) mainProcess(id string, stream types.HijackedResponse, terminal bool) *Process {
	return &Process{
		Container: id, stream: stream, terminal: terminal,
		resize: func(ctx context.Context, size container.ResizeOptions) error {
			return d.client.ContainerResize(ctx, id, size)
		},
		state: func(ctx context.Context) (bool, int, error) {
			found, err := d.client.ContainerInspect(ctx, id)
			if err != nil {
				return false, 0, err
			}
			return found.State.Running, found.State.ExitCode, nil
		},
	}
}

func (d *Daemon) oneOffRequest(r Recipe, labels map[string]string, command *tugv1.Command) (container.CreateRequest, error) {
	r.Plan = proto.CloneOf(r.Plan)
	spec, fresh := r.Plan.GetSpec(), map[string]struct{}{}
	spec.Mounts = slices.DeleteFunc(spec.Mounts, func(m *tugv1.Mount) bool {
		planned := func(a *tugv1.Mount) bool { return a.GetTarget() == m.GetTarget() }
		if m.GetType() != tugv1.MountType_MOUNT_TYPE_ANONYMOUS || slices.ContainsFunc(r.Plan.GetAnonymous(), planned) {
			return false
		}
		fresh[m.GetTarget()] = struct{}{}
		return true
	})
	spec.User, spec.WorkingDir = cmp.Or(command.GetUser(), spec.GetUser()), cmp.Or(command.GetWorkingDir(), spec.GetWorkingDir())
	variables := map[string]string{}
	maps.Copy(variables, spec.GetEnvironment())
	maps.Copy(variables, command.GetEnvironment())
	spec.Environment = variables
	spec.UnsetEnvironment = slices.DeleteFunc(spec.UnsetEnvironment, func(name string) bool { _, set := variables[name]; return set })
	if command.Entrypoint != nil {
		// Docker takes a single empty word for none.
		spec.Entrypoint, spec.Command = &tugv1.Arguments{Values: []string{command.GetEntrypoint()}}, nil
	}
	if len(command.GetArguments()) > 0 {
		spec.Command = &tugv1.Arguments{Values: command.GetArguments()}
	}

	request, err := d.request(r, labels)
	if err != nil {
		return request, err
	}
	if len(spec.GetVolumesFrom()) == 0 {
		labels[labelScratch] = "true"
	}
	request.Volumes, request.Healthcheck = fresh, &container.HealthConfig{Test: []string{"NONE"}}
	request.Tty, request.OpenStdin, request.AttachStdin, request.StdinOnce = command.GetTerminal() != nil, true, true, true
	request.HostConfig.RestartPolicy = container.RestartPolicy{Name: container.RestartPolicyDisabled}
	// What passes through may be a whole database.
	request.HostConfig.LogConfig = container.LogConfig{Type: "none"}
	if size := consoleSize(command); size != nil {
		request.HostConfig.ConsoleSize = *size
	}
	return request, nil
}

// List lists the node's one-off containers.
func (oo *OneOffs) List(ctx context.Context) (all []OneOff, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	found, err := oo.conn.client().ContainerList(ctx, container.ListOptions{All: true, Filters: oo.node.filter(labelOneOff)})
	for _, c := range found {
		if c.Labels[labelProject] == "" {
			all = append(all, OneOff{c.Labels[labelOneOff], keyOf(c.Labels)})
		}
	}
	return all, explain(err)
}

// Remove stops a one-off container, with its service's signal and grace period, and removes it.
func (oo *OneOffs) Remove(ctx context.Context, o OneOff) error {
	soon, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	found, err := oo.conn.client().ContainerInspect(soon, o.name())
	if err != nil || found.Config.Labels[labelOneOff] != o.Project {
		return explain(unlessGone(err))
	}
	c := &Container{ID: found.ID, scratch: found.Config.Labels[labelScratch] != ""}
	_, grace := stopOf(found.Config)
	ctx, cancel = context.WithTimeout(ctx, grace+2*callTimeout)
	defer cancel()
	_ = oo.containers.Stop(ctx, c) // The removal kills it anyway.
	return oo.containers.Remove(ctx, c)
}
