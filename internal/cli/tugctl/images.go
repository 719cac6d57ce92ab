package tugctl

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
	"github.com/tugctl/tug/internal/image"
	"github.com/tugctl/tug/internal/manifest/compose"
	"github.com/tugctl/tug/internal/model"
)

// parallelBuilds keeps a file with many builds from swamping a laptop.
const parallelBuilds = 4

// supplier gives a deploy's services the images that only the user's Docker can provide.
type supplier struct {
	*app
	client  *client
	docker  *image.Docker
	loaded  *compose.Result
	request *tugv1.DeployRequest
	// registry is where built images are pushed. With none they travel through the controller.
	registry string

	// placed is a dry run's answer, which tells the platforms and the release's number.
	placed *tugv1.DeployResponse
	// mu guards the log while builds run.
	mu sync.Mutex
}

// supply builds what the file asks for, and sends again the images that travelled
// last time.
func (s *supplier) supply(ctx context.Context, delivered []*tugv1.Service) error {
	if err := s.buildAll(ctx); err != nil {
		return err
	}
	for _, last := range delivered {
		service := model.Service(s.request.Project, last.Name)
		if s.request.Pull || service.GetContainer().GetImage() != last.Container.Image || len(service.Deliveries) > 0 || slices.Contains(s.loaded.Built, last.Name) {
			continue
		}
		// Whoever lacks the image, as CI may, leaves the service with the one that it has.
		service.Deliveries = last.Deliveries
		if present, _ := s.docker.Local(ctx, last.Container.Image); present {
			if err := s.send(ctx, service); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *supplier) buildAll(ctx context.Context) error {
	if len(s.loaded.Built) == 0 {
		return nil
	}
	if err := s.place(ctx); err != nil {
		return err
	}
	// Taken first, because a push rewrites the reference.
	sharers := map[string][]*tugv1.Service{}
	for _, name := range s.loaded.Built {
		for _, other := range s.request.Project.Services {
			if other.Container.Image == model.Service(s.request.Project, name).Container.Image && !slices.Contains(s.loaded.Built, other.Name) {
				sharers[name] = append(sharers[name], other)
			}
		}
	}
	builds, building := errgroup.WithContext(ctx)
	builds.SetLimit(parallelBuilds)
	for _, name := range s.loaded.Built {
		builds.Go(func() error {
			if err := s.build(ctx, building, model.Service(s.request.Project, name)); err != nil {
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

// place also finds what the cluster would refuse before minutes go into a build.
func (s *supplier) place(ctx context.Context) (err error) {
	if s.placed == nil {
		dryRun := proto.CloneOf(s.request)
		dryRun.DryRun, dryRun.SkipNodes = true, true
		s.placed, err = call(ctx, s.client, s.client.Deploy, dryRun)
	}
	return err
}

// platforms returns those that a service's image is needed for. A service with no replica needs none.
func (s *supplier) platforms(service *tugv1.Service) (platforms []string) {
	for _, placed := range s.placed.Platforms {
		if placed.Service == service.Name {
			platforms = append(platforms, cmp.Or(service.Container.Platform, placed.Platform))
		}
	}
	return slices.Compact(platforms)
}

// build stops when building ends. What it exports is read later, under ctx.
func (s *supplier) build(ctx, building context.Context, service *tugv1.Service) error {
	progress := func(line string) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.log.linef("  %s | %s", service.Name, line)
	}
	var built []string
	for _, platform := range s.platforms(service) {
		progress("building for " + platform)
		ref, err := s.docker.Build(building, s.loaded.Source, s.loaded.Source.Services[service.Name], platform, s.request.Pull, progress)
		if err == nil && s.registry == "" {
			err = s.export(ctx, service, ref, platform)
		}
		if err != nil {
			return err
		}
		built = append(built, ref)
	}
	if s.registry == "" || s.request.DryRun || len(built) == 0 {
		return nil
	}
	revision := s.placed.Release.Number
	if s.placed.Unchanged {
		revision++
	}
	target := fmt.Sprintf("%s/%s/%s:%d", s.registry, s.request.Project.Name, strings.ToLower(service.Name), revision)
	pinned, err := s.docker.Push(building, built, target, progress)
	service.Container.Image, service.PullPolicy = pinned, tugv1.PullPolicy_PULL_POLICY_UNSPECIFIED
	return err
}

func (s *supplier) export(ctx context.Context, service *tugv1.Service, ref, platform string) error {
	delivery, err := s.docker.Export(ctx, ref, platform, s.loaded.Blobs)
	if err == nil {
		service.Deliveries = append(service.Deliveries, delivery)
	}
	return err
}

// send makes a service's image travel from the user's Docker.
func (s *supplier) send(ctx context.Context, service *tugv1.Service) error {
	if err := s.place(ctx); err != nil {
		return err
	}
	service.Deliveries = nil
	for _, platform := range s.platforms(service) {
		if err := s.export(ctx, service, service.Container.Image, platform); err != nil {
			return fmt.Errorf("%s: %w", service.Name, err)
		}
	}
	return nil
}

// sendMissing answers a release that failed for want of an image, if the user's
// Docker is the only place that has it. An image that came from a named registry
// is not sent: the node's trouble with that registry is what the user must hear of.
func (s *supplier) sendMissing(ctx context.Context, failure *tugv1.Failure) (sent bool, err error) {
	failed := model.Service(s.request.Project, failure.GetService())
	if !failure.GetImageMissing() || failed == nil || len(failed.Deliveries) > 0 {
		return false, nil
	}
	ref := failed.Container.Image
	if present, pulled := s.docker.Local(ctx, ref); !present || (pulled && model.Registry(ref) != "docker.io") {
		return false, nil
	}
	s.log.linef("%s cannot get %s (%s), so it is sent from this machine's Docker", failure.Node, ref, failure.Diagnosis.GetMessage())
	for _, service := range s.request.Project.Services {
		if service.Container.Image == ref && len(service.Deliveries) == 0 {
			if err := s.send(ctx, service); err != nil {
				return false, err
			}
		}
	}
	return len(failed.Deliveries) > 0, nil
}

// addLogins attaches the user's Docker logins for the registries that nodes will pull from.
// Those written in the file win.
func (s *supplier) addLogins(ctx context.Context, written []*tugv1.Login) {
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
	s.log.notices(notices)
}
