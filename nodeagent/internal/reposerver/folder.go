package reposerver

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"sync/atomic"

	"github.com/docker/go-units"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/disk"
	"github.com/tugctl/tug/nodeagent/internal/datadir"
)

const (
	// incoming holds files until they are whole. No repository can have that name.
	incoming = ".incoming"
	// A tenth of the disk is left free, or largestReserve if that is less.
	largestReserve = 5 << 30
	// largestLock bounds the files that are taken even on a full disk, since nothing can be pruned without a lock.
	largestLock = 4 << 10
)

// folder holds repositories as restic's local backend lays them out.
type folder struct {
	path    string
	measure func(path string) *tugv1.Disk
	// arriving is the size of the writes under way.
	arriving atomic.Int64
}

func openFolder(path string) *folder {
	_ = os.RemoveAll(filepath.Join(path, incoming)) // What stays only takes room.
	return &folder{path: path, measure: disk.Measure}
}

func (f *folder) pathOf(at location) string {
	if at.kind == kindData && at.name != "" {
		return filepath.Join(f.path, at.repository, at.kind, at.name[:2], at.name)
	}
	return filepath.Join(f.path, at.repository, at.kind, at.name)
}

func (f *folder) create(repository string) error {
	for _, kind := range []string{kindData, kindIndex, kindKeys, kindLocks, kindSnapshots} {
		if err := makeFolder(f.pathOf(location{repository: repository, kind: kind})); err != nil {
			return err
		}
	}
	return nil
}

// write stores a file whole and durably, or not at all. It never changes what a name holds.
func (f *folder) write(at location, content io.Reader, size int64, byController bool) error {
	if _, err := os.Stat(f.pathOf(location{repository: at.repository})); err != nil {
		return err
	}
	if size < 0 || size > 1<<40 {
		return &refusal{http.StatusLengthRequired, "the request must give the file's size"}
	}
	arriving := f.arriving.Add(size)
	defer f.arriving.Add(-size)
	if at.kind != kindLocks || size > largestLock {
		if err := f.checkRoom(uint64(arriving), byController); err != nil {
			return err
		}
	}
	path, staging := f.pathOf(at), filepath.Join(f.path, incoming)
	if err := cmp.Or(makeFolder(staging), makeFolder(filepath.Dir(path))); err != nil {
		return err
	}
	file, err := os.CreateTemp(staging, "")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	sum := sha256.New()
	_, err = io.CopyN(io.MultiWriter(file, sum), content, size)
	if err := cmp.Or(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	switch {
	case at.kind == kindConfig:
		if err = os.Link(file.Name(), path); errors.Is(err, fs.ErrExist) {
			return &refusal{http.StatusForbidden, "the repository exists"}
		}
	case hex.EncodeToString(sum.Sum(nil)) == at.name:
		err = os.Rename(file.Name(), path)
	default:
		return &refusal{http.StatusBadRequest, "a file's content does not match its name"}
	}
	return cmp.Or(err, datadir.SyncFolder(filepath.Dir(path)))
}

// checkRoom lets a controller use half of the reserve, since pruning writes before it deletes.
func (f *folder) checkRoom(size uint64, byController bool) error {
	d := f.measure(f.path)
	if d.GetProblem() != "" {
		return fmt.Errorf("measuring the free space in %s: %s", f.path, d.GetProblem())
	}
	reserve := min(d.GetSize()/10, largestReserve)
	if byController {
		reserve /= 2
	}
	if d.GetFree() < size+reserve {
		return &refusal{http.StatusInsufficientStorage, fmt.Sprintf(
			"%s has %s free, and backups leave %s; free some space there, or keep fewer backups",
			f.path, units.HumanSize(float64(d.GetFree())), units.HumanSize(float64(reserve)))}
	}
	return nil
}

// remove is durable, since pruning relies on the order of its deletions.
func (f *folder) remove(at location) error {
	if err := os.Remove(f.pathOf(at)); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return datadir.SyncFolder(filepath.Dir(f.pathOf(at)))
}

// listed is a file in a listing.
type listed struct {
	Name string `json:"name"`
	Size int64  `json:"size"`
}

func (f *folder) list(at location) ([]listed, error) {
	files := []listed{}
	err := filepath.WalkDir(f.pathOf(at), func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() && fileName.MatchString(entry.Name()) {
			var info fs.FileInfo
			if info, err = entry.Info(); err == nil {
				files = append(files, listed{Name: entry.Name(), Size: info.Size()})
			}
		}
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return err
	})
	return files, err
}

// makeFolder is os.MkdirAll, but durable.
func makeFolder(path string) error {
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := makeFolder(filepath.Dir(path)); err != nil {
		return err
	}
	if err := os.Mkdir(path, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return datadir.SyncFolder(filepath.Dir(path))
}
