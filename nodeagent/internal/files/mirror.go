package files

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/blob"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/internal/tree"
)

const (
	mirrorName = "lasting"
	// maxNamed is the most files that a message lists.
	maxNamed = 5
)

// inMirror returns where one of a project's paths is in its mirror: "x" at
// project/x, "../x" at up1/x, "../../x" at up2/x, and "~/x" at home/x.
func inMirror(name string) string {
	top, rest := "project", path.Clean(name)+"/"
	if inHome, ok := strings.CutPrefix(rest, "~/"); ok {
		top, rest = "home", inHome
	}
	for ups := 1; strings.HasPrefix(rest, "../"); ups++ {
		top, rest = fmt.Sprintf("up%d", ups), rest[len("../"):]
	}
	return path.Join(top, rest)
}

func within(name, folder string) bool { return strings.HasPrefix(name+"/", folder+"/") }

// display returns a mount's source as a Compose file has it.
func display(source string) string {
	if source == "." || !model.Within(source, ".") || strings.HasPrefix(source, "config:") || strings.HasPrefix(source, "secret:") {
		return fmt.Sprintf("%q", source)
	}
	return fmt.Sprintf("%q", "./"+source)
}

// isSettled reports whether a path can be bound as it is: it is there, behind no link, and no sync was cut short.
func isSettled(projectDir, name string) bool {
	root, err := os.OpenRoot(filepath.Join(projectDir, mirrorName))
	if err != nil {
		return false
	}
	defer root.Close()
	disk, at := newView(root), inMirror(name)
	return disk.stat(at) != nil && !disk.isLink(at) && !exists(filepath.Join(projectDir, journalName))
}

// mirror is a project's persistent directories, open under the project's lock.
// Containers write there, so every access goes through root.
type mirror struct {
	root       *os.Root
	projectDir string
	cache      *blob.Cache
	paths      []*tugv1.PathPlan
	shipped    record
}

func (s *Store) openMirror(project string, paths []*tugv1.PathPlan) (*mirror, error) {
	r := &mirror{projectDir: s.projectDir(project), cache: s.cache, paths: paths}
	dir := filepath.Join(r.projectDir, mirrorName)
	err := os.MkdirAll(dir, 0o700)
	if err != nil {
		return nil, err
	}
	if r.shipped, err = readRecord(filepath.Join(r.projectDir, recordName)); err != nil {
		return nil, err
	}
	journal, err := readRecord(filepath.Join(r.projectDir, journalName))
	if err != nil {
		return nil, err
	}
	if r.root, err = os.OpenRoot(dir); err != nil {
		return nil, err
	}
	if err := r.shipped.catchUp(journal, newView(r.root)); err != nil {
		r.close()
		return nil, err
	}
	return r, nil
}

// close removes the mirror if it is empty, so that a mere check leaves nothing.
func (r *mirror) close() {
	r.root.Close()
	os.Remove(r.root.Name())
}

func (r *mirror) onNode(name string) string { return filepath.Join(r.root.Name(), name) }

// plan returns what the controller says of one of the project's paths, or nil.
func (r *mirror) plan(name string) *tugv1.PathPlan {
	if i := slices.IndexFunc(r.paths, func(p *tugv1.PathPlan) bool { return p.Name == name }); i >= 0 {
		return r.paths[i]
	}
	return nil
}

// check says why the mounts cannot be applied, or why one of the needed paths cannot be used.
// Otherwise it returns the merges of the shipped ones, by source.
func (r *mirror) check(
	ctx context.Context, mounts []*tugv1.Mount, trees map[string]tree.Tree, needed []*tugv1.PathPlan,
) (map[string]*merge, error) {
	disk := newView(r.root)
	var problems []error
	merges, renewed, seen := map[string]*merge{}, map[string]bool{}, map[[2]string]bool{}
	conflicts, liveData := map[string]bool{}, map[string]bool{}
	for _, m := range mounts {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		if seen[[2]string{m.Source, m.Tree}] {
			continue
		}
		seen[[2]string{m.Source, m.Tree}] = true
		if err := r.checkSourcePath(disk, m); err != nil {
			problems = append(problems, err)
		} else if isShipped(m) {
			t := trees[m.Tree]
			merge, err := r.merge(disk, m, t)
			if err != nil {
				return nil, err
			}
			merges[m.Source] = merge
			maps.Copy(conflicts, merge.conflicts)
			maps.Copy(liveData, merge.liveData)
			// Moving a file away fixes a conflict, even if that file is the whole mount.
			was := r.shipped[inMirror(m.Source)]
			renewed[m.Source] = was.Kind == tree.File && !sameContent(was.Entry, t[0])
		}
	}
	for _, p := range needed {
		switch at := inMirror(p.Name); {
		case len(problems) > 0:
		case p.MustExist && disk.stat(at) == nil && !renewed[p.Name]:
			problems = append(problems, fmt.Errorf("%s has held data on this node, but %q is gone; "+
				"use `tugctl restore`, put it back, or start empty with `tugctl volume rm --forget %s`",
				display(p.Name), r.onNode(at), "./"+p.Name))
		case p.MustBeEmpty && newWrites(disk, nil, nil).under(at):
			problems = append(problems, fmt.Errorf("%s would be shipped, which hides the files in %q; "+
				"say in x-tug.paths whether it is data or ship",
				display(p.Name), r.onNode(at)))
		}
	}
	if disk.err != nil {
		return nil, disk.err
	}
	return merges, errors.Join(append(problems, r.conflictError(conflicts, liveData))...)
}

