package move

import (
	"fmt"
	"strings"

	"golang.org/x/sys/unix"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/disk"
	"github.com/tugctl/tug/internal/english"
	"github.com/tugctl/tug/nodeagent/internal/rsync"
)

// reserveOf returns how much of a filesystem a move leaves free.
func reserveOf(d *tugv1.Disk) uint64 { return min(d.GetSize()/20, 2<<30) }

// checkRoom fails for good unless each filesystem can take what its parts still need, and keep its reserve.
func checkRoom(parts []*part, needOf func(*part) rsync.Size) error {
	needs, names := map[uint64]rsync.Size{}, map[uint64][]string{}
	for _, p := range parts {
		var stat unix.Stat_t
		if err := unix.Stat(p.staged.Work, &stat); err != nil {
			return fmt.Errorf("look at %s: %w", p.staged.Work, err)
		}
		need := needOf(p)
		need.Bytes += needs[stat.Dev].Bytes
		need.Files += needs[stat.Dev].Files
		needs[stat.Dev], names[stat.Dev] = need, append(names[stat.Dev], p.name())
		d, what := disk.Measure(p.staged.Work), strings.Join(names[stat.Dev], ", ")
		switch {
		case d.GetProblem() != "":
			return fmt.Errorf("cannot measure the free space at %s: %s", d.GetPath(), d.GetProblem())
		case need.Bytes+reserveOf(d) > d.GetFree():
			return permanent{fmt.Errorf("too little room for %s: it needs %s more, and the disk has %s free, of which %s "+
				"must stay free; make room on the node, or choose another", what, english.Size(need.Bytes), english.Size(d.GetFree()),
				english.Size(reserveOf(d)))}
		case d.GetInodes() > 0 && need.Files+d.GetInodes()/100 > d.GetFreeInodes():
			return permanent{fmt.Errorf("too little room for %s: it has %d more files, and the disk has %d free inodes; "+
				"make room on the node, or choose another", what, need.Files, d.GetFreeInodes())}
		}
	}
	return nil
}

// checkReserve fails for good once half of a reserve is gone: the data has grown, or something else is filling the disk.
func checkReserve(parts []*part) error {
	for _, p := range parts {
		if d := disk.Measure(p.staged.Work); d.GetProblem() == "" && d.GetFree() < reserveOf(d)/2 {
			return permanent{fmt.Errorf("too little room for %s: the disk has only %s left; "+
				"make room on the node, or choose another", p.name(), english.Size(d.GetFree()))}
		}
	}
	return nil
}
