package project

import (
	"context"
	"sync"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/nodeagent/internal/engine"
)

// preparation is the plan's Preparation, under way or finished.
type preparation struct {
	plan   *tugv1.Preparation
	cancel context.CancelFunc
	// images outlives this preparation if the next is of the same attempt, so
	// that a moving tag has one answer in an attempt.
	images *images
	result *tugv1.Prepared
}

// source is all that decides the outcome of a Fetch.
type source struct {
	image, preferID string
	policy          tugv1.PullPolicy
}

type images struct {
	mu  sync.Mutex
	ids map[source]string
}

// updatePreparation starts the plan's preparation, and cancels one that it supersedes.
func (w *worker) updatePreparation(ctx context.Context) {
	old, plan := w.preparation, w.plan.GetPreparation()
	if proto.Equal(old.plan, plan) {
		return
	}
	if old.cancel != nil {
		old.cancel()
	}
	p := &preparation{plan: plan, images: old.images}
	w.preparation = p
	if plan == nil {
		return
	}
	if old.plan == nil || old.plan.GetAttempt() != plan.GetAttempt() {
		p.images = &images{ids: map[source]string{}}
	}
	fetching, cancel := context.WithCancel(ctx)
	p.cancel = cancel
	w.spawn(ctx, func() func() {
		result := prepare(fetching, w.engine, w.name, plan, p.images)
		return func() { p.result = result }
	})
}

// prepare checks before it fetches, since a check is quick, and stops at the first problem.
func prepare(ctx context.Context, e *engine.Engine, project string, plan *tugv1.Preparation, known *images) *tugv1.Prepared {
	result := &tugv1.Prepared{Attempt: plan.GetAttempt()}
	if err := check(ctx, e, project, plan); err != nil {
		result.Problem = engine.Excerpt(err.Error())
		return result
	}
	users := map[source][]string{}
	for _, f := range plan.GetFetches() {
		from := source{f.GetImage(), f.GetPreferId(), f.GetPullPolicy()}
		users[from] = append(users[from], f.GetService())
	}
	var (
		mu      sync.Mutex
		fetches sync.WaitGroup
	)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	result.ImageIds = map[string]string{}
	for from, services := range users {
		fetches.Go(func() {
			id, err := known.fetch(ctx, e, from)
			mu.Lock()
			defer mu.Unlock()
			switch {
			case err == nil:
				for _, service := range services {
					result.ImageIds[service] = id
				}
			case result.Problem == "":
				result.Problem, result.Service = engine.Excerpt(err.Error()), services[0]
				cancel()
			}
		})
	}
	fetches.Wait()
	return result
}

func check(ctx context.Context, e *engine.Engine, project string, plan *tugv1.Preparation) error {
	var checks errgroup.Group
	checks.Go(func() error { return e.CheckNetworks(ctx, project, plan.GetNetworks()...) })
	for _, v := range plan.GetVolumes() {
		checks.Go(func() error {
			_, err := e.CheckVolume(ctx, project, v)
			return err
		})
	}
	return checks.Wait()
}

func (known *images) fetch(ctx context.Context, e *engine.Engine, from source) (string, error) {
	known.mu.Lock()
	id := known.ids[from]
	known.mu.Unlock()
	if id != "" {
		return id, nil
	}
	image, err := e.Fetch(ctx, from.image, from.policy, from.preferID)
	if err != nil {
		return "", err
	}
	known.mu.Lock()
	defer known.mu.Unlock()
	known.ids[from] = image.ID
	return image.ID, nil
}
