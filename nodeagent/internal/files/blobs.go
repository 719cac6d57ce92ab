package files

import (
	"context"
	"fmt"
	"slices"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/blob"
	"github.com/tugctl/tug/internal/tree"
)

// load brings the shipped mounts' blobs into the cache, and returns their trees by digest.
func (s *Store) load(ctx context.Context, project string, mounts []*tugv1.Mount) (map[string]tree.Tree, error) {
	var manifests, content []string
	for _, m := range mounts {
		if isShipped(m) {
			manifests = append(manifests, m.Tree)
		}
	}
	if err := s.fetchMissing(ctx, project, manifests); err != nil {
		return nil, err
	}
	trees := map[string]tree.Tree{}
	for _, m := range mounts {
		if isShipped(m) && trees[m.Tree] == nil {
			t, err := readTree(s.cache, m.Tree)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", display(m.Source), err)
			}
			trees[m.Tree], content = t, append(content, t.Digests()...)
		}
	}
	return trees, s.fetchMissing(ctx, project, content)
}

func (s *Store) fetchMissing(ctx context.Context, project string, digests []string) error {
	slices.Sort(digests)
	missing := slices.DeleteFunc(slices.Compact(digests), s.cache.Has)
	if len(missing) == 0 {
		return nil
	}
	if err := s.fetch(ctx, project, missing); err != nil {
		return fmt.Errorf("fetching shipped files: %w", err)
	}
	return nil
}

func readTree(cache *blob.Cache, digest string) (tree.Tree, error) {
	manifest, err := cache.Open(digest)
	if err != nil {
		return nil, err
	}
	defer manifest.Close()
	return tree.Read(manifest)
}

// Blobs returns what the cache must keep for these mounts to be applied without a controller.
func (s *Store) Blobs(mounts []*tugv1.Mount) (map[string]bool, error) {
	keep, seen := map[string]bool{}, map[string]bool{}
	for _, m := range mounts {
		if !isShipped(m) || seen[m.Tree] {
			continue
		}
		keep[m.Tree], seen[m.Tree] = true, true
		if !s.cache.Has(m.Tree) {
			continue
		}
		t, err := readTree(s.cache, m.Tree)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", display(m.Source), err)
		}
		for _, digest := range t.Digests() {
			keep[digest] = true
		}
	}
	return keep, nil
}
