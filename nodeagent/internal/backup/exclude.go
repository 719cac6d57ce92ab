package backup

import (
	"path"
	"slices"
	"strings"

	"github.com/tugctl/tug/internal/restic"
)

// resticPatterns turns patterns in the manner of .gitignore into restic's, for the tree at root. None matches the root
// or anything outside it. restic cannot tell a folder from a file, so a pattern for folders leaves them in, empty.
func resticPatterns(root string, exclude []string) (patterns []string) {
	for _, line := range exclude {
		line, onlyFolders := strings.CutSuffix(line, "/")
		if !strings.Contains(line, "/") {
			line = "**/" + line
		}
		elements := strings.Split(strings.ReplaceAll(strings.TrimPrefix(line, "/"), "[!", "[^"), "/")
		if slices.ContainsFunc(elements, matchesNoName) {
			continue
		}
		if elements[len(elements)-1] == "**" {
			elements[len(elements)-1] = "*"
		}
		if onlyFolders {
			elements = append(elements, "*")
		}
		patterns = append(patterns, path.Join(restic.Literal(root), path.Join(elements...)))
	}
	return patterns
}

func matchesNoName(element string) bool {
	_, malformed := path.Match(element, "")
	return malformed != nil || element == "" || element == "." || element == ".."
}
