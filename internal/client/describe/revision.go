package describe

import (
	"fmt"
	"strings"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// maxHeadline is in characters.
const maxHeadline = 72

// Commit abbreviates a commit as `git describe --always --dirty` does. It is "" if there is none.
func Commit(r *tugv1.Revision) string {
	short := fmt.Sprintf("%.7s", r.GetCommit())
	if r.GetDirty() {
		return short + "-dirty"
	}
	return short
}

// Headline quotes the start of a deploy's message, so that it cannot pass for Tug's own words. It is "" if there is none.
func Headline(r *tugv1.Revision) string {
	line, _, _ := strings.Cut(r.GetMessage(), "\n")
	if line == "" {
		return ""
	}
	if characters := []rune(line); len(characters) > maxHeadline {
		line = string(characters[:maxHeadline]) + "..."
	}
	return fmt.Sprintf("%q", line)
}
