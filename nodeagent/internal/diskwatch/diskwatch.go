// Package diskwatch says which of a node's file systems are running out of space or inodes. Its answer changes only
// when a shortage begins or ends, since each change is written to etcd and may wake someone.
package diskwatch

import (
	"fmt"
	"log/slog"
	"slices"

	"github.com/docker/go-units"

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
	var filling []*tugv1.FillingDisk
	for _, folder := range disk.Distinct(append(known, folders...)) {
		d := w.measure(folder)
		for _, inodes := range []bool{false, true} {
			if f := w.shortage(d, inodes); f != nil {
				filling = append(filling, f)
			}
		}
	}
	if w.unsaved || !slices.Equal(filling, w.filling) {
		w.filling, w.unsaved = filling, datadir.WriteJSON(w.file, filling) != nil
	}
	return w.filling
}

// shortage begins when a disk is low, and ends when it has half as much again.
func (w *Watch) shortage(d *tugv1.Disk, inodes bool) *tugv1.FillingDisk {
	free, low := d.Free, disk.LowSpace(d)
	if inodes {
		free, low = d.FreeInodes, disk.LowInodes(d)
	}
	i := slices.IndexFunc(w.filling, func(f *tugv1.FillingDisk) bool {
		return f.GetPath() == d.Path && f.GetInodes() == inodes
	})
	switch {
	case i >= 0 && (d.Problem != "" || free < low+low/2):
		return w.filling[i]
	case free >= low:
		return nil
	}
	f := &tugv1.FillingDisk{Path: d.Path, Inodes: inodes, Summary: summary(d, inodes)}
	w.log.Warn("a disk is filling; free or add space", "disk", f.Summary)
	return f
}

func summary(d *tugv1.Disk, inodes bool) string {
	if inodes {
		return fmt.Sprintf("%s is running out of inodes: it fell to %d free of %d", d.Path, d.FreeInodes, d.Inodes)
	}
	return fmt.Sprintf("%s is running out of space: it fell to %s free of %s",
		d.Path, units.BytesSize(float64(d.Free)), units.BytesSize(float64(d.Size)))
}
