package copies

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/tugctl/tug/nodeagent/internal/datadir"
	"github.com/tugctl/tug/nodeagent/internal/files"
)

// exchange is the change on disk that does or undoes a swap. It is saved before the first rename. From then on the disk
// alone says whether the incoming copy has arrived, and so whether to finish the exchange or to take it back.
type exchange struct {
	Live string `json:"live"`
	// In is the copy that comes to Live, and Out what the content of Live becomes. Either may be nil.
	In  *spare `json:"in,omitempty"`
	Out *spare `json:"out,omitempty"`
	// Inode is that of the incoming data, if it differs from that of the outgoing.
	Inode uint64 `json:"inode,omitempty"`
	// After is the place's record once the exchange is finished.
	After *record `json:"after"`
}

func exchangeNames(a, b string) error {
	return unix.Renameat2(unix.AT_FDCWD, a, unix.AT_FDCWD, b, unix.RENAME_EXCHANGE)
}

// lockFiles keeps releases from a persistent directory while it is exchanged.
func (s *Store) lockFiles(k key) files.Locked {
	if k.Kind != directoryKind {
		return files.Locked{Unlock: func() {}}
	}
	return s.files.Lock(k.Project)
}

// carryOut leaves the place in the old state or the new, or with a journal that settled resolves.
// The caller holds s.changing.
func (s *Store) carryOut(r *record, x *exchange) error {
	locked := s.lockFiles(r.Key)
	defer locked.Unlock()
	if x.In != nil {
		if err := x.readyIncoming(r.Key); err != nil {
			return err
		}
	}
	r.Journal = x
	if err := s.save(r); err != nil {
		return err
	}
	err := s.rename(r.Key, x, locked)
	arrived, settleErr := s.resolve(r, locked)
	if arrived || err == nil {
		return settleErr
	}
	return err
}

func (x *exchange) readyIncoming(k key) error {
	incoming, err := os.Lstat(x.In.data())
	if err != nil {
		return fmt.Errorf("the copy to put there is gone: %w", err)
	}
	outgoing, err := lookAt(x.Live)
	if err != nil {
		return err
	}
	// All the subvolumes of Btrfs have one inode number.
	if inode := statOf(incoming).Ino; outgoing == nil || statOf(outgoing).Ino != inode {
		x.Inode = inode
	}
	if info, err := lookAt(x.In.sideData()); k.Kind != directoryKind || info != nil || err != nil {
		return err
	}
	// That this file is gone says later that it has been imported.
	return errors.Join(datadir.WriteFile(x.In.sideData(), nil), datadir.SyncFolder(x.In.Dir))
}

// rename brings the incoming copy to the place, or if there is none, takes the outgoing copy away.
func (s *Store) rename(k key, x *exchange, locked files.Locked) error {
	if x.Out != nil {
		if err := makeInHome(x.Out.Dir); err != nil {
			return err
		}
		s.checkpoint()
		if k.Kind == directoryKind {
			exported, err := locked.Export(k.Name)
			if err != nil {
				return err
			}
			if err := errors.Join(x.Out.writeSideData(exported), datadir.SyncFolder(x.Out.Dir)); err != nil {
				return err
			}
			s.checkpoint()
		}
	}
	defer s.checkpoint()
	if x.In != nil && x.Out != nil && x.Inode != 0 {
		// NFS and older ZFS cannot exchange. There the place is missing for an instant.
		if err := s.exchangeNames(x.In.data(), x.Live); !errors.Is(err, unix.EINVAL) && !errors.Is(err, errors.ErrUnsupported) {
			return os.NewSyscallError("renameat2", err)
		}
	}
	if x.Out != nil {
		if err := os.Rename(x.Live, x.Out.data()); err != nil {
			return err
		}
		s.checkpoint()
	}
	if x.In == nil {
		return nil
	}
	if err := makeFolders(filepath.Dir(x.Live), 0o755); err != nil {
		return err
	}
	return os.Rename(x.In.data(), x.Live)
}

