package schedule

import (
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

const (
	// Grace is how long after a due time it counts as missed. No two firings of a schedule are closer.
	Grace = time.Minute
	// longestWait is how far back a clock can go and simply be waited for.
	longestWait = day
	// maxSpans bounds a cursor.
	maxSpans = 8
)

// Due is what one schedule has come to since a cursor.
type Due struct {
	// At is the time that has just come, or zero.
	At time.Time
	// Missed are the times before it, which came at least Grace ago.
	Missed Times
}

// Latest returns the last time that has come, missed or not, or zero.
func (d Due) Latest() time.Time { return latest(d.At, d.Missed.Last) }

// Progress is what Follow has found.
type Progress struct {
	// Cursor is to be stored together with whatever is started. It is the one that was given unless it has moved.
	Cursor *tugv1.ScheduleCursor
	// Due has an entry for each schedule, in their order.
	Due []Due
	// Next is when a time next comes due, or zero.
	Next time.Time
}

// Start returns a cursor at now, so that no earlier time comes due. It is for schedules that are new, have changed, were
// suspended or were restored. The cursor that they had may be nil, and is not changed.
func Start(old *tugv1.ScheduleCursor, now time.Time) *tugv1.ScheduleCursor {
	return cursorAt(now, append(spansOf(old), span{now, now}))
}

// Follow returns what some schedules have come to since a cursor, which it does not change. A nil cursor starts now.
//
// For each schedule the caller may start Due.Latest, which never comes due again, wherever the clock goes. A clock that goes
// back by up to a day finds nothing due until it has caught up. One that goes further has most likely come back from a leap,
// so the times that the leap passed over, and reported as missed, come due after all.
func Follow(cursor *tugv1.ScheduleCursor, now time.Time, schedules ...Schedule) Progress {
	if cursor == nil {
		cursor = Start(nil, now)
	}
	followed, from := spansOf(cursor), cursor.CheckedAt.AsTime()
	if from.Sub(now) > longestWait {
		from = followed.resumeAt(now)
		cursor = cursorAt(from, followed)
	}
	p := Progress{Cursor: cursor, Due: make([]Due, len(schedules))}
	var startable spans
	late := false
	for i, s := range schedules {
		due := Due{
			At:     followed.outside(s, latest(from, now.Add(-Grace)), now).Last,
			Missed: followed.outside(s, from, now.Add(-Grace)),
		}
		p.Due[i], late = due, late || due.Missed.Count > 0
		if at := due.Latest(); !at.IsZero() {
			startable = append(startable, span{at, at})
		}
		p.Next = sooner(p.Next, followed.next(s, latest(from, now)))
	}
	switch {
	case startable == nil:
	case late && now.Sub(from) > longestWait:
		p.Cursor = cursorAt(now, slices.Concat(followed, startable, spans{{now, now}}))
	default:
		p.Cursor = cursorAt(now, append(followed, span{from, now}))
	}
	return p
}

// span includes both of its ends.
type span struct{ first, last time.Time }

// spans are in order, and do not touch, except on their way to cursorAt.
type spans []span

func spansOf(cursor *tugv1.ScheduleCursor) (all spans) {
	for _, s := range cursor.GetFollowed() {
		all = append(all, span{s.First.AsTime(), s.Last.AsTime()})
	}
	return all
}

// cursorAt takes spans in any order. Of too many, it joins the two that are closest.
func cursorAt(checked time.Time, followed spans) *tugv1.ScheduleCursor {
	all := slices.SortedFunc(slices.Values(followed), func(a, b span) int { return a.first.Compare(b.first) })
	gapAfter := func(i int) time.Duration { return all[i+1].first.Sub(all[i].last) }
	for len(all) > 1 {
		closest := 0
		for i := range len(all) - 1 {
			if gapAfter(i) < gapAfter(closest) {
				closest = i
			}
		}
		if gapAfter(closest) > 0 && len(all) <= maxSpans {
			break
		}
		all[closest].last = latest(all[closest].last, all[closest+1].last)
		all = slices.Delete(all, closest+1, closest+2)
	}
	cursor := &tugv1.ScheduleCursor{CheckedAt: timestamppb.New(checked)}
	for _, s := range all {
		cursor.Followed = append(cursor.Followed, &tugv1.TimeSpan{First: timestamppb.New(s.first), Last: timestamppb.New(s.last)})
	}
	return cursor
}

// resumeAt returns where to go on after the clock has gone back to now: the end of the span before, so that the times which
// passed while the clock was away count as missed.
func (all spans) resumeAt(now time.Time) time.Time {
	for _, s := range slices.Backward(all) {
		if !s.first.After(now) {
			return sooner(s.last, now)
		}
	}
	return now
}

// outside is Schedule.between without the times in the spans.
func (all spans) outside(s Schedule, after, until time.Time) (times Times) {
	for _, followed := range all {
		if followed.last.After(after) && !followed.first.After(until) {
			times.add(s.between(after, followed.first.Add(-time.Nanosecond)))
			after = followed.last
		}
	}
	times.add(s.between(after, until))
	return times
}

// next is Schedule.Next without the times in the spans.
func (all spans) next(s Schedule, after time.Time) time.Time {
	at := s.Next(after)
	for _, followed := range all {
		if !at.Before(followed.first) && !at.After(followed.last) {
			at = s.Next(followed.last)
		}
	}
	return at
}

// sooner takes the zero time for never.
func sooner(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
