package schedule

import (
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func mustParse(t rapid.TB, text, zone string) Schedule {
	s, err := ParseIn(text, zone)
	if err != nil {
		t.Fatalf("%q in %q: %v", text, zone, err)
	}
	return s
}

func TestChangesOfTheClocks(t *testing.T) {
	for _, test := range []struct{ text, zone, after, want string }{
		{"30 2 * * *", "Europe/Paris", "2027-03-27", "27 02:30+01:00, 28 03:00+02:00, 29 02:30+02:00"},
		{"30 2 * * *", "Europe/Paris", "2027-10-30", "30 02:30+02:00, 31 02:30+02:00, 01 02:30+01:00"},
		{"0,30 2,3 * * *", "Europe/Paris", "2027-03-28", "28 03:00+02:00, 28 03:30+02:00, 29 02:00+02:00"},
		{"30 * * * *", "Europe/Paris", "2027-03-28", "28 01:30+01:00, 28 03:30+02:00, 28 04:30+02:00"},
		{"30 0-23 * * *", "Europe/Paris", "2027-10-31", "31 02:30+02:00, 31 02:30+01:00, 31 03:30+01:00"},
		{"@daily", "America/Santiago", "2027-09-04", "04 00:00-04:00, 05 01:00-03:00, 06 00:00-03:00"},
		{"30 23 * * *", "America/Santiago", "2027-04-03", "02 23:30-03:00, 03 23:30-03:00, 04 23:30-04:00"},
		{"15 2 * * *", "Australia/Lord_Howe", "2027-10-01", "02 02:15+10:30, 03 02:30+11:00, 04 02:15+11:00"},
		{"0 12 * * *", "Pacific/Apia", "2011-12-29", "29 12:00-10:00, 31 00:00+14:00, 31 12:00+14:00"},
		{"0 12 * * *", "Europe/Paris", "2040-12-30", "30 12:00+01:00, 31 12:00+01:00, 01 12:00+01:00"},
	} {
		s := mustParse(t, test.text, test.zone)
		at, _ := time.Parse(time.DateOnly, test.after)
		var got []string
		for range 3 {
			at = s.Next(at)
			got = append(got, at.In(s.zone).Format("02 15:04-07:00"))
		}
		if got := strings.Join(got, ", "); got != test.want {
			t.Errorf("%q in %s fires at %s, want %s", test.text, test.zone, got, test.want)
		}
	}
}

func TestZoneTakesOnlyWhatEverySystemKnows(t *testing.T) {
	for _, name := range []string{"Local", "localtime", "posix/Europe/Paris", "europe/paris", "Europe", "Europe//Paris", "../UTC", "+02:00"} {
		if _, err := Zone(name); err == nil {
			t.Errorf("%q was accepted", name)
		}
	}
}

// The oracle watches a wall clock for each minute of several days around one of its changes.
func TestFiringsAgreeWithWatchingTheClock(t *testing.T) {
	names := []string{
		"UTC", "Europe/Paris", "Europe/Dublin", "America/New_York", "America/Santiago", "America/Havana", "America/Nuuk",
		"Australia/Lord_Howe", "Antarctica/Troll", "Pacific/Chatham", "Asia/Kathmandu", "Africa/Casablanca",
	}
	rapid.Check(t, func(t *rapid.T) {
		minuteText, minutes := drawField(t, 0, 59)
		hourText, hours := drawField(t, 0, rapid.SampledFrom([]int{3, 23}).Draw(t, "last hour"))
		dayText, weekdays := drawField(t, 0, 6)
		s := mustParse(t, minuteText+" "+hourText+" * * "+dayText, rapid.SampledFrom(names).Draw(t, "zone"))
		has := func(values []int, value int) bool { return values == nil || slices.Contains(values, value) }
		matches := func(shown time.Time) bool {
			return has(minutes, shown.Minute()) && has(hours, shown.Hour()) && has(weekdays, int(shown.Weekday()))
		}
		hourly := hours == nil || len(slices.Compact(slices.Sorted(slices.Values(hours)))) == 24

		change := drawTime(t).AddDate(rapid.IntRange(0, 20).Draw(t, "years"), 0, 0).Truncate(time.Minute)
		if _, end := s.offsetBounds(change); !end.IsZero() {
			change = end.Truncate(time.Minute)
		}
		var want []time.Time
		start, end := change.Add(-4*day), change.Add(4*day)
		for at, highest := start.Add(time.Minute), s.wallClock(start); !at.After(end); at = at.Add(time.Minute) {
			shown := s.wallClock(at)
			fires := hourly && matches(shown)
			for !hourly && highest.Before(shown) {
				highest = highest.Add(time.Minute)
				fires = fires || matches(highest)
			}
			if fires {
				want = append(want, at)
			}
		}

		around := rapid.OneOf(rapid.IntRange(-3*3600, 3*3600), rapid.IntRange(-4*24*3600, 4*24*3600))
		for _, seconds := range rapid.SliceOfN(around, 5, 5).Draw(t, "seconds") {
			after := change.Add(time.Duration(seconds) * time.Second)
			var times Times
			for _, at := range want {
				if at.After(after) {
					times.add(Times{1, at, at})
				}
			}
			if got := s.between(after, end); got != times {
				t.Fatalf("from %v to %v: got %v, want %v", after, end, got, times)
			}
		}
	})
}
