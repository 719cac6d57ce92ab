package files

import (
	"bytes"
	"encoding/gob"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"

	"github.com/tugctl/tug/internal/tree"
)

const (
	// recordName holds what was last shipped to each place in the mirror.
	recordName = "shipped"
	// journalName holds what a sync is about to put there, until the record says so.
	journalName = "shipping"
)

// origin says how a place came to hold the content that a release has for it.
type origin byte

const (
	// unknownOrigin is that of whatever Tug's first release recorded.
	unknownOrigin origin = iota
	// fromRelease means that a sync wrote it.
	fromRelease
	// fromNode means that it was there already, or has since been data. A container may have written it.
	fromNode
)

// entry is what a release had at a place. The zero entry stands for nothing.
type entry struct {
	tree.Entry
	// tracked means that git is known to have tracked it.
	tracked bool
	origin  origin
}

// record has entries by their path in the mirror.
type record map[string]entry

// storedEntry is an entry on disk, in a gob, since JSON would alter names that are not UTF-8.
// A gob matches fields by name, so these names must stay.
type storedEntry struct {
	Kind           tree.Kind
	Mode           fs.FileMode
	Size           int64
	Digest, Target string
	Tracked        bool
	Origin         origin
}

func sameContent(a, b tree.Entry) bool {
	return a.Kind == b.Kind && a.Digest == b.Digest && a.Target == b.Target
}

func readRecord(path string) (record, error) {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return record{}, nil
	} else if err != nil {
		return nil, err
	}
	r, err := decodeRecord(data)
	if err != nil {
		return nil, fmt.Errorf("%s on the node is damaged (%w); "+
			"delete it, and files that differ from the release will count as changed on the node", path, err)
	}
	return r, nil
}

func decodeRecord(data []byte) (record, error) {
	var stored map[string]storedEntry
	if err := gob.NewDecoder(bytes.NewReader(data)).Decode(&stored); err != nil {
		return nil, err
	}
	r := record{}
	for name, e := range stored {
		content := tree.Entry{Kind: e.Kind, Mode: e.Mode, Size: e.Size, Digest: e.Digest, Target: e.Target}
		r[name] = entry{Entry: content, tracked: e.Tracked, origin: e.Origin}
	}
	return r, nil
}

func (r record) encode() ([]byte, error) {
	stored := map[string]storedEntry{}
	for name, e := range r {
		stored[name] = storedEntry{e.Kind, e.Mode, e.Size, e.Digest, e.Target, e.tracked, e.origin}
	}
	var data bytes.Buffer
	err := gob.NewEncoder(&data).Encode(stored)
	return data.Bytes(), err
}

func (r record) save(path string) error {
	data, err := r.encode()
	if err != nil {
		return err
	}
	if err := renameio.WriteFile(path, data, 0o600, renameio.WithTempDir(filepath.Dir(path))); err != nil {
		return err
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer dir.Close()
	return dir.Sync()
}

// catchUp adds the steps that an interrupted sync had taken, lest they pass for a container's changes.
func (r record) catchUp(journal record, disk *view) error {
	for name, e := range journal {
		switch info := disk.stat(name); {
		case info == nil:
			delete(r, name)
		case disk.holds(name, e.Entry):
			if e.Kind != tree.Link {
				e.Mode = info.Mode().Perm()
			}
			r[name] = e
		}
	}
	return disk.err
}
