package notify

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/tugctl/tug/controller/internal/seal"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/disk"
)

const (
	copyPlace = "alert copy"
	// copySpare is the space that the file holds beyond its content, for when the disk has none.
	copySpare = 64 << 10
	// fullDiskTimeout bounds how long a dead receiver delays the controller's next try.
	fullDiskTimeout = 5 * time.Second
)

// Copy is a sealed file with a tugv1.AlertCopy. It is overwritten in place, which works on a full disk. A write that is
// cut short breaks the seal, and etcd's state is used instead. A nil Copy keeps nothing.
type Copy struct {
	Path string
	Key  *seal.Key

	// known means that the file is as last says, where nil is no file.
	known bool
	last  *tugv1.AlertCopy
}

// read returns nil if there is no whole copy.
func (c *Copy) read() *tugv1.AlertCopy {
	if c == nil {
		return nil
	}
	data, _ := os.ReadFile(c.Path) // No data is no copy.
	size, start := binary.Uvarint(data)
	if start <= 0 || size > uint64(len(data)-start) {
		return nil
	}
	own := &tugv1.AlertCopy{}
	if plain, err := c.Key.Open(copyPlace, data[start:][:size]); err != nil || proto.Unmarshal(plain, own) != nil {
		return nil
	}
	return own
}

// write tries each content once.
func (c *Copy) write(own *tugv1.AlertCopy) error {
	if c == nil || c.known && proto.Equal(own, c.last) {
		return nil
	}
	c.known, c.last = true, proto.CloneOf(own)
	plain, err := proto.Marshal(own)
	if err != nil {
		return err
	}
	sealed := c.Key.Seal(copyPlace, plain)
	content := append(binary.AppendUvarint(nil, uint64(len(sealed))), sealed...)
	file, err := os.OpenFile(c.Path, os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	if _, err := file.Write(content); err != nil {
		return err
	}
	_, _ = file.Write(make([]byte, copySpare)) // The content is whole without it.
	return file.Sync()
}

func (c *Copy) remove() error {
	if c == nil || c.known && c.last == nil {
		return nil
	}
	c.known, c.last = true, nil
	if err := os.Remove(c.Path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// TellOfFullDisk opens the alert of the controller's disk in cfg.Copy, unless it is open, and tries once to deliver
// what waits. It needs no Store and no Look. The next term goes on from the copy, and so sends the all-clear.
func TellOfFullDisk(ctx context.Context, cfg Config) error {
	own := cfg.Copy.read()
	filling := disk.Filling(own.GetState().GetFillingDisks(), disk.Measure(cfg.Folder))
	if own.GetState() == nil || len(filling) == 0 {
		return nil
	}
	cfg.Generation, cfg.IDPrefix = own.Generation, fmt.Sprintf("disk-%d", time.Now().UnixMilli())
	cfg.Copy.known, cfg.Copy.last = true, proto.CloneOf(own)
	n := newNotifier(cfg, own.Receivers, own.State)
	n.machine, n.state.FillingDisks = own.Machine, filling
	n.post(n.tracker.FullDisk(own.Machine, filling, time.Now()))
	// A message that cannot be noted would be sent again at every restart.
	if err := n.revise(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, fullDiskTimeout)
	defer cancel()
	var sending sync.WaitGroup
	for _, r := range own.Receivers {
		sending.Go(func() {
			for m := n.next(r); m != nil && n.attempt(ctx, r, m).final(); {
				m = n.next(r)
			}
		})
	}
	sending.Wait()
	return nil
}
