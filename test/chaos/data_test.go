package chaos

import (
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/docker/docker/api/types/volume"
)

// A writeLog keeps writing files through the database, to its volume and its persistent
// directory in turn, and remembers the writes that were acknowledged. Each file holds its own path.
type writeLog struct {
	mu    sync.Mutex
	paths []string
	// read is how many of them have been read back.
	read int
}

func startWriteLog(w *world) *writeLog {
	l := &writeLog{}
	write := func(n int) error {
		path := fmt.Sprintf("%s/%d", []string{"/rows", "/uploads"}[n%2], n)
		_, err := w.Request(w.client, http.MethodPut, w.dbURL("/file?path="+path), path)
		if err == nil {
			l.mu.Lock()
			defer l.mu.Unlock()
			l.paths = append(l.paths, path)
		}
		return err
	}
	w.must(write(0))
	w.must(write(1))
	var writer sync.WaitGroup
	w.t.Cleanup(writer.Wait)
	writer.Go(func() {
		for n := 2; w.t.Context().Err() == nil; n++ {
			_ = write(n) // Nothing is promised of a write that fails.
			time.Sleep(250 * time.Millisecond)
		}
	})
	return l
}

// due returns the first write to each place and those not yet read back, or else all.
func (l *writeLog) due(all bool) (paths []string, fresh int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	paths, fresh = slices.Concat(l.paths[:2], l.paths[l.read:]), len(l.paths)-l.read
	if l.read = len(l.paths); all {
		paths = slices.Clone(l.paths)
	}
	return paths, fresh
}

// keepsData is promise 5, with no allowance.
func keepsData(w *world, e *episode) error {
	for _, n := range w.nodes {
		listing, err := n.Docker.VolumeList(w.t.Context(), volume.ListOptions{})
		w.must(err)
		for _, v := range listing.Volumes {
			// keepsOneWriter judges the ledger's.
			if n != w.dataNode && v.Name != ledgerVolume {
				return fmt.Errorf("the volume %s was made on %s, away from the data", v.Name, n.Name)
			}
		}
	}
	if e.unsettled != nil {
		return nil //nolint:nilerr // The database may not be there to ask, and the run fails anyway.
	}
	paths, fresh := w.writes.due(e.last)
	w.tally["writes acknowledged and read back"] += fresh
	for _, path := range paths {
		content, err := w.Request(w.client, http.MethodGet, w.dbURL("/file?path="+path), "")
		if err != nil {
			return fmt.Errorf("an acknowledged write cannot be read: %w", err)
		} else if content != path {
			return fmt.Errorf("%s holds %q", path, content)
		}
	}
	return nil
}
