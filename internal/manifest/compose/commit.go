package compose

import (
	"context"
	"strings"
)

// Commit returns the commit that is checked out around a folder, and whether a tracked file differs from it.
// It returns "" outside a work tree, and before the first commit.
func Commit(ctx context.Context, environ []string, dir string) (commit string, dirty bool, err error) {
	if workTree(dir) == "" {
		return "", false, nil
	}
	lines, err := git{environ}.run(ctx, dir,
		"--no-optional-locks", "status", "--porcelain=v2", "-z", "--branch", "--no-ahead-behind", "--untracked-files=no")
	if err != nil {
		return "", false, err
	}
	for _, line := range lines {
		if !strings.HasPrefix(line, "# ") {
			return commit, commit != "", nil
		}
		if name, ok := strings.CutPrefix(line, "# branch.oid "); ok && name != "(initial)" {
			commit = name
		}
	}
	return commit, false, nil
}
