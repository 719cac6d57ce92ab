package schedule

import (
	"cmp"
	"errors"
	"regexp"
	"sync"
	"time"
	_ "time/tzdata" // For a system without zone files, such as Windows or a small container.

	"github.com/hashicorp/cronexpr"
)

var (
	// zoneName leaves out the files that only some systems have beside the zones, such as "localtime".
	zoneName = regexp.MustCompile(`^[A-Z][\w+-]*(/[A-Z][\w+-]*)*$`)
	errZone  = errors.New("write the IANA name of a time zone, such as Europe/Paris, America/New_York or UTC")
	// zones maps a name to its *time.Location, so that each zone is read once.
	zones sync.Map
)

// Zone returns the time zone with an IANA name. The empty name means UTC. Its error does not repeat the name.
func Zone(name string) (*time.Location, error) {
	name = cmp.Or(name, "UTC")
	if zone, known := zones.Load(name); known {
		return zone.(*time.Location), nil
	}
	if name == "Local" || !zoneName.MatchString(name) {
		return nil, errZone
	}
	zone, err := time.LoadLocation(name)
	if err != nil {
		return nil, errZone
	}
	zones.Store(name, zone)
	return zone, nil
}

// ParseIn is Parse for a schedule that follows the clocks of a time zone.
//
// When those clocks change, the times that they skip fire once between them, at the change, and a time that they repeat
// fires only the first time. A schedule that fires in every hour of the day goes on at its usual pace instead.
func ParseIn(text, timezone string) (Schedule, error) {
	s, err := Parse(text)
	if err != nil {
		return Schedule{}, err
	}
	zone, err := Zone(timezone)
	if err != nil {
		return Schedule{}, err
	}
	if zone != time.UTC {
		s.zone, s.hourly = zone, isEveryHour(s.hours)
	}
	return s, nil
}

// isEveryHour takes an hour field that has been parsed before.
func isEveryHour(field string) bool {
	midnight := time.Unix(0, 0).UTC()
	times := cronexpr.MustParse("0 "+field+" * * *").NextN(midnight, 24)
	return times[23].Equal(midnight.Add(day))
}

// nextInZone is Next without the shift. The parser's own handling of zones skips and repeats times, so it is only ever
// given what a wall clock shows, as a time in UTC.
func (s Schedule) nextInZone(after time.Time) time.Time {
	cron := *s.cron // An expression writes to itself as it searches.
	if s.zone == nil {
		return cron.Next(after)
	}
	shown := s.wallClock(after)
	if start, _ := s.offsetBounds(after); !s.hourly && !start.IsZero() {
		shown = latest(shown, s.wallClock(start.Add(-time.Second)))
	}
	for from := after; ; {
		wanted := cron.Next(shown)
		if wanted.IsZero() {
			return wanted
		}
		at := latest(from, from.Add(wanted.Sub(s.wallClock(from))))
		_, end := s.offsetBounds(from)
		if end.IsZero() || at.Before(end) {
			return at
		}
		from = end
		if s.hourly {
			shown = s.wallClock(end).Add(-time.Second)
		}
	}
}

// wallClock returns what the zone's clocks show at an instant, as a time in UTC.
func (s Schedule) wallClock(at time.Time) time.Time {
	_, offset := at.In(cmp.Or(s.zone, time.UTC)).Zone()
	return at.UTC().Add(time.Duration(offset) * time.Second)
}

// offsetBounds returns a period around an instant in which the zone's clocks do not change. A zero bound means none.
func (s Schedule) offsetBounds(at time.Time) (start, end time.Time) {
	start, end = at.In(cmp.Or(s.zone, time.UTC)).ZoneBounds()
	if !end.IsZero() && !end.After(at) {
		end = end.Add(day) // Where a zone follows a rule, ZoneBounds ends a leap year one day early.
	}
	return start.UTC(), end.UTC()
}

func latest(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
