package deploy

import (
	"context"
	"fmt"
	"slices"
	"time"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/client"
	"github.com/tugctl/tug/internal/image"
	"github.com/tugctl/tug/internal/model"
)

// renewDeliveries gives the services that are not built the images that were sent last time, or this
// machine's newer ones. A deploy that is to pull goes to the registry first.
func (s *imageSender) renewDeliveries(ctx context.Context) error {
	for _, service := range s.request.Project.Services {
		last := lastDeliveries(s.inputs, service)
		pulls := s.request.Pull || service.PullPolicy == tugv1.PullPolicy_PULL_POLICY_ALWAYS
		if last == nil || !s.deploys(service) || pulls || len(service.Deliveries) > 0 || slices.Contains(s.loaded.Built, service.Name) {
			continue
		}
		// On a machine that lacks the image, as CI may, the service keeps its current image.
		service.Deliveries = last
		if !s.docker.Has(ctx, service.Container.Image) {
			continue
		}
		if err := s.deliver(ctx, service); err != nil {
			return fmt.Errorf("%s: %w", service.Name, err)
		}
	}
	return nil
}

// lastDeliveries returns what was sent under a service's image reference, for it or else for another.
func lastDeliveries(inputs *tugv1.GetInputsResponse, service *tugv1.Service) (found []*tugv1.Delivery) {
	for _, last := range inputs.GetDelivered() {
		if last.Container.Image == service.Container.Image && (found == nil || last.Name == service.Name) {
			found = last.Deliveries
		}
	}
	return found
}

// deliver sends a service's image from the user's Docker, unless the image that was sent last should stay.
func (s *imageSender) deliver(ctx context.Context, service *tugv1.Service) error {
	if err := s.loadPlan(ctx); err != nil {
		return err
	}
	ref, platforms := service.Container.Image, s.platforms(service)
	if service.Deliveries = lastDeliveries(s.inputs, service); len(platforms) == 0 {
		return nil
	}
	if len(service.Deliveries) > 0 {
		if keep, err := s.keepsDelivered(ctx, service, platforms[0]); keep || err != nil {
			return err
		}
	}
	service.Deliveries = nil
	for _, platform := range platforms {
		if err := s.export(ctx, service, ref, platform); err != nil {
			return err
		}
	}
	s.docker.NoteSent(ref, service.Deliveries[0].ConfigDigest)
	return nil
}

// keepsDelivered reports whether the user's Docker has another image than the service's deliveries, which must not
// replace them.
func (s *imageSender) keepsDelivered(ctx context.Context, service *tugv1.Service, platform string) (bool, error) {
	ref := service.Container.Image
	digest, err := s.docker.ConfigDigest(ctx, ref, platform)
	if err != nil || slices.ContainsFunc(service.Deliveries, func(d *tugv1.Delivery) bool { return d.ConfigDigest == digest }) {
		return false, err
	}
	local, err := s.docker.Describe(ctx, ref, platform)
	if err != nil {
		return false, err
	}
	running, err := s.running(ctx, service)
	if err != nil {
		return false, err
	}
	if local.InRegistry && local.Created.After(running.created) {
		return false, fmt.Errorf("this machine's %s is newer than the one that runs, but has been in a registry, "+
			"which may have a later one; "+
			"deploy with --pull, or give it a name of your own with `docker tag`, and put that in the file", ref)
	}
	reason := running.whyKeep(local)
	if reason != "" {
		s.report(Notices{
			fmt.Sprintf("%s keeps the image that it has, since this machine's %s %s", service.Name, ref, reason),
		})
	}
	return reason != "", nil
}

// deliveredImage is an image that was sent to the cluster, and is in use.
type deliveredImage struct {
	// created is when it was built, and deployed when a release first had it. Either may be zero.
	created, deployed time.Time
	// sentFromHere says that this machine's Docker has had it under the same name.
	sentFromHere bool
}

