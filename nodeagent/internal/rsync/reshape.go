package rsync

import (
	"os"
	"path"
	"path/filepath"
)

// reshape prepares the copy at dst for updates in place, and returns those of its entries that it has left alone.
//
// It removes what the source lacks or has as another kind of thing. It also parts the hard links that the source has
// parted, which rsync never does, and through which an update of one name would spoil the other.
func reshape(dst string, want, have listing) (kept map[string]entry, err error) {
	wanted := want.byPath()
	kept = make(map[string]entry, len(have.Entries))
	var touched []string
	// originals has, for each file of the copy, the source's file that it stands for.
	originals := map[inode]inode{}
	for _, old := range have.Entries {
		e, exists := wanted[old.Path]
		original, linked := originals[old.Stamp.Inode]
		if exists && old.canBecome(e) && (!linked || original == e.Stamp.Inode) {
			kept[old.Path], originals[old.Stamp.Inode] = old, e.Stamp.Inode
			continue
		}
		// If its parent is gone, so is it.
		if _, inKept := kept[path.Dir(old.Path)]; inKept || old.Path == top {
			if err := os.RemoveAll(filepath.Join(dst, old.Path)); err != nil {
				return nil, err
			}
			touched = append(touched, path.Dir(old.Path))
		}
	}
	for _, e := range want.Entries {
		if _, exists := kept[e.Path]; !exists {
			if err := makeRoomFor(e, filepath.Join(dst, e.Path)); err != nil {
				return nil, err
			}
		}
	}
	for _, dir := range touched {
		delete(kept, dir) // Its time has changed.
	}
	return kept, nil
}

// makeRoomFor creates a directory, so that runs in parallel do not race to. For a file that is mostly holes it creates
// one that is all hole, whose blocks rsync then matches, and so need not send.
func makeRoomFor(e entry, at string) error {
	switch {
	case e.isDir():
		return os.Mkdir(at, 0o700)
	case e.isFile() && e.LinkTo == "" && e.Allocated < uint64(e.Size)/2:
		file, err := os.OpenFile(at, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err != nil {
			return err
		}
		defer file.Close()
		return file.Truncate(e.Size)
	}
	return nil
}
