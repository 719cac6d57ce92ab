package copies

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/nodeagent/internal/datadir"
	"github.com/tugctl/tug/nodeagent/internal/files"
)

// Staged is a spare copy that is being filled.
type Staged struct {
	// Path becomes the place, with its owner, mode and attributes. It begins as an empty directory, which may be replaced
	// with a file. It can be mounted into a container.
	Path string
	// Work is a directory beside Path for the filler's own use. It goes when the copy is swapped in or discarded.
	Work string
}

// Stage returns a staged copy on the place's file system, which it makes if need be. The place need not exist.
// It fails with ErrNotSwappable if the copy could never be put there, and also while a container is in the swap's way.
func (s *Store) Stage(ctx context.Context, project string, name *tugv1.Spare) (Staged, error) {
	k, id := keyOf(project, name.GetPlace()), name.GetId()
	at, err := s.findSwappable(ctx, k)
	if err != nil {
		return Staged{}, err
	}
	if err := s.checkStrangers(ctx, project, at); err != nil {
		return Staged{}, err
	}
	if s.record(k).Spares[id].State == doomed {
		if err := s.Discard(project, name); err != nil {
			return Staged{}, err
		}
	}
	s.changing.Lock()
	defer s.changing.Unlock()
	r, err := s.settled(k)
	if err != nil {
		return Staged{}, err
	}
	c, known := r.Spares[id]
	taken := slices.ContainsFunc(r.Swaps, func(done swapRecord) bool { return done.Take == id && !done.Undone })
	if taken || known && (!c.staged() || c.Project != project) {
		return Staged{}, fmt.Errorf("the copy %s of %v has been in use, and cannot be filled again", id, k)
	}
	if !known {
		if c, err = at.newSpare(project, id, filling); err != nil {
			return Staged{}, err
		}
		r.Spares[id] = c
		if err := s.save(r); err != nil {
			return Staged{}, err
		}
	}
	staged := Staged{Path: c.data(), Work: filepath.Join(c.Dir, "work")}
	if err := makeInHome(c.Dir); err != nil {
		return Staged{}, err
	}
	if c.State == whole {
		// An empty folder must not stand in for a copy that has been lost.
		return staged, nil
	}
	return staged, errors.Join(makeFolders(staged.Path, 0o755), makeFolders(staged.Work, 0o700))
}

// newSpare chooses the folder for a new spare copy.
func (at site) newSpare(project, id string, state spareState) (spare, error) {
	if !spareID.MatchString(id) {
		return spare{}, fmt.Errorf("%q is not the ID of a copy", id)
	}
	c := spare{Project: project, State: state, Dir: filepath.Join(at.home, at.key.fileName()+"@"+id)}
	if info, err := lookAt(c.data()); err != nil {
		return spare{}, err
	} else if info != nil {
		return spare{}, fmt.Errorf("%q is in the way of a new copy of %v; move it away", c.Dir, at.key)
	}
	return c, nil
}

func (r *record) stagedCopy(project, id string) (spare, error) {
	c := r.Spares[id]
	if !c.staged() || c.Project != project {
		return c, fmt.Errorf("the node has no staged copy %s of %v", id, r.Key)
	}
	return c, nil
}

// MarkWhole writes a staged copy out to disk, and then records that it is complete. Only then can it be swapped in.
func (s *Store) MarkWhole(project string, name *tugv1.Spare) error {
	k := keyOf(project, name.GetPlace())
	c, err := s.record(k).stagedCopy(project, name.GetId())
	if err != nil || c.State == whole {
		return err
	}
	if info, err := os.Lstat(c.data()); err != nil {
		return err
	} else if !info.IsDir() && (k.Kind == volumeKind || !info.Mode().IsRegular()) {
		return fmt.Errorf("the new copy of %v is not a folder", k)
	}
	if err := syncFileSystem(c.Dir); err != nil {
		return fmt.Errorf("cannot write the new copy of %v to disk: %w", k, err)
	}
	return s.mark(project, name, whole)
}

