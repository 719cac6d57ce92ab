package schedule

import "time"

// Times sums up some of a schedule's firings. First and Last are zero if there are none.
type Times struct {
	Count       uint64
	First, Last time.Time
}

// add takes firings that are later than those it has.
func (t *Times) add(later Times) {
	if later.Count == 0 {
		return
	}
	if t.Count == 0 {
		t.First = later.First
	}
	t.Count, t.Last = t.Count+later.Count, later.Last
}

// between returns the firings that are later than after, and no later than until. Every ordinary day on which a schedule
// fires has the same number of firings, so the work grows with the days, and not with the minutes.
func (s Schedule) between(after, until time.Time) (times Times) {
	var perDay uint64
	for at := s.Next(after); !at.IsZero() && !at.After(until); {
		count, next := uint64(1), time.Time{}
		if start, ok := s.ordinaryDayOf(at); ok && start.After(after) {
			if nextDay := s.Next(start.Add(day - time.Second)); !nextDay.IsZero() && !nextDay.After(until) {
				if perDay == 0 {
					perDay = s.between(at, start.Add(day-time.Second)).Count + 1
				}
				count, next = perDay, nextDay
			}
		}
		if next.IsZero() {
			next = s.Next(at)
		}
		times.add(Times{Count: count, First: at, Last: at})
		after, at = at, next
	}
	return times
}

// ordinaryDayOf returns the start of the day of a firing, unless the zone's clocks change on that day or just before it.
func (s Schedule) ordinaryDayOf(at time.Time) (start time.Time, ok bool) {
	at = at.Add(-s.shift)
	shown := s.wallClock(at)
	start = at.Add(-shown.Sub(shown.Truncate(day)))
	since, end := s.offsetBounds(at)
	ok = start.Sub(since) > 2*time.Hour && (end.IsZero() || end.Sub(start) > day)
	return start.Add(s.shift), ok
}
