// Package datadir is the agent's data folder: its lock, its layout and the
// version of its format.
package datadir

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/google/renameio/v2"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/dirlock"
	"github.com/tugctl/tug/internal/nodestore"
)

// The version of everything in the folder is firstFormat, until the node encrypts its overlay.
const (
	firstFormat = 1
	format      = 2
)

// Dir is a data folder that this process has locked.
type Dir struct {
	path   string
	unlock func()

	mu    sync.Mutex
	state state
}

// state is the content of state.json.
type state struct {
	Format     int          `json:"format"`
	Epoch      *tugv1.Epoch `json:"epoch,omitempty"`
	JoinedWith string       `json:"joinedWith,omitempty"`
}

// Open makes the folder if need be, and locks it until Close.
func Open(path string) (*Dir, error) {
	if path == "" {
		return nil, errors.New("the agent needs a data folder; name one with --data-dir")
	}
	// Docker mounts hosts files from here, and takes only absolute paths.
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	unlock, err := dirlock.Acquire(path)
	if err != nil {
		return nil, err
	}
	d := &Dir{path: path, unlock: unlock}
	if err := d.open(); err != nil {
		d.Close()
		return nil, fmt.Errorf("data folder %s: %w", path, err)
	}
	return d, nil
}

func (d *Dir) open() error {
	if err := os.MkdirAll(d.plans(), 0o700); err != nil {
		return err
	}
	if err := os.Chmod(d.path, 0o700); err != nil {
		return err
	}
	// A plan that a crash left half written may hold secrets.
	unfinished, _ := fs.Glob(os.DirFS(d.plans()), ".*")
	for _, name := range unfinished {
		_ = os.Remove(filepath.Join(d.plans(), name))
	}
	if err := ReadJSON(d.statePath(), &d.state); errors.Is(err, fs.ErrNotExist) {
		return d.SaveEpoch(nil)
	} else if err != nil {
		return err
	}
	if d.state.Format > format {
		return fmt.Errorf("it has format %d, and this tugd reads only up to %d; upgrade tugd", d.state.Format, format)
	}
	return nil
}

// Close releases the lock.
func (d *Dir) Close() { d.unlock() }

// Epoch returns the newest epoch that the node has obeyed, or nil.
func (d *Dir) Epoch() *tugv1.Epoch { return d.state.Epoch }

// SaveEpoch replaces the epoch. If it fails, the new one holds until Close.
func (d *Dir) SaveEpoch(epoch *tugv1.Epoch) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.state.Format, d.state.Epoch = max(d.state.Format, firstFormat), epoch
	return WriteJSON(d.statePath(), d.state)
}

// JoinedWith returns the hash of the token that the node last joined with.
func (d *Dir) JoinedWith() string { return d.state.JoinedWith }

// SaveJoinedWith replaces that hash.
func (d *Dir) SaveJoinedWith(hash string) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.state.JoinedWith = hash
	return WriteJSON(d.statePath(), d.state)
}

// RefuseFirstRelease keeps an agent of the first release from opening the folder, since it would follow the saved
// plans without encryption.
func (d *Dir) RefuseFirstRelease() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	raised := d.state
	if raised.Format == format {
		return nil
	}
	raised.Format = format
	if err := WriteJSON(d.statePath(), raised); err != nil {
		return err
	}
	d.state.Format = format
	return nil
}

// ForgetCluster deletes the plans, the logs and the epoch, which mean nothing in another cluster.
func (d *Dir) ForgetCluster() error {
	if err := errors.Join(os.RemoveAll(d.plans()), os.RemoveAll(d.LogsFolder())); err != nil {
		return err
	}
	if err := os.Mkdir(d.plans(), 0o700); err != nil {
		return err
	}
	return d.SaveEpoch(nil)
}

// KeyFile holds the node's key from before it asks to join until it has joined.
func (d *Dir) KeyFile() string { return filepath.Join(d.path, "join.key") }

// CredentialFile exists once the node has joined.
func (d *Dir) CredentialFile() string { return filepath.Join(d.path, "credential.yaml") }

// HasCredential reports whether the folder at path, which need not be open, holds a credential.
func HasCredential(path string) bool {
	_, err := os.Stat((&Dir{path: path}).CredentialFile())
	return err == nil
}

