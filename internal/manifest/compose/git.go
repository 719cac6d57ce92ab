package compose

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// errNoWorkTree means that a path is in no git work tree, so that there is nothing to ask.
var errNoWorkTree = errors.New("it is not in a git work tree")

// gitFiles is what git says of the files at and below one path, by their slash paths from there. It ignores the rest.
type gitFiles struct {
	// tracked includes each submodule that is not checked out.
	tracked []string
	// loose is neither tracked nor ignored. A work tree inside this one is listed as its folder.
	loose []string
}

// git is the git program, with the user's environment.
type git struct{ environ []string }

// run returns the names that a command prints.
func (g git) run(ctx context.Context, dir string, args ...string) ([]string, error) {
	environ := g.environ
	if environ == nil {
		environ = os.Environ()
	}
	cmd := exec.CommandContext(ctx, "git", args...)
	// A hook sets these, and they would make git take any folder for the top of the hook's work tree.
	cmd.Dir, cmd.Env = dir, slices.DeleteFunc(slices.Clone(environ), func(variable string) bool {
		name, _, _ := strings.Cut(variable, "=")
		return name == "GIT_DIR" || name == "GIT_WORK_TREE" || name == "GIT_INDEX_FILE"
	})
	out, err := cmd.Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && len(exit.Stderr) > 0 {
		cause, _, _ := strings.Cut(string(exit.Stderr), "\n")
		err = errors.New(cause)
	}
	return strings.FieldsFunc(string(out), func(r rune) bool { return r == 0 }), err
}

// ignores reports whether git is known to ignore a path itself, even if that is a link.
func (g git) ignores(ctx context.Context, location string) bool {
	dir := filepath.Dir(location)
	if workTree(dir) == "" {
		return false
	}
	// Without the prefix, git would read a leading colon as a pattern's.
	_, err := g.run(ctx, dir, "check-ignore", "-q", "./"+filepath.Base(location))
	return err == nil
}

// files asks the work tree that a path is really in, which may be a submodule or lie beyond a link.
func (g git) files(ctx context.Context, location string) (*gitFiles, error) {
	location, err := filepath.EvalSymlinks(location)
	if err != nil {
		return nil, err
	}
	// Git runs above the path if it can, since a database's folder may be closed to the user.
	dir, name := filepath.Dir(location), filepath.Base(location)
	switch workTree(location) {
	case "":
		return nil, errNoWorkTree
	case location:
		dir, name = location, "."
	}
	list := func(flags ...string) ([]string, error) {
		names, err := g.run(ctx, dir, slices.Concat([]string{"--literal-pathspecs", "ls-files", "-z"}, flags, []string{"--", name})...)
		for i, listed := range names {
			if names[i] = strings.TrimSuffix(listed, "/"); names[i] == name {
				names[i] = "."
			} else {
				names[i] = strings.TrimPrefix(names[i], name+"/")
			}
		}
		return names, err
	}
	files := &gitFiles{}
	if files.tracked, err = list("--cached", "--recurse-submodules"); err != nil {
		return nil, err
	}
	if files.loose, err = list("--others", "--exclude-standard"); err != nil {
		return nil, err
	}
	return files, nil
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
