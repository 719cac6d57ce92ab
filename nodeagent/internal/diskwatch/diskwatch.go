// Package diskwatch says which of a node's file systems are running out of space or inodes. Its answer changes only
// when a shortage begins or ends, since each change is written to etcd and may wake someone.
package diskwatch

import (
	"log/slog"
	"slices"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/disk"
	"github.com/tugctl/tug/nodeagent/internal/datadir"
)

// A Watch remembers the shortages that have begun, across restarts of the agent. It is not for concurrent use.
type Watch struct {
	file    string
	log     *slog.Logger
	measure func(folder string) *tugv1.Disk
	filling []*tugv1.FillingDisk
	// unsaved means that the file is out of date, as it may be on a disk that is full.
	unsaved bool
}

// Open returns a watch that keeps its state in a file.
func Open(file string, log *slog.Logger) *Watch {
	w := &Watch{file: file, log: log, measure: disk.Measure}
	if datadir.ReadJSON(file, &w.filling) != nil {
		w.filling = nil
	}
	return w
}

// Check measures the file systems of the folders, and those that were filling, since Docker may not have named its
// folders yet. The caller must not change the result.
func (w *Watch) Check(folders []string) []*tugv1.FillingDisk {
	var known []string
	for _, f := range w.filling {
		known = append(known, f.GetPath())
	}
	var disks []*tugv1.Disk
	for _, folder := range disk.Distinct(append(known, folders...)) {
		disks = append(disks, w.measure(folder))
	}
	filling := disk.Filling(w.filling, disks...)
	for _, f := range filling {
		if !slices.Contains(w.filling, f) {
			w.log.Warn("a disk is filling; free or add space", "disk", f.Summary)
		}
	}
	if w.unsaved || !slices.Equal(filling, w.filling) {
		w.filling, w.unsaved = filling, datadir.WriteJSON(w.file, filling) != nil
	}
	return w.filling
}
