package project

import (
	"cmp"
	"context"
	"slices"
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

type images struct {
	mu       sync.Mutex
	bySource map[engine.Source]engine.Image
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
		p.images = &images{bySource: map[engine.Source]engine.Image{}}
	}
	fetching, cancel := context.WithCancel(ctx)
	p.cancel = cancel
	w.spawn(ctx, func() func() {
		result := w.prepare(fetching, plan, p.images)
		return func() { p.result = result }
	})
}

// prepare checks before it fetches, since a check is quick, and stops at the first problem.
func (w *worker) prepare(ctx context.Context, plan *tugv1.Preparation, known *images) *tugv1.Prepared {
	result := &tugv1.Prepared{Attempt: plan.GetAttempt()}
	if err := w.check(ctx, plan); err != nil {
		result.Problem = engine.Excerpt(err.Error())
		return result
	}
	users := map[engine.Source][]string{}
	for _, f := range plan.GetFetches() {
		from := engine.Source{Reference: f.GetImage(), Platform: f.GetPlatform(), PreferID: f.GetPreferId(), Policy: f.GetPullPolicy()}
		users[from] = append(users[from], f.GetService())
	}
	var (
		mu      sync.Mutex
		fetches sync.WaitGroup
	)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	fail := func(service string, err error) {
		mu.Lock()
		defer mu.Unlock()
		if result.Problem == "" {
			result.Problem, result.Service = engine.Excerpt(err.Error()), service
			cancel()
		}
	}
	fetches.Go(func() {
		if err := w.files.Prepare(ctx, w.name, plan.GetMounts(), plan.GetPaths()); err != nil {
			fail("", err)
		}
	})
	result.ImageIds = map[string]string{}
	for from, services := range users {
		fetches.Go(func() {
			image, err := known.fetch(ctx, w.engine, from)
			if err != nil {
				fail(services[0], err)
				return
			}
			mu.Lock()
			defer mu.Unlock()
			for _, service := range services {
				result.ImageIds[service] = image.ID
				for _, target := range image.Volumes {
					result.ImageVolumes = append(result.ImageVolumes, &tugv1.ImageVolume{Service: service, Target: target})
				}
			}
		})
	}
	fetches.Wait()
	slices.SortStableFunc(result.ImageVolumes, func(a, b *tugv1.ImageVolume) int { return cmp.Compare(a.Service, b.Service) })
	return result
}

func (w *worker) check(ctx context.Context, plan *tugv1.Preparation) error {
	var checks errgroup.Group
	checks.Go(func() error { return w.engine.CheckNetworks(ctx, w.name, plan.GetAdopting(), plan.GetNetworks()...) })
	for _, v := range plan.GetVolumes() {
		checks.Go(func() error {
			_, err := w.engine.CheckVolume(ctx, w.name, v)
			return err
		})
	}
	return checks.Wait()
}

func (known *images) fetch(ctx context.Context, e *engine.Engine, from engine.Source) (engine.Image, error) {
	known.mu.Lock()
	image, found := known.bySource[from]
	known.mu.Unlock()
	if found {
		return image, nil
	}
	image, err := e.Fetch(ctx, from)
	if err == nil {
		known.mu.Lock()
		defer known.mu.Unlock()
		known.bySource[from] = image
	}
	return image, err
}
