// Package imagesource tells whether an image came from a registry, in the same way for tugctl and for the agent.
// Docker's containerd store makes that hard, since it shows a digest for every tag.
package imagesource

import (
	"context"
	"net/url"
	"slices"
	"strings"

	"github.com/distribution/reference"
	"github.com/docker/docker/api/types/image"
	"github.com/docker/docker/client"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// sourceAnnotation, followed by a registry's host, lists the repositories there that have had an image.
const sourceAnnotation = "containerd.io/distribution.source."

// InIndex reads from the index of a saved archive which repositories
// the image was pulled from or pushed to. Each is HOST/PATH, with no port.
// BuildKit also adds the name under which it has used an image as a base: see MadeLocally.
func InIndex(index ocispec.Index) (sources []string) {
	for _, manifest := range index.Manifests {
		for key, paths := range manifest.Annotations {
			if host, ok := strings.CutPrefix(key, sourceAnnotation); ok {
				for path := range strings.SplitSeq(paths, ",") {
					sources = append(sources, host+"/"+path)
				}
			}
		}
	}
	slices.Sort(sources)
	return sources
}

// Include reports whether a reference's repository is among sources from InIndex. An ID has no repository.
func Include(sources []string, ref string) bool {
	named, err := reference.ParseNormalizedNamed(ref)
	if err != nil {
		return false
	}
	host := url.URL{Host: reference.Domain(named)}
	return slices.Contains(sources, host.Hostname()+"/"+reference.Path(named))
}

// MadeLocally reports whether an image in the containerd store is sure not to have come from a reference's repository,
// whatever its sources say. It saves nothing. It can tell only for a name without a slash: no user can push to one of
// Docker's official repositories, so an image that was built, committed or loaded here has never been there.
func MadeLocally(ctx context.Context, api client.ImageAPIClient, id, ref string) (bool, error) {
	if named, err := reference.ParseNormalizedNamed(ref); err == nil && strings.Contains(reference.FamiliarName(named), "/") {
		return false, nil
	}
	found, err := api.ImageInspect(ctx, id)
	if err != nil || found.Descriptor == nil {
		return false, err
	}
	if IsIndex(found.Descriptor.MediaType) {
		// A pull fetches only one of the platforms that an official image has.
		found, err = api.ImageInspect(ctx, id, client.ImageInspectWithManifests(true))
		return err == nil && !slices.ContainsFunc(found.Manifests, func(m image.ManifestSummary) bool { return !m.Available }), err
	}
	// A pull gives neither a parent nor annotations. A load keeps those of the archive, sources included.
	committed := found.Parent != "" //nolint:staticcheck // Deprecated with the classic builder, but a commit sets it too.
	own := ocispec.Index{Manifests: []ocispec.Descriptor{*found.Descriptor}}
	return committed || len(found.Descriptor.Annotations) > 0 && len(InIndex(own)) == 0, nil
}
