package reconciler

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	docker "github.com/docker/docker/api/types/container"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/nodeagent/internal/container"
	"github.com/tugctl/tug/nodeagent/internal/datadir"
	"github.com/tugctl/tug/nodeagent/internal/engine"
	"github.com/tugctl/tug/nodeagent/internal/forward"
	"github.com/tugctl/tug/nodeagent/internal/images"
)

// linesWait is the longest that the reading of its output keeps a failing container in the routes.
const linesWait = 500 * time.Millisecond

// containerCall is the change that a step makes to a container. It returns the container's ID.
type containerCall func() (id string, err error)

// containerTask makes a call and then inspects the container, so that no step is
// ever decided on a view from before the last.
func (e *executor) containerTask(ctx, superseded context.Context, s step) task {
	c := e.state.containers[s.key]
	call := e.callFor(ctx, superseded, s, c)
	c.Busy = container.Action(s.action)
	project, before := e.state.plan, *c
	return func() func() error {
		id, err := call()
		in, inspectErr := e.inspect(ctx, id, &before)
		return func() error {
			c.Busy = container.Idle
			e.recordCall(c, project, &before, in.At, err)
			e.observe(c, in, inspectErr)
			if !s.is(container.Create) && !s.is(container.Start) || !isRefusal(err) {
				return cmp.Or(err, inspectErr)
			}
			gone := inspectErr == nil && (in.Docker == nil || in.Docker.State == docker.StateRemoving)
			removedMeanwhile := s.is(container.Start) && gone
			if c.Plan != nil && c.Plan.GetAttempt() == before.Plan.GetAttempt() && !removedMeanwhile {
				e.log.Warn(e.secrets.Hide(s.failure(err)))
				c.History.RecordRefusal(err, in.At)
				e.state.unsaved, e.state.relist = true, true
			}
			return inspectErr
		}
	}
}

func (e *executor) callFor(ctx, superseded context.Context, s step, c *container.Container) containerCall {
	project, plan, have, id := e.state.plan, c.Plan, c.Docker, c.ID
	var hostsFile string
	if s.is(container.Create) || s.is(container.Start) {
		var err error
		hostsFile, err = e.hosts.prepare(c, e.state.containers.networkOwner(c))
		// On a full disk, a container that has run is better off with old entries than down.
		if err != nil && !(have.HasStarted() && errors.Is(err, syscall.ENOSPC)) {
			return func() (string, error) { return id, err }
		}
	}
	switch container.Action(s.action) {
	case container.Create:
		recipe := engine.Recipe{Plan: plan, HostsFile: hostsFile, Shares: e.state.containers.shares(c)}
		return func() (string, error) { return e.create(ctx, superseded, project, recipe) }
	case container.Start:
		if err := e.claimRun(c); err != nil {
			return func() (string, error) { return id, err }
		}
		networks := maps.Clone(e.state.networks)
		return func() (string, error) {
			pass, err := e.copies.Admit(ctx, project, plan)
			if err != nil {
				return id, err
			}
			defer pass.End()
			if err := e.files.apply(superseded, project, plan, have.User); err != nil {
				return id, unlessSuperseded(superseded, err)
			}
			// Its first look-up must find it among the resolver's callers.
			e.resolver.Await(ctx)
			return id, pass.Start(func() error { return e.engine.Containers.Start(ctx, have, project, plan, networks) })
		}
	case container.PostStart:
		hooks := plan.GetSpec().GetPostStart()
		return func() (string, error) { return id, e.engine.Containers.RunHooks(superseded, id, hooks) }
	case container.ForwardPorts:
		forwards := plan.GetSpec().GetForwards()
		needed := slices.ContainsFunc(forwards, func(f *tugv1.Forward) bool { return !f.GetOptional() })
		return func() (string, error) {
			err := forward.Apply(have.ID, have.Pid, forwards, forwardNetworks(project, plan))
			if err != nil && !needed {
				e.log.Warn(s.failure(err))
				err = nil
			}
			return have.ID, err
		}
	case container.Stop:
		return func() (string, error) { return id, e.engine.Containers.Stop(ctx, have) }
	case container.Remove:
		if slices.ContainsFunc(project.GetContainers(), func(next *tugv1.ContainerPlan) bool {
			return next == plan || next.GetName() == have.Name
		}) {
			return func() (string, error) { return id, e.engine.Containers.RemoveInHaste(ctx, have) }
		}
		return func() (string, error) { return id, e.engine.Containers.Remove(ctx, have) }
	default:
		return func() (string, error) { return id, nil }
	}
}