// PlanFile holds a project's plan and what the agent remembers of its containers.
func (d *Dir) PlanFile(project string) string {
	return filepath.Join(d.plans(), FileName(project)+".json")
}

// PlanFiles lists every PlanFile that exists.
func (d *Dir) PlanFiles() ([]string, error) {
	names, err := fs.Glob(os.DirFS(d.plans()), "*.json")
	for i, name := range names {
		names[i] = filepath.Join(d.plans(), name)
	}
	return names, err
}

// HostsFolder holds the hosts files of a project's containers.
func (d *Dir) HostsFolder(project string) string {
	return filepath.Join(d.path, "hosts", FileName(project))
}

// FilesFolder holds projects' shipped files and persistent directories.
func (d *Dir) FilesFolder() string { return filepath.Join(d.path, "files") }

// CopiesFolder records the spare copies of data on the node, and the swaps that have been done.
func (d *Dir) CopiesFolder() string { return filepath.Join(d.path, "copies") }

// OutcomesFile holds the results of a project's fills and backup orders that have ended.
func (d *Dir) OutcomesFile(project string) string {
	return filepath.Join(d.plans(), FileName(project)+".outcomes")
}

// ImagesFile records which images the agent has brought to the node, and for whom.
func (d *Dir) ImagesFile() string { return filepath.Join(d.path, "images.json") }

// UnreachableFile records which peers the node does not reach.
func (d *Dir) UnreachableFile() string { return filepath.Join(d.path, "unreachable.json") }

// DisksFile records which of the node's file systems are filling.
func (d *Dir) DisksFile() string { return filepath.Join(d.path, "disks.json") }

// StatsFolder holds the history of what the node and its projects have used.
func (d *Dir) StatsFolder() string { return filepath.Join(d.path, "stats") }

// PauseFile lists the containers that a backup has paused, while it has.
func (d *Dir) PauseFile() string { return filepath.Join(d.path, "pause.json") }

// RepositoriesFolder holds the backups of a node that is their destination.
func (d *Dir) RepositoriesFolder() string { return filepath.Join(d.path, nodestore.Folder) }

// ResticFolder holds restic's cache and temporary files.
func (d *Dir) ResticFolder() string { return filepath.Join(d.path, "restic") }

// BlobsFolder holds the content from which shipped files and delivered images are made.
func (d *Dir) BlobsFolder() string { return filepath.Join(d.path, "blobs") }

// LogsFolder holds the logs of removed containers.
func (d *Dir) LogsFolder() string { return filepath.Join(d.path, "logs") }

// WireGuardFolder holds which peers are encrypted, and belongs to the WireGuard process too.
func (d *Dir) WireGuardFolder() string { return filepath.Join(d.path, "wireguard") }

// IngressFolder belongs to the ingress process.
func (d *Dir) IngressFolder() string { return filepath.Join(d.path, "ingress") }

// ResolverFolder belongs to the resolver process.
func (d *Dir) ResolverFolder() string { return filepath.Join(d.path, "resolver") }

func (d *Dir) plans() string     { return filepath.Join(d.path, "plans") }
func (d *Dir) statePath() string { return filepath.Join(d.path, "state.json") }

// FileName escapes a name, so that as a file's name it cannot lead out of its folder.
func FileName(name string) string {
	return strings.ReplaceAll(url.PathEscape(name), ".", "%2E")
}

// NameOf undoes FileName. It returns "" for a name that FileName does not give.
func NameOf(file string) string {
	name, _ := url.PathUnescape(file)
	return name
}

// ReadJSON reads a file that WriteJSON wrote.
func ReadJSON[T any](path string, value *T) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(data, value); err != nil {
		return fmt.Errorf("%s is damaged: %w", path, err)
	}
	return nil
}

// WriteJSON replaces a file atomically, for its owner's eyes only.
func WriteJSON[T any](path string, value T) error {
	data, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return err
	}
	return WriteFile(path, append(data, '\n'))
}

// WriteFile replaces a file atomically, for its owner's eyes only.
func WriteFile(path string, data []byte) error {
	return renameio.WriteFile(path, data, 0o600, renameio.WithTempDir(filepath.Dir(path)))
}

// SyncFolder makes the names in a folder survive a power cut.
func SyncFolder(path string) error {
	folder, err := os.Open(path)
	if err != nil {
		return err
	}
	defer folder.Close()
	return folder.Sync()
}
