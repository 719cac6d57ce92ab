package compose

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/tugctl/tug/internal/validate"
)

const givenTwice = " is given more than once, and the last wins"

var (
	// assignment matches a name, and what follows its value's closing quote if there is one.
	assignment = regexp.MustCompile(`(?ms)^[ \t]*(?:export[ \t]+)?([\w.-]+)[ \t]*[=:][ \t]*` +
		`(?:(?:"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')[ \t]*([^#\n]*))?[^\n]*`)
	rawAssignment = regexp.MustCompile(`(?m)^[ \t]*([\w.-]+)=()`)
)

// pitfalls describes the lines of a file that Compose's parser accepts, but that do not give what they seem to.
func pitfalls(text, format string) (notices []string) {
	pattern, seen := assignment, map[string]bool{}
	if format == "raw" {
		pattern = rawAssignment
	}
	for _, match := range pattern.FindAllStringSubmatch(text, -1) {
		name, afterQuote := match[1], match[2]
		if seen[name] {
			notices = append(notices, name+givenTwice)
		}
		if strings.TrimSpace(afterQuote) != "" {
			notices = append(notices, name+" ends at its closing quote, and the rest of the line is no part of it")
		}
		seen[name] = true
	}
	return sortedSet(notices)
}

// environmentPitfalls is pitfalls for the environment of each service and job in a document.
// It skips what is malformed, which the merge will report.
func environmentPitfalls(top *yaml.Node) (notices []string) {
	var document struct {
		Services, Jobs map[string]struct{ Environment yaml.Node }
	}
	_ = top.Decode(&document)
	all := map[string]struct{ Environment yaml.Node }{}
	maps.Copy(all, document.Services)
	maps.Copy(all, document.Jobs)
	for service, keys := range all {
		note := func(name, what string) {
			if validate.IsVariable(name) {
				notices = append(notices, service+": environment: "+name+what)
			}
		}
		var list []string
		_ = keys.Environment.Decode(&list)
		seen := map[string]bool{}
		for _, entry := range list {
			name, _, _ := strings.Cut(entry, "=")
			if seen[name] {
				note(name, givenTwice)
			}
			seen[name] = true
		}
		var values map[string]yaml.Node
		_ = keys.Environment.Decode(&values)
		for name, node := range values {
			if isRespelled(cmp.Or(node.Alias, &node)) {
				note(name, " is read as a number or a date, which changes how it is written; put the value in quotes")
			}
		}
	}
	return notices
}

// isRespelled reports whether a value reaches the container otherwise than it is written, as 0123 and 1.10 do.
func isRespelled(node *yaml.Node) bool {
	switch node.ShortTag() {
	case "!!int", "!!float", "!!timestamp":
		var value any
		return node.Decode(&value) == nil && fmt.Sprint(value) != node.Value
	}
	return false
}
