package rsync

import (
	"path"
	"slices"
	"strings"
)

// pattern is one line in the manner of .gitignore.
type pattern struct {
	// elements match a path's elements in turn, and "**" matches any number of them.
	elements []string
	onlyDirs bool
}

type patterns []pattern

func parsePatterns(lines []string) (all patterns) {
	for _, line := range lines {
		line, onlyDirs := strings.CutSuffix(line, "/")
		if !strings.Contains(line, "/") {
			line = "**/" + line
		}
		if strings.HasSuffix(line, "/**") { // What is inside a directory, and not the directory.
			line += "/*"
		}
		line = strings.ReplaceAll(strings.TrimPrefix(line, "/"), "[!", "[^")
		all = append(all, pattern{elements: strings.Split(line, "/"), onlyDirs: onlyDirs})
	}
	return all
}

// match reports whether a path is excluded. It does not ask whether a directory above it is.
func (all patterns) match(inside string, isDir bool) bool {
	return slices.ContainsFunc(all, func(p pattern) bool {
		return (isDir || !p.onlyDirs) && matchElements(p.elements, strings.Split(inside, "/"))
	})
}

func matchElements(elements, names []string) bool {
	switch {
	case len(elements) == 0:
		return len(names) == 0
	case elements[0] == "**":
		return matchElements(elements[1:], names) || len(names) > 0 && matchElements(elements, names[1:])
	case len(names) == 0:
		return false
	}
	matched, _ := path.Match(elements[0], names[0]) // A malformed pattern excludes nothing.
	return matched && matchElements(elements[1:], names[1:])
}
