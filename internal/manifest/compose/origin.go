package compose

import (
	"context"
	"net/url"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tugctl/tug/internal/validate"
)

// Origin returns a line that tells one set of files and profiles from another, and is the same in every
// clone of a git repository. dir stands for the place of standard input.
func Origin(ctx context.Context, environ []string, dir string, paths, profiles []string) string {
	remotes := map[string]string{"": ""}
	describe := func(location string) string {
		top := workTree(location)
		if _, known := remotes[top]; !known {
			remotes[top] = git{environ}.remote(ctx, top)
		}
		way, err := filepath.Rel(top, location)
		if err != nil || remotes[top] == "" {
			return location
		}
		return remotes[top] + ":" + filepath.ToSlash(way)
	}
	names := make([]string, len(paths))
	for i, path := range paths {
		if path == "-" || path == StdinName {
			names[i] = StdinName + " in " + describe(dir)
		} else {
			names[i] = describe(path)
		}
	}
	origin := strings.Join(names, " + ")
	if len(profiles) > 0 {
		origin += " (profiles: " + strings.Join(slices.Sorted(slices.Values(profiles)), ", ") + ")"
	}
	return validate.Line(origin)
}

// remote returns where a work tree was cloned from, with no protocol, port or login, or "".
func (g git) remote(ctx context.Context, top string) string {
	found, err := g.run(ctx, top, "config", "-z", "--get", "remote.origin.url")
	if err != nil || len(found) != 1 {
		return ""
	}
	address := found[0]
	if strings.Contains(address, "://") {
		u, err := url.Parse(address)
		if err != nil {
			return ""
		}
		address = u.Hostname() + u.Path
	} else {
		// USER@HOST:PATH, or a folder.
		address = strings.Replace(address[strings.LastIndex(address, "@")+1:], ":", "/", 1)
	}
	return strings.TrimSuffix(strings.TrimSuffix(address, "/"), ".git")
}
