// Package imagesource reads which registries have had an image, from what Docker's containerd store saves of it.
package imagesource

import (
	"slices"
	"strings"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// sourceAnnotation, followed by a registry's host, lists the repositories there that have had an image.
const sourceAnnotation = "containerd.io/distribution.source."

// InIndex reads from the index of a saved archive which repositories
// the image was pulled from or pushed to. Each is HOST/PATH, with no port.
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