// MarkPartial takes back MarkWhole, before a staged copy is changed again. A copy that is not whole is left as it is.
func (s *Store) MarkPartial(project string, name *tugv1.Spare) error {
	if !s.IsWhole(project, name) {
		return nil
	}
	return s.mark(project, name, filling)
}

func (s *Store) mark(project string, name *tugv1.Spare, state spareState) error {
	return s.update(keyOf(project, name.GetPlace()), func(r *record) error {
		c, err := r.stagedCopy(project, name.GetId())
		c.State = state
		r.Spares[name.GetId()] = c
		return err
	})
}

// IsWhole reports whether a staged copy has been marked whole.
func (s *Store) IsWhole(project string, name *tugv1.Spare) bool {
	c := s.record(keyOf(project, name.GetPlace())).Spares[name.GetId()]
	return c.State == whole && c.Project == project
}

// Discard deletes a staged copy, if there is one. It never deletes a kept copy.
func (s *Store) Discard(project string, name *tugv1.Spare) error {
	k := keyOf(project, name.GetPlace())
	staged := func(c spare) bool { return c.Project == project && (c.staged() || c.State == doomed) }
	if !staged(s.record(k).Spares[name.GetId()]) {
		return nil
	}
	return s.remove(k, name.GetId(), staged)
}

// doom takes a spare copy out of reach if may allows it, so that no part of it is ever swapped in. It returns the copy's
// folder, or "" if the copy stays.
func (s *Store) doom(k key, id string, may func(spare) bool) (dir string, err error) {
	s.changing.Lock()
	defer s.changing.Unlock()
	r, err := s.settled(k)
	if err != nil {
		return "", err
	}
	c, known := r.Spares[id]
	if !known || !may(c) {
		return "", nil
	}
	c.State = doomed
	r.Spares[id] = c
	if err = s.save(r); errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
		// This copy may be what has filled the disk. A rename takes no room.
		if err = os.Rename(c.data(), filepath.Join(c.Dir, "doomed")); err == nil || errors.Is(err, fs.ErrNotExist) {
			s.remember(r)
			return c.Dir, datadir.SyncFolder(nearest(c.Dir))
		}
	}
	return c.Dir, err
}

// remove deletes a spare copy if may allows it.
func (s *Store) remove(k key, id string, may func(spare) bool) error {
	s.removing.Lock()
	defer s.removing.Unlock()
	dir, err := s.doom(k, id, may)
	if err != nil || dir == "" {
		return err
	}
	if err := s.removeFromHome(dir); err != nil {
		return fmt.Errorf("cannot delete the copy %s of %v: %w", id, k, err)
	}
	return s.update(k, func(r *record) error {
		if r.Spares[id].State == doomed {
			delete(r.Spares, id)
		}
		return nil
	})
}

// Export returns the side data of the copy in use: what must travel with it, besides its files. For a persistent
// directory that is the list of what releases have shipped into it. Other places have none, and it is then empty.
func (s *Store) Export(project string, place *tugv1.DataPlace) ([]byte, error) {
	k := keyOf(project, place)
	if k.Kind != directoryKind {
		return nil, nil
	}
	locked := s.files.Lock(project)
	defer locked.Unlock()
	return locked.Export(k.Name)
}

// Import gives a staged copy the side data that Export has returned, which may be empty. It comes before MarkWhole.
func (s *Store) Import(project string, name *tugv1.Spare, exported []byte) error {
	k := keyOf(project, name.GetPlace())
	c, err := s.record(k).stagedCopy(project, name.GetId())
	if err != nil {
		return err
	}
	if err := files.CheckExport(exported); err != nil {
		return fmt.Errorf("%v: %w", k, err)
	}
	return c.writeSideData(exported)
}

func (c spare) writeSideData(exported []byte) error {
	if len(exported) == 0 {
		return os.RemoveAll(c.sideData())
	}
	return datadir.WriteFile(c.sideData(), exported)
}
