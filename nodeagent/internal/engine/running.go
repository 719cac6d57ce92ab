package engine

import (
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/docker/docker/api/types/container"

	"github.com/tugctl/tug/internal/model"
)

// Running is a replica's container that has a process.
type Running struct {
	ID, Name, Project string
	Key               model.Key
}

// ListRunning lists those of every project.
func (cs *Containers) ListRunning(ctx context.Context) ([]Running, error) {
	found, err := cs.conn.client().ContainerList(ctx, container.ListOptions{Filters: cs.node.filter()})
	var running []Running
	for _, c := range found {
		if project := c.Labels[labelProject]; project != "" && c.State != container.StateRestarting && len(c.Names) > 0 {
			running = append(running, Running{
				ID: c.ID, Name: strings.TrimPrefix(c.Names[0], "/"), Project: project, Key: keyOf(c.Labels),
			})
		}
	}
	return running, explain(err)
}

// Run is what it takes to measure a container's present run.
type Run struct {
	// Pid is its main process as Docker sees it, or zero if it has none.
	Pid       int
	StartedAt time.Time
	// CPUs is its limit in cores, or zero.
	CPUs float64
	// SharesNetwork means that it is in the network namespace of the node or of another container.
	SharesNetwork bool
}

// defaultCPUPeriod is the kernel's, in microseconds.
const defaultCPUPeriod = 100_000

// RunOf returns a container's present run.
func (cs *Containers) RunOf(ctx context.Context, id string) (Run, error) {
	found, err := cs.conn.client().ContainerInspect(ctx, id)
	if err != nil {
		return Run{}, explain(unlessGone(err))
	}
	host := found.HostConfig
	quota := float64(max(host.CPUQuota, 0)) / float64(cmp.Or(host.CPUPeriod, defaultCPUPeriod))
	return Run{
		Pid: found.State.Pid, StartedAt: parseTime(found.State.StartedAt), CPUs: cmp.Or(float64(host.NanoCPUs)/1e9, quota),
		SharesNetwork: host.NetworkMode.IsHost() || host.NetworkMode.IsContainer(),
	}, nil
}
