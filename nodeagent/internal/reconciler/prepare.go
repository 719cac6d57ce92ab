package reconciler

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/wait"
	"github.com/tugctl/tug/nodeagent/internal/copies"
	"github.com/tugctl/tug/nodeagent/internal/engine"
	"github.com/tugctl/tug/nodeagent/internal/files"
	"github.com/tugctl/tug/nodeagent/internal/images"
)

// prepareBackoff spaces out the looks for something that the node lacked.
var prepareBackoff = wait.Backoff{First: time.Second, Max: 15 * time.Second}

// preparer gets the node ready for a project's new containers, before any old container stops.
type preparer struct {
	engine     *engine.Engine
	files      *files.Store
	images     *images.Store
	copies     *copies.Store
	background *background
	// current belongs to the worker's goroutine.
	current *preparation
}

func newPreparer(node Node, bg *background) *preparer {
	return &preparer{
		engine: node.Engine, files: node.Files, images: node.Images, copies: node.Copies, background: bg, current: &preparation{},
	}
}

// preparation is the plan's Preparation, under way or finished.
type preparation struct {
	plan   *tugv1.Preparation
	cancel context.CancelFunc
	// fetched outlives this preparation if the next is of the same attempt, so
	// that a moving tag has one answer in an attempt.
	fetched *fetchedImages
	result  *tugv1.Prepared
	// retryAt, unless zero, is when to look again for what the node lacked, and tries how often it has.
	retryAt time.Time
	tries   int
}

// fetchedImages has the image that each source gave.
type fetchedImages struct {
	mu       sync.Mutex
	bySource map[images.Source]images.Image
}

// update starts the plan's preparation, and cancels one that it supersedes.
func (pr *preparer) update(ctx context.Context, project *tugv1.NodePlan, now time.Time) {
	old, plan := pr.current, project.GetPreparation()
	if proto.Equal(old.plan, plan) {
		if !old.retryAt.IsZero() && !now.Before(old.retryAt) {
			pr.start(ctx, project, old)
		}
		return
	}
	if old.cancel != nil {
		old.cancel()
	}
	p := &preparation{plan: plan, fetched: old.fetched}
	pr.current = p
	if plan == nil {
		return
	}
	if old.plan == nil || old.plan.GetAttempt() != plan.GetAttempt() {
		p.fetched = &fetchedImages{bySource: map[images.Source]images.Image{}}
	}
	pr.start(ctx, project, p)
}

// start keeps an earlier try's result until there is another.
func (pr *preparer) start(ctx context.Context, project *tugv1.NodePlan, p *preparation) {
	fetching, cancel := context.WithCancel(ctx)
	again := p.tries > 0
	p.cancel, p.retryAt = cancel, time.Time{}
	pr.background.spawn(ctx, func() func() {
		defer cancel()
		result, lacking := pr.prepare(fetching, project, p.fetched, again)
		return func() {
			if p.result = result; lacking {
				p.tries++
				p.retryAt = time.Now().Add(prepareBackoff.Delay(p.tries))
			}
		}
	})
}

// prepare checks before it fetches, since a check is quick, and stops at the first problem.
// lacking says that this is the node's, such as missing data, and not an image's.
func (pr *preparer) prepare(
	ctx context.Context, project *tugv1.NodePlan, known *fetchedImages, again bool,
) (result *tugv1.Prepared, lacking bool) {
	plan := project.GetPreparation()
	result = &tugv1.Prepared{Attempt: plan.GetAttempt()}
	err := pr.copies.CheckPreparation(project)
	if err == nil {
		err = checkPreparation(ctx, pr.engine, project.GetProject(), plan)
	}
	if err == nil {
		err = pr.files.Claim(project.GetProject(), project.GetPreviewId(), plan.GetMounts())
	}
	if err == nil && again {
		// No registry should hear of every try.
		err = pr.files.Prepare(ctx, project.GetProject(), plan.GetMounts(), plan.GetPaths())
	}
	if err != nil {
		result.Problem = engine.Excerpt(err.Error())
		return result, true
	}
	// Services that pull from one source share one answer. Each delivery has a tag of its own to get.
	var groups [][]images.Request
	pulls := map[images.Source]int{}
	for _, f := range plan.GetFetches() {
		request := images.ForFetch(project, f)
		if i, shared := pulls[request.Source]; shared && request.Delivery == nil {
			groups[i] = append(groups[i], request)
			continue
		} else if request.Delivery == nil {
			pulls[request.Source] = len(groups)
		}
		groups = append(groups, []images.Request{request})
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
			missing, isMissing := errors.AsType[images.MissingError](err)
			result.ImageMissing, result.HasLocalTag = isMissing, missing.HasLocalTag
			cancel()
		}
	}
	fetches.Go(func() {
		if err := pr.files.Prepare(ctx, project.GetProject(), plan.GetMounts(), plan.GetPaths()); err != nil {
			fail("", err)
		}
	})
	result.ImageIds, result.ImageDigests = map[string]string{}, map[string]string{}
	for _, requests := range groups {
		fetches.Go(func() {
			image, err := known.fetch(ctx, pr.images, requests[0])
			if err != nil {
				fail(requests[0].Service, err)
				return
			}
			identities := map[string]string{}
			for _, request := range requests {
				if identities[request.Service], err = pr.images.IdentityFor(ctx, image, request, project); err != nil {
					fail(request.Service, err)
					return
				}
			}
			mu.Lock()
			defer mu.Unlock()
			for service, identity := range identities {
				result.ImageIds[service] = identity
				if image.Digest != "" {
					result.ImageDigests[service] = image.Digest
				}
				for _, target := range image.Volumes {
					result.ImageVolumes = append(result.ImageVolumes, &tugv1.ImageVolume{Service: service, Target: target})
				}
			}
		})
	}
	fetches.Wait()
	slices.SortStableFunc(result.ImageVolumes, func(a, b *tugv1.ImageVolume) int { return cmp.Compare(a.Service, b.Service) })
	return result, result.Problem != "" && result.Service == ""
}

// checkPreparation says why the node could not give the new containers what they need. It changes nothing.
func checkPreparation(ctx context.Context, e *engine.Engine, project string, plan *tugv1.Preparation) error {
	var checks errgroup.Group
	checks.Go(func() error { return e.Networks.Check(ctx, project, plan.GetAdopting(), plan.GetNetworks()...) })
	for _, v := range plan.GetVolumes() {
		checks.Go(func() error {
			_, err := e.Volumes.Check(ctx, project, v)
			return err
		})
	}
	for _, needs := range plan.GetRequirements() {
		checks.Go(func() error {
			if err := e.Preflight.Check(ctx, project, plan.GetAdopting(), needs); err != nil {
				return fmt.Errorf("%s cannot start: %w", needs.GetService(), err)
			}
			return nil
		})
	}
	return checks.Wait()
}

func (known *fetchedImages) fetch(ctx context.Context, store *images.Store, request images.Request) (images.Image, error) {
	if request.Delivery != nil {
		return store.Fetch(ctx, request)
	}
	from := request.Source
	known.mu.Lock()
	image, found := known.bySource[from]
	known.mu.Unlock()
	if found {
		return image, nil
	}
	image, err := store.Fetch(ctx, request)
	if err == nil {
		known.mu.Lock()
		defer known.mu.Unlock()
		known.bySource[from] = image
	}
	return image, err
}
