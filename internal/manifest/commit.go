package manifest

import (
	"context"
	"path/filepath"

	"github.com/tugctl/tug/internal/manifest/compose"
)

// Commit is compose.Commit for the folder of the first file that is named, or else for the folder of the search.
// It may run at the same time as Load.
func (s *Source) Commit(ctx context.Context) (commit string, dirty bool, err error) {
	dir := s.opts.Dir
	if len(s.opts.Files) > 0 {
		if first := filepath.Dir(s.opts.Files[0]); filepath.IsAbs(first) {
			dir = first
		} else {
			dir = filepath.Join(dir, first)
		}
	}
	return compose.Commit(ctx, s.opts.Environ, dir)
}
