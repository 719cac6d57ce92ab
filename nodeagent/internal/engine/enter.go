package engine

import (
	"context"
	"slices"
	"time"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"

	"github.com/tugctl/tug/internal/model"
)

// Entrance is what it takes to reach a replica's ports and files without Docker.
type Entrance struct {
	ID  string
	Pid int
	// SharesNetwork means that its network namespace is the node's, or another container's.
	SharesNetwork bool
	// Addresses are its own, on each of its networks.
	Addresses []string
	ReadOnly  bool
	// Mounts include those that it has through volumes_from.
	Mounts []container.MountPoint
}

// findRunning returns the ID of a replica's container, or ErrNotRunning.
func (cs *Containers) findRunning(ctx context.Context, project string, key model.Key) (string, error) {
	began := time.Now()
	containers, err := cs.List(ctx, project)
	if err != nil {
		return "", err
	}
	i := slices.IndexFunc(containers, func(c Listed) bool {
		return c.Key == key && cs.pauses.hide(c.ID, c.State, began) == container.StateRunning
	})
	if i < 0 {
		return "", ErrNotRunning
	}
	return containers[i].ID, nil
}

// EntranceOf returns the way into a replica's container, or ErrNotRunning.
func (cs *Containers) EntranceOf(ctx context.Context, project string, key model.Key) (*Entrance, error) {
	id, err := cs.findRunning(ctx, project, key)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	found, err := cs.conn.client().ContainerInspect(ctx, id)
	if errdefs.IsNotFound(err) || err == nil && found.State.Pid == 0 {
		return nil, ErrNotRunning
	} else if err != nil {
		return nil, explain(err)
	}
	mode := found.HostConfig.NetworkMode
	r := &Entrance{
		ID: id, Pid: found.State.Pid, SharesNetwork: mode.IsHost() || mode.IsContainer(),
		ReadOnly: found.HostConfig.ReadonlyRootfs, Mounts: found.Mounts,
	}
	for _, endpoint := range found.NetworkSettings.Networks {
		if endpoint.IPAddress != "" {
			r.Addresses = append(r.Addresses, endpoint.IPAddress)
		}
	}
	slices.Sort(r.Addresses)
	return r, nil
}