// checkSourcePath refuses a source that Docker would reach through a link, since that could lead anywhere on the node.
func (r *mirror) checkSourcePath(disk *view, m *tugv1.Mount) error {
	if m.Source != path.Clean(m.Source) || path.IsAbs(m.Source) {
		return fmt.Errorf("%q is not a clean relative path", m.Source)
	}
	at := inMirror(m.Source)
	for name := at; name != "."; name = path.Dir(name) {
		switch was := r.shipped[name]; {
		case name == at && isShipped(m) && was.Kind == tree.Link && disk.holds(at, was.Entry):
			// It came with an outer folder, and the sync replaces it.
		case disk.isLink(name):
			return fmt.Errorf("%s cannot be mounted, since %q on the node is a symbolic link; "+
				"put the real file or folder in its place", display(m.Source), r.onNode(name))
		case name != at && disk.stat(name) != nil && !disk.isFolder(name):
			return fmt.Errorf("%s cannot be mounted, since %q on the node is not a folder; move it away",
				display(m.Source), r.onNode(name))
		}
	}
	return nil
}

func (r *mirror) conflictError(conflicts, liveData map[string]bool) error {
	quoted := func(name string) string { return fmt.Sprintf("%q", r.onNode(name)) }
	var problems []error
	if len(conflicts) > 0 {
		problems = append(problems, fmt.Errorf("changed both on the node and in this release: %s; "+
			"to keep the node's version, copy it into "+
			"the project or mark its path as data in x-tug.paths; "+
			"to take the release's, pass --overwrite, which keeps a copy of the node's",
			listFirst(slices.Sorted(maps.Keys(conflicts)), quoted)))
	}
	if len(liveData) > 0 {
		problems = append(problems, fmt.Errorf("containers have written in %s, "+
			"and this release would change files there that git does not track; "+
			"say in x-tug.paths whether that folder is data or ship", listFirst(slices.Sorted(maps.Keys(liveData)), quoted)))
	}
	return errors.Join(problems...)
}

// listFirst lists the first few names, and counts the rest.
func listFirst(names []string, show func(string) string) string {
	var named []string
	for _, name := range names[:min(len(names), maxNamed)] {
		named = append(named, show(name))
	}
	if more := len(names) - len(named); more > 0 {
		named = append(named, fmt.Sprintf("and %d more", more))
	}
	return strings.Join(named, ", ")
}

// merge works out the sync of one shipped path.
func (r *mirror) merge(disk *view, m *tugv1.Mount, t tree.Tree) (*merge, error) {
	source, git := m.Source, r.trackingOf(m)
	at, want := inMirror(source), record{}
	for _, e := range t {
		name := path.Join(at, e.Path)
		e.Path = ""
		want[name] = entry{Entry: e, tracked: git.tracks(name), origin: fromRelease}
	}
	// An inner path that the tree lacks, or has as a link, is another mount's to look after.
	foreign := subtrees{}
	for _, p := range r.paths {
		inner := inMirror(p.Name)
		if inner == at || !within(inner, at) {
			continue
		}
		for name := path.Dir(inner); name != at; name = path.Dir(name) {
			if want[name].Kind == tree.Link {
				return nil, fmt.Errorf("%s lies behind a symbolic link in %s, which is also mounted; "+
					"mount it by its real path", display(p.Name), display(source))
			}
		}
		if kind := want[inner].Kind; kind == 0 || kind == tree.Link {
			foreign[inner] = true
			delete(want, inner)
		}
	}
	base := record{}
	for name, e := range r.shipped {
		if within(name, at) && !foreign.covers(name) {
			base[name] = e
		}
	}
	r.updateTracking(base, m)
	// A path that is missing or empty starts afresh. Elsewhere, what a container deleted stays deleted.
	if disk.stat(at) == nil || t[0].Kind == tree.Folder && disk.isFolder(at) && disk.holdsOnly(at, nil) {
		for name := range base {
			base[name] = entry{}
		}
	}
	return newMerge(disk, update{at: at, base: base, want: want, git: git, foreign: foreign, overwrite: r.plan(source).GetOverwrite()})
}
