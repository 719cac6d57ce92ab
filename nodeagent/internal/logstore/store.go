// Package logstore keeps the logs of removed containers, within one bound of size and age for the node.
//
// A log is one file, PROJECT@ID/SERVICE/CONTAINER, which appears whole and never changes. Copying a container's log
// again replaces the file, so a kill at any point repeats no line. A file's time is when its container was removed.
package logstore

import (
	"errors"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/disk"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/nodeagent/internal/datadir"
)

const (
	// droppedMark is an empty file among a service's logs. Its time is that of the newest log that was dropped.
	droppedMark = "dropped"
	// unfinished is the folder of the logs that are being copied.
	unfinished = ".unfinished"
)

// A Store is a node's folder of logs. It is safe for concurrent use.
type Store struct {
	dir     string
	log     *slog.Logger
	measure func(path string) *tugv1.Disk
	// grown wakes Run.
	grown chan struct{}

	// mu is held while names are added or removed.
	mu sync.Mutex
	// used is what the logs take of the disk, or somewhat more.
	used int64
	// oldest is the time of the oldest file, or zero if there is none.
	oldest time.Time
	// deleted has when each folder was deleted that is to take no more logs.
	deleted map[string]time.Time
}

// Open returns the store in a folder, which need not exist. Its bounds hold while Run runs.
func Open(dir string, log *slog.Logger) *Store {
	_ = os.RemoveAll(filepath.Join(dir, unfinished)) // The next start tries again.
	return &Store{dir: dir, log: log, measure: disk.Measure, grown: make(chan struct{}, 1), deleted: map[string]time.Time{}}
}

func (s *Store) ownerFolder(owner *tugv1.LogOwner) string {
	return filepath.Join(s.dir, datadir.FileName(owner.GetProject()+"@"+owner.GetProjectId()))
}

func (s *Store) serviceFolder(owner *tugv1.LogOwner, service string) string {
	return filepath.Join(s.ownerFolder(owner), datadir.FileName(service))
}

// List returns the logs that an order asks for, and for each service the time of the newest log that was dropped.
func (s *Store) List(
	order *tugv1.ListLogsOrder,
) (logs []*tugv1.ContainerLog, dropped map[string]*timestamppb.Timestamp, err error) {
	folders, err := readFolder(s.ownerFolder(order.GetOwner()))
	dropped = map[string]*timestamppb.Timestamp{}
	for _, folder := range folders {
		service := datadir.NameOf(filepath.Base(folder.path))
		if len(order.GetServices()) > 0 && !slices.Contains(order.GetServices(), service) {
			continue
		}
		files, err := readFolder(folder.path)
		if err != nil {
			return nil, nil, err
		}
		for _, f := range files {
			if f.isExpired() || f.time.Before(order.GetSince().AsTime()) {
				continue
			}
			// A file may have been pruned just now, or been damaged by a power cut.
			if about, err := describe(f.path); err == nil {
				logs = append(logs, about)
			} else if f.time.After(dropped[service].AsTime()) {
				dropped[service] = timestamppb.New(f.time)
			}
		}
	}
	return logs, dropped, err
}

// Delete removes a project's logs, and keeps none of it until ForgetDeletions.
func (s *Store) Delete(owner *tugv1.LogOwner) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.deleted, func(_ string, at time.Time) bool { return time.Since(at) > model.LogRetention })
	s.deleted[s.ownerFolder(owner)] = time.Now()
	return os.RemoveAll(s.ownerFolder(owner))
}

// ForgetDeletions lets every project's logs be kept again, since a restored controller may bring a project back.
func (s *Store) ForgetDeletions() {
	s.mu.Lock()
	defer s.mu.Unlock()
	clear(s.deleted)
}

// An entry is a file or a folder.
type entry struct {
	path string
	size int64
	time time.Time
}

func (e entry) isExpired() bool { return time.Since(e.time) > model.LogRetention }

// readFolder lists a folder, the oldest entry first. A folder that does not exist is empty.
func readFolder(path string) ([]entry, error) {
	found, err := os.ReadDir(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var entries []entry
	for _, f := range found {
		if info, err := f.Info(); err == nil && f.Name() != unfinished {
			entries = append(entries, entry{filepath.Join(path, f.Name()), onDisk(info.Size()), info.ModTime()})
		}
	}
	slices.SortStableFunc(entries, func(a, b entry) int { return a.time.Compare(b.time) })
	return entries, err
}

func onDisk(size int64) int64 {
	const block = 4 << 10
	return (size + block - 1) / block * block
}

// markDropped notes in a service's folder that a log of this time is missing. The note takes no block of the disk.
func markDropped(folder string, at time.Time) error {
	path := filepath.Join(folder, droppedMark)
	if info, err := os.Stat(path); err == nil && info.ModTime().After(at) {
		return nil
	}
	return errors.Join(os.MkdirAll(folder, 0o700), os.WriteFile(path, nil, 0o600), os.Chtimes(path, at, at))
}
