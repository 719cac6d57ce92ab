package logs

import (
	"context"
	"slices"
	"sync"
	"time"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// readAhead is how many logs are opened before their turn, so that a long history does not wait for each node in turn.
const readAhead = 8

// A feed is one log that is being read, of which the merge holds one part at a time.
type feed struct {
	source *source
	parts  chan *tugv1.LogsResponse
	lines  []*tugv1.LogLine
}

func (f *feed) next() time.Time { return f.lines[0].Time.AsTime() }

// merge sends logs in order of time, and each in its own order. It opens a log only as its container's creation comes
// near, so it holds about as many as there were containers at one time.
func (q *Query) merge(ctx context.Context, sources []*source) error {
	var readers sync.WaitGroup
	defer readers.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	sources = slices.DeleteFunc(sources, func(s *source) bool { return s.done })
	slices.SortStableFunc(sources, func(a, b *source) int { return a.log.CreatedAt.AsTime().Compare(b.log.CreatedAt.AsTime()) })

	// ahead are open, and have yet to be due. due have lines, and are in order of their next.
	var ahead, due []*feed
	for {
		// The containers that only the controller knows of have no time, and their nodes may be slow to refuse.
		for len(sources) > 0 && (len(ahead) < readAhead || sources[0].byKey) {
			f := &feed{source: sources[0], parts: make(chan *tugv1.LogsResponse)}
			readers.Go(func() { f.read(ctx) })
			ahead, sources = append(ahead, f), sources[1:]
		}
		var f *feed
		switch {
		case len(ahead) > 0 && (len(due) == 0 || !due[0].next().Before(ahead[0].source.log.CreatedAt.AsTime())):
			f, ahead = ahead[0], ahead[1:]
		case len(due) > 0:
			f = due[0]
			due = slices.Delete(due, 0, 1)
			if err := q.sendLines(f, ahead, due); err != nil {
				return err
			}
		default:
			return ctx.Err()
		}
		if err := q.fill(f); err != nil {
			return err
		}
		if len(f.lines) > 0 {
			i, _ := slices.BinarySearchFunc(due, f.next(), func(other *feed, at time.Time) int { return other.next().Compare(at) })
			due = slices.Insert(due, i, f)
		}
	}
}

func (f *feed) read(ctx context.Context) {
	defer close(f.parts)
	// It fails only when ctx ends, which the merge sees for itself.
	_ = f.source.read(ctx, false, func(part *tugv1.LogsResponse) error {
		select {
		case f.parts <- part:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	})
}

// sendLines sends a feed's next line, and those after it that no other feed can precede.
func (q *Query) sendLines(f *feed, ahead, due []*feed) error {
	count := 1
	for ; count < len(f.lines); count++ {
		at := f.lines[count].Time.AsTime()
		if len(due) > 0 && at.After(due[0].next()) || len(ahead) > 0 && !at.Before(ahead[0].source.log.CreatedAt.AsTime()) {
			break
		}
	}
	m := f.source.message()
	m.Lines, f.lines = f.lines[:count], f.lines[count:]
	return q.send(m)
}

// fill waits until a feed has lines or has ended. It passes on what the feed says is missing.
func (q *Query) fill(f *feed) error {
	for len(f.lines) == 0 {
		part, ok := <-f.parts
		if !ok {
			return nil
		}
		if f.lines, part.Lines = part.Lines, nil; part.Problem != "" || part.DroppedBefore != nil {
			if err := q.send(part); err != nil {
				return err
			}
		}
	}
	return nil
}
