// Package disk measures the free space on a file system.
package disk

import (
	"golang.org/x/sys/unix"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// Measure describes the file system that holds a folder, or says why it cannot.
func Measure(path string) *tugv1.Disk {
	var fs unix.Statfs_t
	if err := unix.Statfs(path, &fs); err != nil {
		return &tugv1.Disk{Path: path, Problem: err.Error()}
	}
	block := uint64(fs.Bsize)
	return &tugv1.Disk{Path: path, Size: fs.Blocks * block, Free: fs.Bavail * block, Inodes: fs.Files, FreeInodes: fs.Ffree}
}

// Distinct returns the first of the folders on each file system. It leaves out those that it cannot see.
func Distinct(folders []string) (distinct []string) {
	seen := map[uint64]bool{}
	for _, folder := range folders {
		var info unix.Stat_t
		if unix.Stat(folder, &info) == nil && !seen[info.Dev] {
			seen[info.Dev], distinct = true, append(distinct, folder)
		}
	}
	return distinct
}

// LowSpace returns the free bytes below which a disk is low: a tenth of it, unless that is still plenty.
func LowSpace(d *tugv1.Disk) uint64 { return min(d.Size/10, 20<<30) }

// LowInodes returns the free inodes below which a disk is low.
func LowInodes(d *tugv1.Disk) uint64 { return d.Inodes / 10 }
