package model

import (
	"slices"
	"strings"
)

// MatchesProject reports whether a project is among a credential's names and patterns. A pattern ends in "*", which
// stands for one or more characters other than "_". The names of volumes and networks go on from their project's with
// a "_", so a match could otherwise pass for a part of another project.
func MatchesProject(patterns []string, project string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		prefix, open := strings.CutSuffix(pattern, "*")
		if !open {
			return pattern == project
		}
		rest, begins := strings.CutPrefix(project, prefix)
		return begins && rest != "" && !strings.Contains(rest, "_")
	})
}
