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
	images := distinct(cargo.Images)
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

// IsAbsent reports whether an error of the store means that it does not have some blob.
func IsAbsent(err error) bool {
	return status.Code(err) == codes.NotFound || status.Code(err) == codes.DataLoss
}

// Stock is how much of a cargo a store has. Its digests are in order.
type Stock struct {
	Present, Absent []string
	// Partial means that a tree is absent, so that its files may be in neither list.
	Partial bool
}

// Stock is Of for a store that may lack blobs. Those present count as new again, as with Missing.
func (s *Store) Stock(cargo model.Cargo) (stock Stock, err error) {
	all := slices.Concat(cargo.Trees, cargo.Images)
	for _, digest := range distinct(cargo.Trees) {
		files, err := s.listed(digest)
		if IsAbsent(err) {
			stock.Partial = true
		} else if err != nil {
			return Stock{}, err
		}
		all = append(all, files...)
	}
	for some := range slices.Chunk(distinct(all), blob.MaxDigests) {
		missing, err := s.Missing(some)
		if err != nil {
			return Stock{}, err
		}
		for _, digest := range some {
			if _, absent := slices.BinarySearch(missing, digest); !absent {
				stock.Present = append(stock.Present, digest)
			}
		}
		stock.Absent = append(stock.Absent, missing...)
	}
	return stock, nil
}

func distinct(digests []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(digests)))
}
