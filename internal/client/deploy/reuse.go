package deploy

import (
	"context"
	"slices"

	"github.com/opencontainers/go-digest"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/client"
	"github.com/tugctl/tug/internal/image"
)

// buildKey returns the Service.build_key of a build for some platforms, or why it has none.
func (s *imageSender) buildKey(ctx context.Context, service *tugv1.Service, platforms []string) (string, error) {
	text := s.registry
	for _, platform := range platforms {
		inputs, err := s.docker.Inputs(ctx, s.loaded.Source, s.loaded.Source.Services[service.Name], platform, s.request.Pull)
		if err != nil {
			return "", err
		}
		text += " " + inputs
	}
	return digest.FromString(text).String(), nil
}

// reuse gives a service the image that the last good release has for it under a key, and reports whether there is one.
func (s *imageSender) reuse(ctx context.Context, service *tugv1.Service, key string) (bool, error) {
	if s.request.Pull || image.AlwaysBuilds(s.loaded.Source.Services[service.Name].Build) {
		return false, nil
	}
	query := &tugv1.GetInputsRequest{Project: s.request.Project.Name, Adopt: s.request.Adopt, BuildKeys: []string{key}}
	inputs, err := client.Call(ctx, s.client, s.client.GetInputs, query)
	i := slices.IndexFunc(inputs.GetBuilt(), func(built *tugv1.Service) bool { return built.Name == service.Name })
	if i < 0 {
		return false, err
	}
	switch built := inputs.Built[i]; {
	case s.registry == "" && len(built.Deliveries) > 0:
		service.Deliveries = built.Deliveries
	case s.registry != "" && s.docker.StillPushed(ctx, s.targets[service.Name], built.Container.GetImage()):
		service.Container.Image, service.PullPolicy = built.Container.Image, tugv1.PullPolicy_PULL_POLICY_UNSPECIFIED
	default:
		return false, nil
	}
	service.BuildKey = key
	return true, nil
}
