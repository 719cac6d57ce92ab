package backup

import (
	"context"
	"fmt"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/tugctl/tug/internal/disk"
	"github.com/tugctl/tug/internal/english"
	"github.com/tugctl/tug/internal/wait"
)

// guardEvery is short enough that no disk can write its reserve in between.
const guardEvery = 50 * time.Millisecond

// reserve is what must stay free on a disk: one part in so many of its bytes and of its inodes, up to a limit.
type reserve struct{ part, maxBytes, maxFiles uint64 }

var (
	// fullReserve is for copies that can be done without.
	fullReserve = reserve{part: 10, maxBytes: 5 << 30, maxFiles: 100_000}
	// lastReserve is for a restore, and for a repository on the node's own disk.
	lastReserve = reserve{part: 50, maxBytes: 512 << 20, maxFiles: 10_000}
)

// need is what is about to be written to a folder.
type need struct {
	folder       string
	bytes, files uint64
}

// noRoomError means that a disk is, or would be, left with less than its reserve.
type noRoomError struct{ text string }

func (e *noRoomError) Error() string { return e.text + "; free some space there" }

// checkRoom adds up the needs on each disk.
func checkRoom(keep reserve, needs []need) error {
	total := map[uint64]need{}
	for _, n := range needs {
		info, err := os.Stat(n.folder)
		if err != nil {
			return err
		}
		device := info.Sys().(*syscall.Stat_t).Dev
		n.bytes, n.files = n.bytes+total[device].bytes, n.files+total[device].files
		total[device] = n
		if err := keep.allows(n); err != nil {
			return err
		}
	}
	return nil
}

func (keep reserve) allows(n need) error {
	d := disk.Measure(n.folder)
	bytes, files := min(d.GetSize()/keep.part, keep.maxBytes), min(d.GetInodes()/keep.part, keep.maxFiles)
	switch {
	case d.GetSize() == 0:
		// Some network file systems tell nothing.
		return nil
	case d.GetFree() < n.bytes+bytes && n.bytes == 0:
		return &noRoomError{fmt.Sprintf("the node's disk has less than %s free", english.Size(bytes))}
	case d.GetFree() < n.bytes+bytes:
		return &noRoomError{fmt.Sprintf("it needs %s and a reserve of %s, but the node's disk has %s free",
			english.Size(n.bytes), english.Size(bytes), english.Size(d.GetFree()))}
	case d.GetInodes() > 0 && d.GetFreeInodes() < n.files+files:
		return &noRoomError{fmt.Sprintf("it needs %d inodes, but the node's disk has %d free", n.files+files, d.GetFreeInodes())}
	default:
		return nil
	}
}

// guard returns a context that ends, with a *noRoomError as its cause, when the disk of any folder is down to its reserve.
func guard(ctx context.Context, keep reserve, folders ...string) (guarded context.Context, stop func()) {
	guarded, cancel := context.WithCancelCause(ctx)
	look := func() {
		for _, folder := range folders {
			if err := keep.allows(need{folder: folder}); err != nil {
				cancel(err)
			}
		}
	}
	look()
	var watching sync.WaitGroup
	watching.Go(func() {
		for wait.Sleep(guarded, guardEvery) {
			look()
		}
	})
	return guarded, func() {
		cancel(nil)
		watching.Wait()
	}
}
