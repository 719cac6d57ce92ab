package blobs

import (
	"maps"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tugctl/tug/internal/blob"
	"github.com/tugctl/tug/internal/model"
)

// Of returns every blob of a cargo. It is an error if one is absent.
func (s *Store) Of(cargo model.Cargo) (map[string]bool, error) {
	files, err := s.Closure(cargo.Trees)
	if err != nil {
		return nil, err
	}
	all := map[string]bool{}
	maps.Copy(all, files)
	images := slices.Compact(slices.Sorted(slices.Values(cargo.Images)))
	for some := range slices.Chunk(images, blob.MaxDigests) {
		missing, err := s.Missing(some)
		if err != nil {
			return nil, err
		}
		if len(missing) > 0 {
			return nil, status.Errorf(codes.NotFound, "the controller lacks %s, a part of an image; deploy again from a machine that has the image", missing[0])
		}
	}
	for _, digest := range images {
		all[digest] = true
	}
	return all, nil
}
