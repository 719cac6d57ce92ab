package tree

import (
	"path"
	"slices"

	"github.com/tugctl/tug/internal/blob"
)

var placeholders = []string{".empty", ".gitignore", ".gitkeep", ".hgkeep", ".keep", ".placeholder"}

// IsPlaceholder reports whether a file has one of the names by which people keep an empty folder in git.
func IsPlaceholder(name string) bool { return slices.Contains(placeholders, path.Base(name)) }

var emptyFolder = Tree{{Path: ".", Kind: Folder, Mode: 0o755}}.encode()

// AddEmptyFolder adds the tree of an empty folder to a set of blobs, and returns its digest.
func AddEmptyFolder(into blob.Set) string { return into.AddBytes(emptyFolder) }

// IsEmptyFolder reports whether a digest is the one that AddEmptyFolder returns.
func IsEmptyFolder(digest string) bool { return digest == blob.Digest(emptyFolder) }
