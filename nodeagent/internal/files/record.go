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

// record has entries by their path in the mirror. The zero entry stands for nothing.
// It is stored as a gob, since JSON would alter names that are not UTF-8.
type record map[string]tree.Entry

func sameContent(a, b tree.Entry) bool {
	return a.Kind == b.Kind && a.Digest == b.Digest && a.Target == b.Target
}

func readRecord(path string) (record, error) {
	r := record{}
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return r, nil
	} else if err != nil {
		return nil, err
	}
	if err := gob.NewDecoder(bytes.NewReader(data)).Decode(&r); err != nil {
		return nil, fmt.Errorf("%s on the node is damaged (%w); delete it, and files that differ from the release will count as changed on the node", path, err)
	}
	return r, nil
}

func (r record) save(path string) error {
	var data bytes.Buffer
	if err := gob.NewEncoder(&data).Encode(r); err != nil {
		return err
	}
	if err := renameio.WriteFile(path, data.Bytes(), 0o600, renameio.WithTempDir(filepath.Dir(path))); err != nil {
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
		case disk.holds(name, e):
			if e.Kind != tree.Link {
				e.Mode = info.Mode().Perm()
			}
			r[name] = e
		}
	}
	return disk.err
}
