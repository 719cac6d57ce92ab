package schedule

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"
)

// monday is 4 January 2027, at noon.
var monday = time.Date(2027, time.January, 4, 12, 0, 0, 0, time.UTC)

func TestNext(t *testing.T) {
	for text, want := range map[string]string{
		"@hourly":          "2027-01-04 13:00, 2027-01-04 14:00",
		" @daily ":         "2027-01-05 00:00, 2027-01-06 00:00",
		"@midnight":        "2027-01-05 00:00, 2027-01-06 00:00",
		"@weekly":          "2027-01-10 00:00, 2027-01-17 00:00",
		"@monthly":         "2027-02-01 00:00, 2027-03-01 00:00",
		"@annually":        "2028-01-01 00:00, 2029-01-01 00:00",
		"30 2 * * *":       "2027-01-05 02:30, 2027-01-06 02:30",
		"0 0 29 feb *":     "2028-02-29 00:00, 2032-02-29 00:00",
		"0 0 * * 6-7":      "2027-01-09 00:00, 2027-01-10 00:00",
		"0 0 * * SAT-SUN":  "2027-01-09 00:00, 2027-01-10 00:00",
		"0 0 * * 0-0":      "2027-01-10 00:00, 2027-01-17 00:00",
		"0 0 6 * fri":      "2027-01-06 00:00, 2027-01-08 00:00",
		"10-50/20 * * * *": "2027-01-04 12:10, 2027-01-04 12:30",
	} {
		s, err := Parse(text)
		if err != nil {
			t.Fatalf("%q: %v", text, err)
		}
		first := s.Next(monday.In(time.FixedZone("east", 5*3600+1800)))
		const layout = "2006-01-02 15:04"
		if got := first.Format(layout) + ", " + s.Next(first).Format(layout); got != want {
			t.Errorf("%q fires at %s, want %s", text, got, want)
		}
	}
}

func TestParseRefuses(t *testing.T) {
	for text, want := range map[string]string{
		"":                "five fields",
		"* * * *":         "five fields",
		"0 0 0 * * *":     "five fields",
		"@reboot":         "five fields",
		"@daily * * * *":  "five fields",
		"60 * * * *":      "minute field",
		"*/0 * * * *":     "invalid interval",
		"0 22-2 * * *":    "runs backwards",
		"0 5,22-2 * * *":  "runs backwards",
		"0 0 * nov-feb *": "runs backwards",
		"0 0 * * fri-mon": "runs backwards",
		"0 0 30 2 *":      "never fires",
	} {
		if _, err := Parse(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want an error with %q", text, err, want)
		}
	}
}

// drawField returns a field's text, and the values that it stands for. A star has none.
func drawField(t *rapid.T, low, high int) (text string, values []int) {
	var entries []string
	for range rapid.IntRange(0, 2).Draw(t, "entries") {
		first := rapid.IntRange(low, high).Draw(t, "first")
		last, step := rapid.IntRange(first, high).Draw(t, "last"), rapid.IntRange(1, 4).Draw(t, "step")
		entries = append(entries, fmt.Sprintf("%d-%d/%d", first, last, step))
		for value := first; value <= last; value += step {
			values = append(values, value)
		}
	}
	if entries == nil {
		return "*", nil
	}
	return strings.Join(entries, ","), values
}

func drawTime(t *rapid.T) time.Time {
	return monday.Add(time.Duration(rapid.Int64Range(0, int64(3650*day)).Draw(t, "after")))
}

func TestNextIsTheFirstMinuteThatMatches(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		texts, values := make([]string, 5), make([][]int, 5)
		for i, bounds := range [][2]int{{0, 59}, {0, 23}, {1, 28}, {1, 12}, {0, 7}} {
			texts[i], values[i] = drawField(t, bounds[0], bounds[1])
		}
		has := func(field, value int) bool { return values[field] == nil || slices.Contains(values[field], value) }
		matches := func(at time.Time) bool {
			if !has(0, at.Minute()) || !has(1, at.Hour()) || !has(3, int(at.Month())) {
				return false
			}
			date, weekday := has(2, at.Day()), has(4, int(at.Weekday())) || at.Weekday() == time.Sunday && has(4, 7)
			if values[2] != nil && values[4] != nil {
				return date || weekday
			}
			return date && weekday
		}
		s, err := Parse(strings.Join(texts, " "))
		if err != nil {
			t.Fatalf("%q: %v", texts, err)
		}
		after := drawTime(t)
		want := after.Truncate(time.Minute).Add(time.Minute)
		for !matches(want) {
			want = want.Add(time.Minute)
		}
		if got := s.Next(after); !got.Equal(want) {
			t.Fatalf("%q after %v: got %v, want %v", texts, after, got, want)
		}
	})
}

func TestWhatParsesFires(t *testing.T) {
	value := `([0-9]{1,2}|jan|dec|march|sun|mon|saturday)`
	entry := `(\*|L|` + value + `(-` + value + `|W|L|#[1-5])?)(/[0-9]{1,2})?`
	field := rapid.OneOf(rapid.Just("*"), rapid.Just("*"), rapid.StringMatching(entry+`(,`+entry+`)?`))
	rapid.Check(t, func(t *rapid.T) {
		text := strings.Join(rapid.SliceOfN(field, 5, 5).Draw(t, "fields"), " ")
		if s, err := Parse(text); err == nil && !s.Next(monday).After(monday) {
			t.Fatalf("%q was accepted, and does not fire", text)
		}
	})
}

func TestSpreadFiresOnceInEachPeriod(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		plain, err := Parse(rapid.SampledFrom(slices.Sorted(maps.Keys(shorthands))).Draw(t, "text"))
		if err != nil {
			t.Fatal(err)
		}
		key, start := rapid.String().Draw(t, "key"), plain.Next(drawTime(t))
		spread, end := plain.Spread(key), plain.Next(start)
		first := spread.Next(start.Add(-time.Nanosecond))
		if first.Before(start) || !first.Before(end) || spread.Next(first).Before(end) {
			t.Fatalf("from %v to %v it fires at %v and %v", start, end, first, spread.Next(first))
		}
		if again := spread.Spread(key).Next(first.Add(-time.Second)); !again.Equal(first) {
			t.Fatalf("it fires at %v, and then at %v", first, again)
		}
	})
}

func TestSpreadMovesOnlyWhatNamesNoTime(t *testing.T) {
	for text, want := range map[string]int{"@daily": 24, "@midnight": 1, "0 0 * * *": 1} {
		s, err := Parse(text)
		if err != nil {
			t.Fatal(err)
		}
		hours := map[int]bool{}
		for i := range 300 {
			hours[s.Spread(fmt.Sprint("project", i)).Next(monday).Hour()] = true
		}
		if len(hours) != want {
			t.Errorf("%q fires in %d hours of the day, want %d", text, len(hours), want)
		}
	}
}
