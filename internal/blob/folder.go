package blob

import (
	"cmp"
	"errors"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sync/errgroup"
)

const (
	// incoming is the subfolder for files that are not yet whole.
	incoming = "incoming"
	// parallelSyncs lets the disk commit many small files at once.
	parallelSyncs = 32
)

// Folder is a flat folder in which a file appears whole and synced, or not at all.
type Folder struct{ dir string }

// OpenFolder creates the folder if need be, and clears away what a crash left.
// Only one process may use it.
func OpenFolder(dir string) (Folder, error) {
	if err := os.RemoveAll(filepath.Join(dir, incoming)); err != nil {
		return Folder{}, err
	}
	return Folder{dir}, os.MkdirAll(filepath.Join(dir, incoming), 0o700)
}

// Path returns where a file of that name is.
func (f Folder) Path(name string) string { return filepath.Join(f.dir, name) }

// Names lists the whole files.
func (f Folder) Names() (names []string, err error) {
	entries, err := os.ReadDir(f.dir)
	for _, entry := range entries {
		if entry.Type().IsRegular() {
			names = append(names, entry.Name())
		}
	}
	return names, err
}

// Batch adds files to a folder, syncing each while the next is written.
type Batch struct {
	folder Folder
	syncs  errgroup.Group
}

// Batch starts a batch, which the caller must finish.
func (f Folder) Batch() *Batch {
	b := &Batch{folder: f}
	b.syncs.SetLimit(parallelSyncs)
	return b
}

// Add writes one file, and leaves no trace of it if write fails.
func (b *Batch) Add(name string, write func(io.Writer) error) error {
	file, err := os.CreateTemp(b.folder.Path(incoming), "")
	if err != nil {
		return err
	}
	if err := write(file); err != nil {
		file.Close()
		os.Remove(file.Name())
		return err
	}
	b.syncs.Go(func() error {
		err := errors.Join(file.Sync(), file.Close())
		if err == nil {
			err = os.Rename(file.Name(), b.folder.Path(name))
		}
		if err != nil {
			os.Remove(file.Name())
		}
		return err
	})
	return nil
}

// Finish returns once every added file would survive a power cut.
func (b *Batch) Finish() error {
	failure := b.syncs.Wait()
	dir, err := os.Open(b.folder.dir)
	if err != nil {
		return err
	}
	defer dir.Close()
	return cmp.Or(failure, dir.Sync())
}
