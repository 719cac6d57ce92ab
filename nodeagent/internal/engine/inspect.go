package engine

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

// Container is a container as Docker showed it at one moment.
type Container struct {
	ID, Name, Hostname string
	State              container.ContainerState
	StartedAt          time.Time
	// StartTook is how long after StartedAt its process began, where that is known. Current Docker
	// takes that time before it sets up the container's networks, which on a busy node takes seconds.
	StartTook time.Duration
	// Pid is its main process while it runs, as Docker sees it.
	Pid int
	// Check is nil if it has no Docker health check.
	Check *Check
	// StopSignal asks it to stop, and Grace is the time until it is then killed.
	StopSignal syscall.Signal
	Grace      time.Duration
	// Ports are bound now. Claims are those that it binds whenever it starts.
	Ports, Claims []*tugv1.Port
	// Endpoints are by network name.
	Endpoints map[string]Endpoint
	Volumes   []string
	// Exits are those after the time given to Inspect, oldest first.
	Exits []Exit
	// Shares are the IDs that its "service:NAME" references stood for at its creation, by service.
	Shares map[string]string
	// User is that of its Recipe.
	User     User
	Resolver Resolver

	preStop string
	scratch bool
	// startFailed says that Docker has refused its last start.
	startFailed bool
}

// Endpoint is a container's place on a network.
type Endpoint struct {
	// NetworkID is empty until the container has started.
	NetworkID string
	Address   string
}

// Active reports whether the container exists and runs, or will run again by Docker's doing.
func (c *Container) Active() bool {
	return c != nil && (c.State == container.StateRunning || c.State == container.StatePaused || c.State == container.StateRestarting)
}

// Up reports whether the container exists and has a process, even a paused one.
func (c *Container) Up() bool { return c.Active() && c.State != container.StateRestarting }

// Is reports whether the container exists and is in the state.
func (c *Container) Is(state container.ContainerState) bool { return c != nil && c.State == state }

// HasStarted reports whether the container exists and has ever run.
func (c *Container) HasStarted() bool { return c != nil && !c.StartedAt.IsZero() }

// IsOn reports whether the container exists and is attached to the network.
func (c *Container) IsOn(network string) bool {
	if c == nil {
		return false
	}
	_, on := c.Endpoints[network]
	return on
}

// Listed is what a listing tells of a container.
type Listed struct {
	ID    string
	Key   model.Key
	State container.ContainerState
}

// List lists a project's containers, oldest first.
func (cs *Containers) List(ctx context.Context, project string) ([]Listed, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	options := container.ListOptions{All: true, Filters: cs.node.filter(labelProject + "=" + project)}
	found, err := cs.conn.client().ContainerList(ctx, options)
	var listed []Listed
	for _, c := range slices.Backward(found) {
		listed = append(listed, Listed{ID: c.ID, Key: keyOf(c.Labels), State: c.State})
	}
	return listed, explain(err)
}

// Inspect returns a container with its exits after the given time, or nil if it is gone.
func (cs *Containers) Inspect(ctx context.Context, id string, after time.Time) (*Container, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	began := time.Now()
	found, err := cs.conn.client().ContainerInspect(ctx, id)
	if errdefs.IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, explain(err)
	}
	c := &Container{
		ID:        found.ID,
		Name:      strings.TrimPrefix(found.Name, "/"),
		Hostname:  found.Config.Hostname,
		State:     cs.pauses.hide(found.ID, found.State.Status, began),
		StartedAt: parseTime(found.State.StartedAt),
		Pid:       found.State.Pid,
		Check:     checkOf(found.Config.Healthcheck, found.State),
		Ports:     portsOf(found.NetworkSettings.Ports),
		Claims:    portsOf(found.HostConfig.PortBindings),
		Endpoints: map[string]Endpoint{},
		Shares:    map[string]string{},
		Resolver:  resolverOf(found.Config.Labels, found.HostConfig),
		preStop:   found.Config.Labels[labelPreStop],
		scratch:   found.Config.Labels[labelScratch] != "",

		startFailed: found.State.Error != "",
	}
	if c.Check != nil && c.Check.Failure != "" {
		last := found.State.Health.Log[len(found.State.Health.Log)-1]
		c.Check.Excused = cs.pauses.Overlap(found.Config.Labels[labelProject], last.Start, last.End)
	}
	for label, id := range found.Config.Labels {
		if service, ok := strings.CutPrefix(label, labelShares); ok {
			c.Shares[service] = id
		}
	}
	_, _ = fmt.Sscanf(found.Config.Labels[labelUser], "%d:%d", &c.User.UID, &c.User.GID) // Root has no label.
	c.StopSignal, c.Grace = stopOf(found.Config)
	for name, settings := range found.NetworkSettings.Networks {
		endpoint := Endpoint{NetworkID: settings.NetworkID, Address: settings.IPAddress}
		if settings.IPAMConfig != nil {
			endpoint.Address = cmp.Or(settings.IPAMConfig.IPv4Address, endpoint.Address)
		}
		c.Endpoints[name] = endpoint
	}
	for _, m := range found.Mounts {
		if m.Type == mount.TypeVolume {
			c.Volumes = append(c.Volumes, m.Name)
		}
	}
	if found.State.Running {
		c.StartTook = cs.journal.startTook(id, c.StartedAt, time.Now())
	}
	c.Exits = cs.exitsOf(ctx, id, found.State, after)
	// A wait that was cut short says nothing about how the container exited.
	return c, explain(ctx.Err())
}

// exitsOf completes the journal's account with the container's own state, which
// tells of the last exit until the next start.
func (cs *Containers) exitsOf(ctx context.Context, id string, state *container.State, after time.Time) []Exit {
	started, finished := parseTime(state.StartedAt), parseTime(state.FinishedAt)
	if !finished.After(after) {
		return nil
	}
	exits, seen := cs.journal.exits(ctx, id, after, finished)
	if state.Running && !state.Restarting {
		return exits
	}
	if !seen {
		exits = append(exits, Exit{At: finished, Code: int32(state.ExitCode)})
	}
	last := &exits[len(exits)-1]
	last.Started, last.OOM = started, last.OOM || state.OOMKilled
	return exits
}

// parseTime returns the zero time for "never".
func parseTime(text string) time.Time {
	t, _ := time.Parse(time.RFC3339Nano, text)
	return t
}
