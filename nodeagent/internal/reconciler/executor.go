package reconciler

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"time"

	docker "github.com/docker/docker/api/types/container"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/wait"
	"github.com/tugctl/tug/nodeagent/internal/copies"
	"github.com/tugctl/tug/nodeagent/internal/engine"
	"github.com/tugctl/tug/nodeagent/internal/images"
	"github.com/tugctl/tug/nodeagent/internal/resolver"
)

// executor turns a project's steps into tasks. Its methods run in the worker's
// goroutine, and copy from the state whatever the task's first half needs.
type executor struct {
	project  string
	planFile string
	state    *state
	engine   *engine.Engine
	images   *images.Store
	files    containerFiles
	copies   *copies.Store
	hosts    *hostsFiles
	resolver *resolver.Supervisor
	oneOffs  *oneOffRegistry
	secrets  *secrets
	log      *slog.Logger
	// collect asks for a look for images and blobs to remove.
	collect chan<- struct{}
}

// taskFor returns the task for a step. Only fetches and hooks stop when they are
// superseded: other calls would take effect even if they were cancelled.
func (e *executor) taskFor(ctx, superseded context.Context, s step) task {
	switch s.action {
	case list:
		return e.list(ctx)
	case createNetwork:
		return e.createNetwork(ctx, s.name)
	case removeNetwork:
		return e.removeNetwork(ctx, s.name)
	case deleteVolume:
		return e.deleteVolume(ctx, s.name)
	case deletePaths:
		preview := e.state.plan.GetPreviewId()
		return newTask(
			func() error { return e.files.store.DeletePaths(e.project, preview) },
			func() { e.state.pathsDeleted = e.state.plan.GetDeletePaths() })
	case forgetFiles:
		return e.forgetFiles()
	case stopCompose:
		plan := e.state.plan
		return newTask(
			func() error { return e.engine.Compose.Stop(ctx, plan) },
			func() { e.state.adoption = adoption{stoppedFor: plan} })
	default:
		return e.containerTask(ctx, superseded, s)
	}
}

func newTask(call func() error, succeeded func()) task {
	return func() func() error {
		err := call()
		return func() error {
			if err == nil {
				succeeded()
			}
			return err
		}
	}
}

// list takes its containers only as hints, since steps go on meanwhile.
func (e *executor) list(ctx context.Context) task {
	s := e.state
	s.relist = false
	var listed []engine.Listed
	var found networks
	began := time.Now()
	return newTask(func() (err error) {
		if listed, err = e.engine.Containers.List(ctx, e.project); err == nil {
			found, err = e.engine.Networks.List(ctx, e.project)
		}
		return err
	}, func() {
		s.listed, s.networks, s.links.verified = true, found.withPruned(s.networks), false
		states := map[string]docker.ContainerState{}
		for _, l := range listed {
			states[l.ID] = l.State
			if c := s.containers.ensure(l.Key); c.ID == "" {
				c.Notice(engine.Change{ID: l.ID, At: began})
			}
		}
		for _, c := range s.containers {
			if c.Docker != nil && states[c.ID] != c.Docker.State {
				c.Notice(engine.Change{ID: c.ID, At: began})
			}
		}
	})
}

// createNetwork leaves a network that has to wait for Docker Compose's to a later pass.
func (e *executor) createNetwork(ctx context.Context, name string) task {
	s := e.state
	planned, adopting := s.plan.GetNetworks(), s.awaitsCompose()
	i := slices.IndexFunc(planned, func(n *tugv1.NetworkPlan) bool { return n.GetNetwork().GetName() == name })
	var created engine.Network
	return newTask(func() (err error) {
		if adopting {
			clashing, err := e.engine.Compose.ClashingNetworks(ctx, e.project, planned[i])
			if err != nil || len(clashing) > 0 {
				return err
			}
		}
		created, err = e.engine.Networks.Create(ctx, e.project, planned[i])
		return err
	}, func() {
		if created.ID == "" {
			s.adoption.networkClashes = true
		} else {
			s.networks[name] = created
		}
	})
}

// removeNetwork counts the network as gone from the start, since the call cannot be taken back.
// A plan that wants the network meanwhile thus waits for a new one, and uses nothing of the old.
func (e *executor) removeNetwork(ctx context.Context, name string) task {
	s := e.state
	old := s.networks[name]
	delete(s.networks, name)
	return func() func() error {
		e.oneOffs.evict(ctx, e.project, name)
		err := e.engine.Networks.RemoveOwn(ctx, old)
		return func() error {
			if err != nil {
				s.networks[name] = old
			}
			return err
		}
	}
}

func (e *executor) deleteVolume(ctx context.Context, name string) task {
	result, preview := deleted, e.state.plan.GetPreviewId()
	return newTask(func() error {
		stays, err := e.engine.Volumes.Delete(ctx, e.project, preview, name)
		if stays {
			result = kept
		}
		return err
	}, func() { e.state.volumes[name] = result })
}

// forgetFiles removes the copies of the containers that have gone. What it
// cannot remove holds nothing up, and is tried again with the next container.
func (e *executor) forgetFiles() task {
	s := e.state
	s.needsGC = false
	discarded := maps.Clone(s.discarded)
	var keep []string
	for key := range s.containers {
		if !discarded[key] {
			keep = append(keep, fileName(key))
		}
	}
	return newTask(func() error {
		if err := e.oneOffs.forgetFiles(e.files, keep); err != nil {
			e.log.Warn("cannot remove the files of old containers", "error", err)
		}
		return nil
	}, func() {
		for key := range discarded {
			delete(s.discarded, key)
		}
		wait.Notify(e.collect)
	})
}
