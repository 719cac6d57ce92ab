package api

import (
	"slices"

	"github.com/tugctl/tug/controller/internal/blobs"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// builtWith returns the images of a project, which may be nil, that were built under one of some keys and are still whole.
// A key never leaves the controller, since it would let its holder test guesses of a build's arguments and secrets.
func builtWith(stored *blobs.Store, project *tugv1.Project, keys []string) (built []*tugv1.Service) {
	for _, s := range project.GetServices() {
		if s.BuildKey == "" || !slices.Contains(keys, s.BuildKey) {
			continue
		}
		var digests []string
		for _, delivery := range s.Deliveries {
			digests = append(append(digests, delivery.ConfigDigest), delivery.Layers...)
		}
		if missing, err := stored.Missing(digests); err == nil && len(missing) == 0 {
			built = append(built, &tugv1.Service{Name: s.Name, Container: &tugv1.ContainerSpec{Image: s.Container.Image}, Deliveries: s.Deliveries})
		}
	}
	return built
}
