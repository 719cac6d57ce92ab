package compose

import (
	"slices"
	"strings"

	"github.com/tugctl/tug/internal/validate"
)

// Origin returns a line that tells one set of files and profiles from another. dir stands for the place of standard input.
func Origin(dir string, paths, profiles []string) string {
	names := slices.Clone(paths)
	for i, path := range names {
		if path == "-" || path == StdinName {
			names[i] = StdinName + " in " + dir
		}
	}
	origin := strings.Join(names, " + ")
	if len(profiles) > 0 {
		origin += " (profiles: " + strings.Join(slices.Sorted(slices.Values(profiles)), ", ") + ")"
	}
	return validate.Line(origin)
}
