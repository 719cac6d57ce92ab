package compose

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/internal/tree"
	"github.com/tugctl/tug/internal/validate"
)

const (
	unsettled = tugv1.PathKind_PATH_KIND_UNSPECIFIED
	ship      = tugv1.PathKind_PATH_KIND_SHIP
	data      = tugv1.PathKind_PATH_KIND_DATA
)

// settlePaths gives each path its kind, reads those that are shipped, and
// completes their mounts. p is x-tug.paths.
func (c *converter) settlePaths(ctx context.Context, p place, declared map[string]tugv1.PathKind) error {
	if n := max(len(c.paths), len(declared)); n > validate.MaxPaths {
		return fmt.Errorf("volumes: there are %d relative paths, and the limit is %d; mount their folders instead", n, validate.MaxPaths)
	}
	known := map[string]tugv1.PathKind{}
	maps.Copy(known, c.src.opts.PathKinds)
	maps.Copy(known, declared)

	var paths, undecided []*localPath
	for _, name := range slices.Sorted(maps.Keys(c.paths)) {
		local := c.paths[name]
		local.Declared = declared[name] != unsettled
		if local.classify(known); local.Kind == unsettled {
			undecided = append(undecided, local)
		}
		paths, c.project.Paths = append(paths, local), append(c.project.Paths, local.Path)
	}
	ignored := c.gitIgnored(ctx, undecided)
	for _, local := range undecided {
		if local.Kind = ship; ignored[local.Name] {
			local.Kind, local.why = data, "git ignores it"
		}
	}
	for _, local := range paths {
		known[local.Name] = local.Kind
	}
	c.checkDeclared(p, declared)

	for _, local := range paths {
		if err := ctx.Err(); err != nil {
			return err
		}
		c.complete(local, known)
	}
	for name := range validate.LastingPaths(c.project) {
		for _, m := range c.paths[name].mounts {
			m.Lasting = true
		}
	}
	return nil
}

// classify leaves the kind unsettled where only git can tell.
func (l *localPath) classify(known map[string]tugv1.PathKind) {
	if l.Kind = known[l.Name]; l.Kind != unsettled {
		if l.why = "it was first deployed so"; l.Declared {
			l.why = "x-tug.paths says so"
		}
		return
	}
	info, err := os.Stat(l.location)
	missing, isFolder := errors.Is(err, fs.ErrNotExist), err == nil && info.IsDir()
	switch outer := nearest(l.Name, known); {
	case known[outer] == data && (l.writable || isFolder):
		l.Kind, l.why = data, "it lies in "+spelled(outer)
	case missing && !l.required:
		l.Kind, l.why = data, "it is not on this machine"
	case !isFolder || !l.writable:
		l.Kind = ship
	case isEmpty(l.location):
		l.Kind, l.why = data, "it is empty"
	}
}

// nearest returns the innermost of the known paths around name, if any.
func nearest(name string, known map[string]tugv1.PathKind) (found string) {
	for outer := range known {
		if model.Within(name, outer) && (found == "" || model.Within(outer, found)) {
			found = outer
		}
	}
	return found
}

func isEmpty(dir string) bool {
	f, err := os.Open(dir)
	if err != nil {
		return false
	}
	defer f.Close()
	_, err = f.ReadDir(1)
	return errors.Is(err, io.EOF)
}

// checkDeclared finds entries that have no effect, since a misspelt one could ship a database.
func (c *converter) checkDeclared(p place, declared map[string]tugv1.PathKind) {
	for _, name := range slices.Sorted(maps.Keys(declared)) {
		switch {
		case c.paths[name] != nil:
		case declared[name] == data && slices.ContainsFunc(c.project.Paths, func(mounted *tugv1.Path) bool {
			return model.Within(mounted.Name, name) || model.Within(name, mounted.Name)
		}):
		case len(c.disabled) > 0:
			p.noticef("no enabled service mounts %s", spelled(name))
		default:
			p.failf("no service mounts %s; check its spelling, or remove it", spelled(name))
		}
	}
}

// complete fills in the mounts of a path that has its kind, and tells the user of it.
func (c *converter) complete(local *localPath, known map[string]tugv1.PathKind) {
	mountType, digest, notice := tugv1.MountType_MOUNT_TYPE_DATA, "", "data, a lasting folder on the node"
	if local.Kind == ship {
		mountType, digest, notice = tugv1.MountType_MOUNT_TYPE_SHIPPED, c.scan(local, known), "shipped with the release"
	}
	for _, m := range local.mounts {
		m.Type, m.Tree = mountType, digest
	}
	if local.why != "" {
		notice += ", since " + local.why
	}
	c.report.notice(spelled(local.Name) + ": " + notice)
}

// unread stands for a tree that has been reported, so that validation need not add that it is missing.
var unread = "sha256:" + strings.Repeat("0", 64)

func (c *converter) scan(local *localPath, known map[string]tugv1.PathKind) (digest string) {
	if _, err := os.Stat(local.location); errors.Is(err, fs.ErrNotExist) {
		local.user.failf("%s is to be shipped, but is missing; put it back, or make it data in x-tug.paths", spelled(local.Name))
		return unread
	}
	var exclude []string
	for name, kind := range known {
		if kind != data {
			continue
		}
		// By location, since "..", "." and "~" can be names for the same folders.
		if inner, ok := c.inside(local.location, name); ok {
			exclude = append(exclude, inner)
		}
	}
	digest, err := tree.Scan(local.location, sortedSet(exclude), c.blobs)
	if err != nil {
		local.user.failf("%s cannot be shipped: %v; if it belongs on the node, make it data in x-tug.paths", spelled(local.Name), err)
		return unread
	}
	return digest
}

// inside returns the way from dir down to the path of that name, if there is one.
func (c *converter) inside(dir, name string) (string, bool) {
	_, location, ok := c.locate(place{report: new(report)}, spelled(name))
	relative, err := filepath.Rel(dir, location)
	return filepath.ToSlash(relative), ok && err == nil && relative != "." && filepath.IsLocal(relative)
}
