package disk

import (
	"fmt"
	"slices"

	"github.com/docker/go-units"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// Filling returns what disks are running out of, given what they were running out of before. A shortage begins when a
// disk is low, and ends when it has half as much again. One that lasts, or cannot be measured, keeps its pointer.
func Filling(before []*tugv1.FillingDisk, disks ...*tugv1.Disk) (filling []*tugv1.FillingDisk) {
	for _, d := range disks {
		for _, inodes := range []bool{false, true} {
			free, low := d.Free, LowSpace(d)
			if inodes {
				free, low = d.FreeInodes, LowInodes(d)
			}
			i := slices.IndexFunc(before, func(f *tugv1.FillingDisk) bool {
				return f.GetPath() == d.Path && f.GetInodes() == inodes
			})
			if i >= 0 && (d.Problem != "" || free < low+low/2) {
				filling = append(filling, before[i])
			} else if free < low {
				filling = append(filling, &tugv1.FillingDisk{Path: d.Path, Inodes: inodes, Summary: summary(d, inodes)})
			}
		}
	}
	return filling
}

func summary(d *tugv1.Disk, inodes bool) string {
	if inodes {
		return fmt.Sprintf("%s is running out of inodes: it fell to %d free of %d", d.Path, d.FreeInodes, d.Inodes)
	}
	return fmt.Sprintf("%s is running out of space: it fell to %s free of %s",
		d.Path, units.BytesSize(float64(d.Free)), units.BytesSize(float64(d.Size)))
}
