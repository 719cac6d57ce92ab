// Package rsync copies a tree that is being written, in passes, within a node or over a stream.
//
// The rsync program moves every byte and sets all metadata. This package decides which files to give it, since
// rsync's own test, by size and modification time, misses writes through mmap and files that have swapped places.
// A file is left out of a pass only if its copy has been proven equal, and its stamp shows that it has not changed since.
package rsync

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"

	"golang.org/x/sync/errgroup"
)

// ErrChanged means that something wrote to the source during the last pass.
var ErrChanged = errors.New("the data changed during the last pass")

// source is the side that is read: a Tree of this node, or one that is served over streams.
type source interface {
	// list describes the tree. With settle, it first makes every later write change its file's stamp.
	list(ctx context.Context, settle bool) (listing, error)
	// digests hashes those of the files that still have their stamps, by path.
	digests(ctx context.Context, files []entry) (map[string]uint64, error)
	// send runs rsync on a batch, into the path dst of this node.
	send(ctx context.Context, b batch, dst string) error
}

// Copy brings a path into line with a source. It takes over whatever is at the path, and nothing else may write there.
// Any pass may be repeated, also after it has failed. It is not safe for concurrent use.
type Copy struct {
	from source
	to   Tree
	// proven has, by path, the stamps of the source's files whose copies are known to have the same content.
	proven map[string]stamp
}

// Stats describes a pass, in bytes on disk.
type Stats struct {
	// Copied is the size of the files that it had to copy or compare.
	Copied uint64
	// Total is the size of the source.
	Total uint64
}

// NewLocal returns a copy of src, a directory or a file, at dst. Both are absolute, and the parent of dst must exist.
// The patterns in exclude are in the manner of .gitignore, without "!".
func NewLocal(src, dst string, exclude []string) *Copy {
	return newCopy(Tree{Path: src, Exclude: exclude}, dst)
}

func newCopy(from source, dst string) *Copy {
	return &Copy{from: from, to: Tree{Path: dst}, proven: map[string]stamp{}}
}

// Pass copies what has changed while the source may be written. The result is of no one instant.
func (c *Copy) Pass(ctx context.Context) (Stats, error) {
	want, have, err := c.listBoth(ctx, true)
	if err != nil {
		return Stats{}, err
	}
	stale, err := c.prepare(want, have)
	if err != nil {
		return Stats{}, err
	}
	// Files vanish and shrink under rsync. Whatever it has missed stays unproven.
	if err := c.sendAll(ctx, want, stale, true); err != nil {
		return Stats{}, err
	}
	return statsOf(want, stale), c.prove(ctx, want, stale)
}

// Last makes the copy exact, and checks the whole listing. Nothing may write to the source meanwhile.
// It does not flush the copy to disk.
func (c *Copy) Last(ctx context.Context) (Stats, error) {
	want, have, err := c.listBoth(ctx, false)
	if err != nil {
		return Stats{}, err
	}
	stale, err := c.prepare(want, have)
	if err != nil {
		return Stats{}, err
	}
	stats := statsOf(want, stale)
	for retried := false; ; retried = true {
		sendErr := c.sendAll(ctx, want, stale, false)
		if sendErr != nil && !isPartial(sendErr) {
			return stats, sendErr
		}
		after, have, err := c.listBoth(ctx, false)
		if err != nil {
			return stats, err
		}
		if path, changed := want.firstChange(after); changed {
			return stats, fmt.Errorf("%w, at %q; stop whatever else writes there", ErrChanged, path)
		}
		wrong, mismatch := want.compare(have)
		if sendErr != nil || mismatch == nil {
			return stats, sendErr
		}
		if retried {
			return stats, mismatch
		}
		// One run can undo its own work: a change of owner clears a capability that rsync had found to be right.
		stale = want.groups(func(e entry) bool { return wrong[e.Path] })
	}
}

// Flush writes the copy out to disk.
func (c *Copy) Flush(ctx context.Context) error { return c.to.flush(ctx) }

// listBoth lists the source and the copy at the same time. A copy that does not exist is empty.
func (c *Copy) listBoth(ctx context.Context, settle bool) (want, have listing, err error) {
	both, ctx := errgroup.WithContext(ctx)
	both.Go(func() (err error) {
		want, err = c.from.list(ctx, settle)
		return err
	})
	both.Go(func() (err error) {
		if have, err = c.to.list(ctx, false); errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return err
	})
	return want, have, both.Wait()
}

// prepare gives the copy the source's shape, and returns what rsync must bring up to date.
func (c *Copy) prepare(want, have listing) ([]group, error) {
	kept, err := reshape(c.to.Path, want, have)
	if err != nil {
		clear(c.proven)
		return nil, err
	}
	stale := want.groups(func(e entry) bool {
		old, exists := kept[e.Path]
		return !exists || e.difference(old) != "" || e.isFile() && c.proven[e.Path] != e.Stamp ||
			kept[e.firstName()].Stamp.Inode != old.Stamp.Inode
	})
	maps.DeleteFunc(c.proven, func(path string, _ stamp) bool { return !kept[path].isFile() })
	for _, names := range stale {
		for _, e := range names {
			delete(c.proven, e.Path)
		}
	}
	return stale, nil
}

// sendAll runs rsync on the groups. With lenient, it is no error that rsync had to skip some files.
func (c *Copy) sendAll(ctx context.Context, want listing, stale []group, lenient bool) error {
	runs, ctx := errgroup.WithContext(ctx)
	for _, b := range batches(stale, want.Entries[0].isDir()) {
		runs.Go(func() error {
			if err := c.from.send(ctx, b, c.to.Path); !lenient || !isPartial(err) {
				return err
			}
			return nil
		})
	}
	return runs.Wait()
}

// prove compares the files that were just copied with their sources, if any later write would show in their stamps.
// That rsync has read a path proves nothing: a directory above it may have been swapped for another, and back.
func (c *Copy) prove(ctx context.Context, want listing, copied []group) error {
	var files []entry
	for _, names := range copied {
		for _, e := range names {
			if e.isFile() && want.isSettled(e) {
				files = append(files, e)
			}
		}
	}
	if len(files) == 0 {
		return nil
	}
	var theirs, ours map[string]uint64
	both, ctx := errgroup.WithContext(ctx)
	both.Go(func() (err error) {
		theirs, err = c.from.digests(ctx, files)
		return err
	})
	both.Go(func() (err error) {
		ours, err = c.to.hash(ctx, files, func(entry, stamp) bool { return true })
		return err
	})
	if err := both.Wait(); err != nil {
		return err
	}
	for _, e := range files {
		their, read := theirs[e.Path]
		if our, exists := ours[e.Path]; read && exists && our == their {
			c.proven[e.Path] = e.Stamp
		}
	}
	return nil
}

func statsOf(want listing, stale []group) Stats {
	stats := Stats{Total: want.size().Bytes}
	for _, names := range stale {
		stats.Copied += names[0].Allocated
	}
	return stats
}