// claimRun puts on the disk that a job's run is being started, so that no later agent starts it again.
func (e *executor) claimRun(c *container.Container) error {
	if !c.IsRun() {
		return nil
	}
	c.History.Run.Claimed = true
	if err := save(e.planFile, e.state.plan, e.state.containers); err != nil {
		return fmt.Errorf("cannot record the run's start: %w", err)
	}
	return datadir.SyncFolder(filepath.Dir(e.planFile))
}

// create completes a recipe with its secrets, image and files, and makes the container.
func (e *executor) create(ctx, superseded context.Context, project *tugv1.NodePlan, r engine.Recipe) (string, error) {
	plan, err := withSecrets(project, r.Plan)
	if err != nil {
		return "", err
	}
	image, err := e.images.Fetch(superseded, images.ForContainer(project, r.Plan))
	if err != nil {
		return "", unlessSuperseded(superseded, err)
	}
	pass, err := e.copies.Admit(ctx, project, plan)
	if err != nil {
		return "", unlessSuperseded(superseded, err)
	}
	defer pass.End()
	if err := e.fillVolumes(ctx, superseded, project, plan, pass.NewVolumes()); err != nil {
		return "", unlessSuperseded(superseded, err)
	}
	r.Plan, r.Image = keepingVolumes(plan, pass.NewVolumes()), image.Image
	if err = e.files.place(superseded, project, &r); err == nil {
		r.Resolvers = e.resolver.Await(superseded)
	}
	if err != nil || superseded.Err() != nil {
		return "", unlessSuperseded(superseded, err)
	}
	return e.engine.Containers.Create(ctx, project, r)
}

// fillVolumes lets the image of a hook's service fill their empty volumes, other than those to keep as they are.
func (e *executor) fillVolumes(ctx, superseded context.Context, project *tugv1.NodePlan, hook *tugv1.ContainerPlan, keep []string) error {
	service := hook.GetFillFrom()
	if service == nil {
		return nil
	}
	image, err := e.images.Fetch(superseded, images.ForContainer(project, service))
	if err != nil {
		return err
	}
	return e.engine.Containers.Fill(ctx, project, keepingVolumes(service, keep), image.Image)
}

func unlessSuperseded(superseded context.Context, err error) error {
	select {
	case <-superseded.Done():
		return nil
	default:
		return err
	}
}

// recordCall notes what a call has done. project and before are the plan and the container as they were when it began.
func (e *executor) recordCall(c *container.Container, project *tugv1.NodePlan, before *container.Container,
	ended time.Time, err error,
) {
	switch s := e.state; {
	case before.Busy == container.Stop:
		c.History.Since = ended
	case err != nil:
	case before.Busy == container.PostStart:
		c.History.Hooked, s.unsaved = before.Docker.StartedAt, true
	case before.Busy == container.ForwardPorts:
		c.History.Forwarded, s.unsaved = before.Docker.StartedAt, true
		s.forwarded[c.Key] = fmt.Sprint(forwardNetworks(project, before.Plan))
	case before.Busy == container.Remove && before.Plan == nil:
		s.discarded[c.Key], s.needsGC = true, true
	}
}

// inspect also reads the container's output, if that may explain something. before is a copy of the container.
func (e *executor) inspect(ctx context.Context, id string, before *container.Container) (container.Inspection, error) {
	in := container.Inspection{ID: id, At: time.Now()}
	if id == "" {
		return in, nil
	}
	found, err := e.engine.Containers.Inspect(ctx, id, before.History.Seen)
	in.Docker = found
	// A container becomes ready only on the strength of a live process. One that is ready stays so until Docker's event.
	sameRun := before.Docker != nil && found != nil && found.StartedAt.Equal(before.Docker.StartedAt)
	if found.Is(docker.StateRunning) && before.Plan != nil && !before.Plan.GetRunOnce() && !(before.WasReady && sameRun) {
		in.Unconfirmed = !e.engine.Containers.ConfirmAlive(ctx, found)
	}
	failing := found != nil && (len(found.Exits) > 0 || found.Check != nil && found.Check.Failure != "")
	if failing && before.Plan != nil && before.Busy != container.Stop {
		in.Lines = lastLines(ctx, e.engine.Containers, id, before.WasReady && len(found.Exits) == 0)
	}
	return in, err
}

func (e *executor) observe(c *container.Container, in container.Inspection, err error) {
	if err != nil {
		c.ID, c.Changed = in.ID, time.Now()
		return
	}
	in.Lines = e.secrets.hideLines(in.Lines)
	e.state.unsaved = c.Observe(in, e.log) || e.state.unsaved
}

// lastLines hurries for a ready container, since the news that it fails waits for them.
func lastLines(ctx context.Context, from *engine.Containers, id string, ready bool) []string {
	if ready {
		hurried, cancel := context.WithTimeout(ctx, linesWait)
		defer cancel()
		ctx = hurried
	}
	return from.LastLines(ctx, id)
}
