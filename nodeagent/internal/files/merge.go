package files

import (
	"io/fs"
	"maps"
	"path"
	"slices"

	"github.com/tugctl/tug/internal/tree"
)

// merge is how to take one shipped path from what was last shipped to what is
// wanted, around what containers have done. Working it out changes nothing.
type merge struct {
	disk       *view
	base, want record

	// remove has the places to empty first, and put what to make there or elsewhere.
	remove map[string]bool
	put    record
	// chmod has the entries whose content stays.
	chmod record
	// conflicts has the places that changed on both sides.
	conflicts map[string]bool
}

func newMerge(disk *view, base, want record) (*merge, error) {
	m := &merge{disk: disk, base: base, want: want, remove: map[string]bool{}, put: record{}, chmod: record{}, conflicts: map[string]bool{}}
	for _, name := range slices.Backward(slices.Sorted(maps.Keys(base))) {
		was := base[name]
		if !sameContent(was, want[name]) && disk.holds(name, was) && (was.Kind != tree.Folder || disk.holdsOnly(name, m.remove)) {
			m.remove[name] = true
		}
	}
	for _, name := range slices.Sorted(maps.Keys(want)) {
		was, e := base[name], want[name]
		switch {
		case !sameContent(was, e) && !disk.holds(name, e):
			m.place(name)
		case e.Kind != tree.Link && (was.Kind != e.Kind || was.Mode != e.Mode) && m.hasKind(name, e.Kind):
			m.chmod[name] = e
		}
	}
	return m, disk.err
}

func (m *merge) hasKind(name string, kind tree.Kind) bool {
	info := m.disk.stat(name)
	return info != nil && (kind == tree.Folder && info.IsDir() || kind == tree.File && info.Mode().IsRegular())
}

// place puts a wanted entry, and the folders above it if a container has deleted them.
func (m *merge) place(name string) {
	if m.disk.stat(name) != nil && !m.remove[name] {
		m.conflicts[name] = true
		return
	}
	m.put[name] = m.want[name]
	parent := path.Dir(name)
	if _, wanted := m.want[parent]; wanted && m.put[parent].Kind == 0 && !m.disk.isFolder(parent) {
		m.place(parent)
	}
}

// replaced returns the file that a new one takes the place of, or nil.
func (m *merge) replaced(name string) fs.FileInfo {
	if m.put[name].Kind == tree.File && m.hasKind(name, tree.File) {
		return m.disk.stat(name)
	}
	return nil
}

// mode returns the mode to put an entry with: a container's own choice lasts until the release makes another.
func (m *merge) mode(name string) fs.FileMode {
	e := m.put[name]
	if old := m.replaced(name); old != nil && m.base[name].Mode == e.Mode {
		return old.Mode().Perm()
	}
	return workable(e.Mode, e.Kind == tree.Folder)
}

// journal returns what each place that the merge touches will hold.
func (m *merge) journal() record {
	journal := record{}
	for name := range m.remove {
		journal[name] = tree.Entry{}
	}
	maps.Copy(journal, m.put)
	maps.Copy(journal, m.chmod)
	return journal
}
