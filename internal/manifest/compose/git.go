package compose

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// gitIgnored returns the names of the folders that the project's work tree ignores.
func (c *converter) gitIgnored(ctx context.Context, folders []*localPath) map[string]bool {
	root := workTree(c.src.projectDir())
	names := map[string]string{}
	var questions []string
	for _, local := range folders {
		if relative, err := filepath.Rel(root, local.location); root != "" && err == nil && filepath.IsLocal(relative) && relative != "." {
			// Without the prefix, git would read a leading colon as a pattern's.
			question := "./" + filepath.ToSlash(relative)
			questions, names[question] = append(questions, question), local.Name
		}
	}
	ignored := map[string]bool{}
	var ask func(questions []string)
	ask = func(questions []string) {
		git := exec.CommandContext(ctx, "git", "check-ignore", "-z", "--stdin")
		git.Dir, git.Env, git.Stdin = root, c.src.opts.Environ, strings.NewReader(strings.Join(questions, "\x00"))
		out, err := git.Output()
		// Git exits with 1 if it ignores none, and gives up at a path that is
		// beyond a symbolic link or in a submodule.
		if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.ExitCode() > 1 {
			if half := len(questions) / 2; half > 0 {
				ask(questions[:half])
				ask(questions[half:])
			} else {
				cause, _, _ := strings.Cut(string(exit.Stderr), "\n")
				c.report.notice(spelled(names[questions[0]]) + ": git cannot say whether it is ignored: " + cause)
			}
		}
		for answer := range strings.SplitSeq(string(out), "\x00") {
			ignored[names[answer]] = true
		}
	}
	if len(questions) > 0 {
		ask(questions)
	}
	return ignored
}

// workTree returns the top of the git work tree that holds dir, if any.
func workTree(dir string) string {
	for {
		if _, err := os.Lstat(filepath.Join(dir, ".git")); err == nil {
			return dir
		}
		parent := filepath.Dir(dir)
		if parent == dir {
			return ""
		}
		dir = parent
	}
}
