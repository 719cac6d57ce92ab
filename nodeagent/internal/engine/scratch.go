package engine

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"
	"google.golang.org/protobuf/proto"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

// Scratch is a one-off container that runs a service on spare copies of its data.
type Scratch struct {
	// Main is its main process. It must be closed.
	Main *Process
	// Grace is the time that its service has to stop.
	Grace time.Duration

	containers *Containers
}

// StartScratch makes a scratch container, and starts it. The caller must call Remove, which kills it, even after an
// error. If there is a program, that runs in place of the entrypoint, and gets the service's command as its arguments.
//
// A writable bind mount of a folder stands for a volume, so Docker fills it from the image if it is empty, unless the
// mount forbids that. A named volume that the node lacks is not made: an empty one stands in for it, as for a
// folder of live sockets.
func (oo *OneOffs) StartScratch(ctx context.Context, project string, r Recipe, program []string) (*Scratch, error) {
	// A call that was cancelled could take effect after the removal.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), callTimeout)
	defer cancel()
	d := oo.conn.daemon.Load()
	r.Plan = proto.CloneOf(r.Plan)
	spec := r.Plan.GetSpec()
	if program != nil {
		if spec.GetCommand() == nil && spec.GetEntrypoint() == nil {
			spec.Command = &tugv1.Arguments{Values: r.Image.command}
		}
		spec.Entrypoint, spec.Healthcheck = &tugv1.Arguments{Values: program}, &tugv1.Healthcheck{Test: []string{"NONE"}}
	}
	volumes, empty, err := d.takeScratchVolumes(ctx, spec)
	if err != nil {
		return nil, err
	}
	request, err := d.request(r, oo.node.labels("", nil))
	if err != nil {
		return nil, err
	}
	request.Labels[labelOneOff], request.Labels[labelScratch] = project, "true"
	_, grace := stopOf(request.Config)
	request.StopTimeout = new(0)
	request.Tty, request.OpenStdin, request.AttachStdin, request.StdinOnce = false, true, true, true
	request.HostConfig.Mounts = append(request.HostConfig.Mounts, volumes...)
	request.HostConfig.RestartPolicy = container.RestartPolicy{Name: container.RestartPolicyDisabled}
	request.HostConfig.LogConfig = container.LogConfig{Type: "none"}

	name, platform := OneOff{project, model.KeyOf(r.Plan.GetKey())}.name(), parsePlatform(spec.GetPlatform())
	created, err := d.client.ContainerCreate(ctx, request.Config, request.HostConfig, request.NetworkingConfig, platform, name)
	if err != nil {
		return nil, explain(err)
	}
	if err := d.openScratchVolumes(ctx, created.ID, r, empty); err != nil {
		return nil, err
	}
	stream, err := d.client.ContainerAttach(ctx, created.ID, container.AttachOptions{
		Stream: true, Stdin: true, Stdout: true, Stderr: true, DetachKeys: detachKeys,
	})
	if err != nil {
		return nil, explain(err)
	}
	if err := d.client.ContainerStart(ctx, created.ID, container.StartOptions{}); err != nil {
		stream.Close()
		return nil, explain(err)
	}
	return &Scratch{Main: d.mainProcess(created.ID, stream, false), Grace: grace, containers: oo.containers}, nil
}

// emptyVolumes are those of a scratch container that start with no data.
type emptyVolumes struct {
	// folders are on the node, and outlast the container.
	folders []string
	// standIns are the targets of the volumes that go with it.
	standIns []string
}

// takeScratchVolumes takes the mounts out of a spec that become unnamed volumes.
func (d *Daemon) takeScratchVolumes(
	ctx context.Context, spec *tugv1.ContainerSpec,
) (volumes []mount.Mount, empty emptyVolumes, err error) {
	var others []*tugv1.Mount
	for _, m := range spec.GetMounts() {
		standIn := m.GetType() == tugv1.MountType_MOUNT_TYPE_ANONYMOUS ||
			m.GetType() == tugv1.MountType_MOUNT_TYPE_BIND && m.GetReadOnly() && holdsSocket(m.GetSource())
		if m.GetType() == tugv1.MountType_MOUNT_TYPE_VOLUME {
			found, err := d.client.VolumeInspect(ctx, m.GetSource())
			if standIn = errdefs.IsNotFound(err); err != nil && !standIn {
				return nil, empty, explain(err)
			}
			standIn = standIn || holdsSocket(filepath.Join(found.Mountpoint, m.GetSubpath()))
		}
		options := &mount.VolumeOptions{NoCopy: m.GetNoCopy()}
		switch {
		case standIn:
			empty.standIns = append(empty.standIns, m.GetTarget())
		case m.GetType() == tugv1.MountType_MOUNT_TYPE_BIND && !m.GetReadOnly() && isFolder(m.GetSource()):
			options.DriverConfig = &mount.Driver{
				Name: "local", Options: map[string]string{"type": "none", "o": "bind", "device": m.GetSource()},
			}
			if entries, err := os.ReadDir(m.GetSource()); err == nil && len(entries) == 0 {
				empty.folders = append(empty.folders, m.GetSource())
			}
		default:
			if m.GetType() == tugv1.MountType_MOUNT_TYPE_BIND && !m.GetReadOnly() {
				d.security.label(m)
			}
			others = append(others, m)
			continue
		}
		volumes = append(volumes, mount.Mount{Type: mount.TypeVolume, Target: m.GetTarget(), VolumeOptions: options})
	}
	spec.Mounts = others
	return volumes, empty, nil
}

// holdsSocket reports whether a folder has a socket at its top, which leads to a live server even if it is read-only.
func holdsSocket(folder string) bool {
	entries, _ := os.ReadDir(folder)
	return slices.ContainsFunc(entries, func(e os.DirEntry) bool { return e.Type() == os.ModeSocket })
}

func isFolder(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

// openScratchVolumes lets a container write to its empty volumes, as someone must have done for the service's own.
func (d *Daemon) openScratchVolumes(ctx context.Context, id string, r Recipe, empty emptyVolumes) (err error) {
	root := d.security.root
	if container.UsernsMode(r.Plan.GetSpec().GetUsernsMode()).IsHost() {
		root = User{}
	}
	for _, folder := range empty.folders {
		if r.User != (User{}) {
			err = errors.Join(err, os.Chown(folder, root.UID+r.User.UID, root.GID+r.User.GID))
		}
	}
	found, inspectErr := d.client.ContainerInspect(ctx, id)
	for _, m := range found.Mounts {
		if slices.Contains(empty.standIns, m.Destination) {
			// Docker's own folders may be out of the agent's reach, and most services do not need this.
			_ = os.Chmod(m.Source, 0o777)
		}
	}
	return errors.Join(err, explain(inspectErr))
}

// Exec starts a command in the container.
func (s *Scratch) Exec(ctx context.Context, command *tugv1.Command) (*Process, error) {
	return s.containers.exec(ctx, s.Main.Container, command)
}

// Inspect returns the container, or nil if it is gone.
func (s *Scratch) Inspect(ctx context.Context) (*Container, error) {
	return s.containers.Inspect(ctx, s.Main.Container, time.Now())
}

// Stop sends the container its stop signal, and kills it after the grace period.
func (s *Scratch) Stop(ctx context.Context, grace time.Duration) error {
	options := container.StopOptions{Timeout: new(int(grace.Seconds()))}
	return explain(s.containers.conn.client().ContainerStop(ctx, s.Main.Container, options))
}
