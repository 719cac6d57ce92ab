package logstore

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/wait"
	"github.com/tugctl/tug/nodeagent/internal/datadir"
)

const (
	// leastLines of a log's end are copied even if that takes up to leastLinesLimit.
	leastLines      = 2000
	leastLinesLimit = 10 * time.Second
	// growth is the most by which one try's number of lines exceeds the last.
	growth = 16
	// maxLogSize bounds one log before it is packed.
	maxLogSize = 32 << 20
)

var (
	errTooLarge = errors.New("the log is larger than its share of the disk")
	errNoRoom   = errors.New("the disk is nearly full")
)

// Keep copies the log of a container that is about to be removed: as much of its end as can be read within budget.
// A log that cannot be kept is noted as dropped, and must not keep the container.
func (s *Store) Keep(ctx context.Context, owner *tugv1.LogOwner, about *tugv1.ContainerLog, read Source, budget time.Duration) {
	about = proto.CloneOf(about)
	about.RemovedAt = timestamppb.Now()
	c := copier{folder: filepath.Join(s.dir, unfinished), read: read, maxSize: min(s.limit()/4, maxLogSize)}
	d, whole, err := c.copyEnd(ctx, budget)
	defer d.close()
	if ctx.Err() != nil || err == nil && d.lines == 0 {
		return
	}
	var size int64
	if err == nil {
		if !whole {
			about.DroppedBefore = d.first
		}
		size, err = d.finish(about)
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if _, deleted := s.deleted[s.ownerFolder(owner)]; deleted {
		return
	}
	folder := s.serviceFolder(owner, about.GetKey().GetService())
	if err == nil {
		err = errors.Join(os.MkdirAll(folder, 0o700), os.Rename(d.file.Name(), filepath.Join(folder, datadir.FileName(about.GetId()))))
	}
	if err != nil {
		s.log.Warn("dropping the log of a container", "project", owner.GetProject(), "service", about.GetKey().GetService(),
			"error", errors.Join(err, markDropped(folder, time.Now())))
	}
	if s.used += onDisk(size); s.oldest.IsZero() {
		s.oldest = time.Now()
	}
	wait.Notify(s.grown)
}

// A copier copies the end of one log. Docker tells neither a log's size nor how fast it can be read, and gives the
// oldest line first. So the copier asks for ever more lines, as far as the last try shows that they will fit.
type copier struct {
	folder  string
	read    Source
	maxSize int64
}

// copyEnd returns the longest copy that it has finished, and whether that has the whole log.
func (c copier) copyEnd(ctx context.Context, budget time.Duration) (best *draft, whole bool, err error) {
	began := time.Now()
	deadline, lines := began.Add(budget), uint32(leastLines)
	best, err = c.copyTail(ctx, lines, began.Add(leastLinesLimit))
	for errors.Is(err, errTooLarge) {
		if lines /= 4; lines == 0 {
			return nil, false, errNoRoom
		}
		best, err = c.copyTail(ctx, lines, began.Add(leastLinesLimit))
	}
	if err != nil {
		return nil, false, err
	}
	for best.lines >= lines {
		// A margin leaves room for older lines that are longer, and for a machine that gets busier.
		byTime := 0.7 * float64(time.Until(deadline)) / float64(max(time.Since(began), 1))
		bySize := 0.9 * float64(c.maxSize) / float64(best.size)
		factor := min(byTime, bySize, growth)
		if factor < 1.5 {
			return best, false, nil
		}
		began, lines = time.Now(), uint32(factor*float64(lines))
		longer, failure := c.copyTail(ctx, lines, deadline)
		if failure != nil {
			return best, false, nil //nolint:nilerr // The shorter copy stands.
		}
		best.close()
		best = longer
	}
	return best, true, nil
}

func (c copier) copyTail(ctx context.Context, lines uint32, deadline time.Time) (*draft, error) {
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	d, err := newDraft(c.folder)
	if err != nil {
		return nil, err
	}
	err = c.read(ctx, &tugv1.LogsOptions{Tail: &lines}, func(line *tugv1.LogLine) error {
		if err := d.add(line); err != nil || d.size <= c.maxSize {
			return err
		}
		return errTooLarge
	})
	// A source need not return emit's error as it is.
	if d.size > c.maxSize {
		err = errTooLarge
	}
	if err != nil {
		d.close()
		return nil, err
	}
	return d, nil
}