func (s *imageSender) running(ctx context.Context, service *tugv1.Service) (running deliveredImage, err error) {
	digest := service.Deliveries[0].ConfigDigest
	if created := s.inputs.ImagesCreated[digest]; created != nil {
		running.created = created.AsTime()
	}
	if running.sentFromHere = s.docker.HasSent(service.Container.Image, digest); running.sentFromHere {
		return running, nil
	}
	history, err := s.history(ctx)
	for _, release := range history {
		for _, id := range release.ImageIds {
			if id == digest {
				running.deployed = release.CreatedAt.AsTime()
			}
		}
	}
	return running, err
}

// history returns the project's releases, the newest first.
func (s *imageSender) history(ctx context.Context) ([]*tugv1.Release, error) {
	request := &tugv1.ListReleasesRequest{Project: s.request.Project.Name}
	response, err := client.Call(ctx, s.client, s.client.ListReleases, request)
	return response.GetReleases(), err
}

// whyKeep returns why another image of the same name on this machine must not replace it, or "".
func (running deliveredImage) whyKeep(local image.Local) string {
	const older = "is older; to run that one, build it again with --no-cache, or give it another tag"
	switch {
	case local.InRegistry:
		return "is a copy from a registry, and may be out of date; deploy with --pull to run the registry's"
	// This machine has moved the tag itself, so an older image is intended, as when a revert is built from the cache.
	case running.sentFromHere:
		return ""
	case local.Created.Before(running.created):
		return older
	// Two builds have the same time if it is fixed, or if they differ only in settings such as ENV.
	case local.Created.Equal(running.created) && local.Tagged.Unix() > 0 && local.Tagged.Before(running.deployed):
		return older
	}
	return ""
}

// sendMissing answers a release that failed for want of an image, if the user's Docker is the only place that has it.
// Nothing stands in for a registry's image: the node's trouble with that registry is what the user must hear of.
func (s *imageSender) sendMissing(ctx context.Context, failure *tugv1.Failure) (sent bool, err error) {
	failed := model.Service(s.request.Project, failure.GetService())
	if !failure.GetImageMissing() || failed == nil || len(failed.Deliveries) > 0 || !s.docker.Has(ctx, failed.Container.Image) {
		return false, nil
	}
	ref := failed.Container.Image
	if err := s.loadPlan(ctx); err != nil || len(s.platforms(failed)) == 0 {
		return false, err
	}
	local, err := s.docker.Describe(ctx, ref, s.platforms(failed)[0])
	if err != nil {
		return false, err
	}
	history, err := s.history(ctx)
	if err != nil {
		return false, err
	}
	if pin := pinOf(history, ref); local.InRegistry || pin != "" && pin != local.ID {
		return false, fmt.Errorf("%s comes from a registry, so this machine's copy, which may be out of date, "+
			"is not sent in its place; "+
			"to send the copy anyway, give it a name of your own with `docker tag`, and put that in the file", ref)
	}
	s.report(ImageFallback{Image: ref, Failure: failure})
	for _, service := range s.request.Project.Services {
		if service.Container.Image == ref && len(service.Deliveries) == 0 {
			if err := s.deliver(ctx, service); err != nil {
				return false, fmt.Errorf("%s: %w", service.Name, err)
			}
		}
	}
	return len(failed.Deliveries) > 0, nil
}

// pinOf returns the registry's digest that a reference had in the last release that succeeded, if any.
func pinOf(newestFirst []*tugv1.Release, ref string) string {
	i := slices.IndexFunc(newestFirst, func(r *tugv1.Release) bool {
		return r.State == tugv1.ReleaseState_RELEASE_STATE_SUCCEEDED
	})
	if i < 0 {
		return ""
	}
	for service, digest := range newestFirst[i].ImageDigests {
		if newestFirst[i].Images[service] == ref {
			return digest
		}
	}
	return ""
}
