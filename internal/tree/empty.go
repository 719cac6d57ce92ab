package tree

import (
	"io/fs"
	"sync"

	"github.com/tugctl/tug/internal/blob"
)

var emptyFiles = sync.OnceValue(func() map[string]bool {
	digests := map[string]bool{}
	for mode := range fs.ModePerm + 1 {
		digests[FromBytes(nil, mode, blob.Set{})] = true
	}
	return digests
})

// IsEmptyFile reports whether a digest is that of a tree of one empty file, whatever its mode.
func IsEmptyFile(digest string) bool { return emptyFiles()[digest] }