// settled returns a copy of a place's record, having resolved an exchange that was cut short. The caller holds s.changing.
func (s *Store) settled(k key) (*record, error) {
	if err := s.checkRecord(k); err != nil {
		return nil, err
	}
	r := s.record(k)
	if r.Journal == nil {
		return r, nil
	}
	locked := s.lockFiles(k)
	defer locked.Unlock()
	if _, err := s.resolve(r, locked); err != nil {
		return nil, fmt.Errorf("a swap of %v was cut short, and cannot be concluded: %w", k, err)
	}
	return s.record(k), nil
}

// resolve finishes a record's exchange or takes it back. It can be cut short anywhere, and repeated.
func (s *Store) resolve(r *record, locked files.Locked) (arrived bool, err error) {
	x := r.Journal
	if arrived, err = x.hasArrived(); err != nil {
		return false, err
	}
	if arrived {
		if err := s.finish(r.Key, x, locked); err != nil {
			return true, err
		}
		return true, s.save(x.After)
	}
	if err := s.takeBack(x); err != nil {
		return false, err
	}
	r.Journal = nil
	return false, s.save(r)
}

func (x *exchange) hasArrived() (bool, error) {
	if x.In == nil && x.Out == nil {
		return true, nil
	} else if x.In == nil {
		out, err := lookAt(x.Out.data())
		return out != nil, err
	}
	live, liveErr := lookAt(x.Live)
	in, inErr := lookAt(x.In.data())
	if err := errors.Join(liveErr, inErr); err != nil {
		return false, err
	}
	if live == nil && in == nil {
		return false, fmt.Errorf("neither %q nor %q exists; mount their file system", x.Live, x.In.data())
	}
	return in == nil || live != nil && statOf(live).Ino == x.Inode, nil
}

func (s *Store) finish(k key, x *exchange, locked files.Locked) error {
	changed := []string{filepath.Dir(x.Live)}
	if x.Out != nil {
		changed = append(changed, x.Out.Dir)
	}
	if x.In != nil && x.Out != nil {
		// After an exchange of names, the outgoing data lies where the incoming did.
		if err := os.Rename(x.In.data(), x.Out.data()); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		s.checkpoint()
	}
	for _, folder := range changed {
		if err := datadir.SyncFolder(nearest(folder)); err != nil {
			return err
		}
	}
	if k.Kind == directoryKind {
		if err := importSideData(k, x.In, locked); err != nil {
			return err
		}
		s.checkpoint()
	}
	if x.In == nil {
		return nil
	}
	defer s.checkpoint()
	return clearHusk(*x.In)
}

func importSideData(k key, in *spare, locked files.Locked) error {
	if in == nil {
		return locked.Import(k.Name, nil)
	}
	exported, err := os.ReadFile(in.sideData())
	if errors.Is(err, fs.ErrNotExist) {
		return nil // It was imported before the exchange was cut short.
	} else if err != nil {
		return err
	}
	return locked.Import(k.Name, exported)
}

func (s *Store) takeBack(x *exchange) error {
	if x.Out == nil {
		return nil
	}
	if info, err := lookAt(x.Out.data()); err != nil {
		return err
	} else if info != nil {
		// Unlike os.Rename, this replaces an empty folder, such as Docker may have made meanwhile.
		if err := unix.Rename(x.Out.data(), x.Live); err != nil {
			return &os.LinkError{Op: "rename", Old: x.Out.data(), New: x.Live, Err: err}
		}
		s.checkpoint()
		if err := datadir.SyncFolder(filepath.Dir(x.Live)); err != nil {
			return err
		}
	}
	defer s.checkpoint()
	return clearHusk(*x.Out)
}

// clearHusk removes the folder of a spare copy whose data is elsewhere.
func clearHusk(c spare) error {
	if info, err := lookAt(c.data()); err != nil {
		return err
	} else if info != nil {
		return fmt.Errorf("%q should be gone, and is not; move it away", c.data())
	}
	if err := removeTree(c.Dir); err != nil {
		return err
	}
	removeUnusedHome(filepath.Dir(c.Dir))
	return nil
}
