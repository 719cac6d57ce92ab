package engine

import (
	"context"
	"fmt"
	"strings"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"
	"github.com/docker/docker/api/types/volume"

	"github.com/tugctl/tug/internal/model"
)

// Holder is a container with what it mounts, whoever made it.
type Holder struct {
	ID, Name string
	State    container.ContainerState
	// Project is empty unless the container is this node's.
	Project string
	Key     model.Key
	OneOff  bool
	// Owner says, for a message, whose it is.
	Owner string
	// Mounts include those that it has through volumes_from.
	Mounts []HeldMount
}

// HeldMount is a volume or a path of the node that a container mounts.
type HeldMount struct {
	// Volume is empty for a bind mount.
	Volume string
	// Source is the path on the node: the device for a volume with `o: bind`. It may be empty for a volume with a driver.
	Source string
	Writes bool
}

// Active reports whether the container runs, or will run again by Docker's doing.
func (h Holder) Active() bool { return (&Container{State: h.State}).Active() }

// Holders lists all the daemon's containers.
func (cs *Containers) Holders(ctx context.Context) ([]Holder, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	found, err := cs.conn.client().ContainerList(ctx, container.ListOptions{All: true})
	if err != nil {
		return nil, explain(err)
	}
	volumes, err := cs.conn.client().VolumeList(ctx, volume.ListOptions{})
	if err != nil {
		return nil, explain(err)
	}
	sources := map[string]string{}
	for _, v := range volumes.Volumes {
		sources[v.Name] = volumeOf(*v).Path
	}
	var holders []Holder
	for _, c := range found {
		h := Holder{
			ID: c.ID, Name: fmt.Sprintf("%.12s", c.ID), State: c.State,
			Project: cs.node.projectOf(c.Labels), Key: keyOf(c.Labels), Owner: cs.node.owner(c.Labels),
		}
		if len(c.Names) > 0 {
			h.Name = strings.TrimPrefix(c.Names[0], "/")
		}
		if ours := c.Labels[labelCluster] == cs.node.Cluster && c.Labels[labelNode] == cs.node.Name; ours && h.Project == "" {
			h.Project, h.OneOff, h.Owner = c.Labels[labelOneOff], true, "project "+c.Labels[labelOneOff]
		}
		for _, m := range c.Mounts {
			switch m.Type {
			case mount.TypeVolume:
				h.Mounts = append(h.Mounts, HeldMount{Volume: m.Name, Source: sources[m.Name], Writes: m.RW})
			case mount.TypeBind:
				h.Mounts = append(h.Mounts, HeldMount{Source: m.Source, Writes: m.RW})
			}
		}
		holders = append(holders, h)
	}
	return holders, nil
}

// ReturnsWithDocker reports whether Docker would start a stopped container when the daemon next starts.
func (cs *Containers) ReturnsWithDocker(ctx context.Context, id string) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	found, err := cs.conn.client().ContainerInspect(ctx, id)
	if err != nil {
		return false, explain(unlessGone(err))
	}
	return found.HostConfig.RestartPolicy.IsAlways() && !parseTime(found.State.StartedAt).IsZero(), nil
}
