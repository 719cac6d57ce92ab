package deploy

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/client"
	"github.com/tugctl/tug/internal/image"
	"github.com/tugctl/tug/internal/manifest/compose"
	"github.com/tugctl/tug/internal/model"
)

// parallelBuilds keeps a file with many builds from swamping a laptop.
const parallelBuilds = 4

// imageSender gives a deploy's services the images that only the user's Docker can provide.
type imageSender struct {
	report  func(Event)
	client  *client.Client
	docker  *image.Docker
	loaded  *compose.Result
	request *tugv1.DeployRequest
	// registry is where built images are pushed. With none they go through the controller.
	registry string
	// targets are the places in that registry, by service.
	targets map[string]image.Target
	inputs  *tugv1.GetInputsResponse

	// plan is a dry run's answer, which tells the platforms.
	plan *tugv1.DeployResponse
	// mu keeps parallel builds from reporting at once.
	mu sync.Mutex
}

// checkRegistry refuses a push that cannot work, before minutes go into a build.
func (s *imageSender) checkRegistry(ctx context.Context) error {
	s.targets = map[string]image.Target{}
	for _, name := range s.loaded.Built {
		target, err := image.NewTarget(s.registry, s.request.Project.Name, name)
		if err != nil {
			return fmt.Errorf("--registry: %w", err)
		}
		s.targets[name] = target
	}
	return s.docker.CheckPush(ctx, s.targets[s.loaded.Built[0]])
}

func (s *imageSender) buildAll(ctx context.Context) error {
	if len(s.loaded.Built) == 0 {
		return nil
	}
	if s.registry != "" {
		if err := s.checkRegistry(ctx); err != nil {
			return err
		}
	}
	if err := s.loadPlan(ctx); err != nil {
		return err
	}
	// Taken first, because a push rewrites the reference.
	sharers := map[string][]*tugv1.Service{}
	for _, name := range s.loaded.Built {
		ref := model.Service(s.request.Project, name).Container.Image
		for _, other := range s.request.Project.Services {
			if other.Container.Image == ref && !slices.Contains(s.loaded.Built, other.Name) {
				sharers[name] = append(sharers[name], other)
			}
		}
	}
	builds, building := errgroup.WithContext(ctx)
	builds.SetLimit(parallelBuilds)
	for _, name := range s.loaded.Built {
		builds.Go(func() error {
			if err := s.build(ctx, building, model.Service(s.request.Project, name), sharers[name]); err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
			return nil
		})
	}
	if err := builds.Wait(); err != nil {
		return err
	}
	// A service that only names the image which another builds gets that build.
	for _, name := range s.loaded.Built {
		built := model.Service(s.request.Project, name)
		for _, other := range sharers[name] {
			other.Container.Image, other.Deliveries, other.PullPolicy = built.Container.Image, built.Deliveries, built.PullPolicy
		}
	}
	return nil
}

// loadPlan asks where the services will run. It also finds what the cluster would refuse before minutes go into a build.
func (s *imageSender) loadPlan(ctx context.Context) (err error) {
	if s.plan == nil {
		dryRun := proto.CloneOf(s.request)
		dryRun.DryRun, dryRun.SkipNodes = true, true
		s.plan, err = client.Call(ctx, s.client, s.client.Deploy, dryRun)
	}
	return err
}

// platforms returns those that a service's image is needed for, by it and by the services that share it.
func (s *imageSender) platforms(service *tugv1.Service, sharers ...*tugv1.Service) (platforms []string) {
	for _, placed := range s.plan.Platforms {
		shares := slices.ContainsFunc(sharers, func(other *tugv1.Service) bool { return other.Name == placed.Service })
		if placed.Service == service.Name || shares {
			platforms = append(platforms, cmp.Or(service.Container.Platform, placed.Platform))
		}
	}
	slices.Sort(platforms)
	return slices.Compact(platforms)
}

// build stops when building ends. What it exports is read later, under ctx.
func (s *imageSender) build(ctx, building context.Context, service *tugv1.Service, sharers []*tugv1.Service) error {
	progress := func(line string) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.report(BuildOutput{Service: service.Name, Line: line})
	}
	platforms := s.platforms(service, sharers...)
	if len(platforms) == 0 {
		return nil
	}
	key, doubt := s.buildKey(building, service, platforms)
	if doubt == nil {
		if reused, err := s.reuse(building, service, key); err != nil {
			return err
		} else if reused {
			progress("the build is skipped, since nothing that goes into it has changed")
			return nil
		}
	}
	var built []string
	for _, platform := range platforms {
		progress("building for " + platform)
		ref, err := s.docker.Build(building, s.loaded.Source,
			s.loaded.Source.Services[service.Name], platform, s.request.Pull, progress)
		if err == nil && s.registry == "" {
			err = s.export(ctx, service, ref, platform)
		}
		if err != nil {
			return err
		}
		built = append(built, ref)
	}
	if doubt != nil {
		progress("the next deploy builds this again: " + doubt.Error())
	} else if after, _ := s.buildKey(building, service, platforms); after == key {
		// Otherwise a file or a base image has changed meanwhile, and the image may have either version.
		service.BuildKey = key
	}
	if s.registry == "" || s.request.DryRun {
		return nil
	}
	pinned, err := s.docker.Push(building, built, s.targets[service.Name], progress)
	service.Container.Image, service.PullPolicy = pinned, tugv1.PullPolicy_PULL_POLICY_UNSPECIFIED
	return err
}

func (s *imageSender) export(ctx context.Context, service *tugv1.Service, ref, platform string) error {
	delivery, err := s.docker.Export(ctx, ref, platform, s.loaded.Blobs)
	if err == nil {
		service.Deliveries = append(service.Deliveries, delivery)
	}
	return err
}

// addLogins attaches the user's Docker logins for the registries that nodes will pull from.
// Those written in the file win.
func (s *imageSender) addLogins(ctx context.Context, written []*tugv1.Login) {
	var registries []string
	for _, service := range s.request.Project.Services {
		if len(service.Deliveries) == 0 && service.PullPolicy != tugv1.PullPolicy_PULL_POLICY_NEVER {
			registries = append(registries, model.Registry(service.Container.Image))
		}
	}
	registries = slices.DeleteFunc(registries, func(registry string) bool {
		return slices.ContainsFunc(written, func(l *tugv1.Login) bool { return l.Registry == registry })
	})
	slices.Sort(registries)
	logins, notices := image.Logins(ctx, os.Environ(), slices.Compact(registries))
	logins = append(logins, written...)
	slices.SortFunc(logins, func(a, b *tugv1.Login) int { return strings.Compare(a.Registry, b.Registry) })
	s.request.Project.Logins = logins
	s.report(Notices(notices))
}
