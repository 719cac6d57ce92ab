package schedule

import (
	"testing"
	"time"

	"pgregory.net/rapid"
)

func TestFollow(t *testing.T) {
	const year = 365 * day
	type step struct {
		// All times count from monday, and a zero at means none.
		now, at time.Duration
		missed  uint64
		next    time.Duration
	}
	for name, steps := range map[string][]step{
		"on time":                 {{time.Hour - 1, 0, 0, time.Hour}, {time.Hour, time.Hour, 0, 2 * time.Hour}, {time.Hour, 0, 0, 2 * time.Hour}},
		"late":                    {{time.Hour + Grace - 1, time.Hour, 0, 2 * time.Hour}, {2*time.Hour + Grace, 0, 1, 3 * time.Hour}},
		"an outage":               {{day, day, 23, day + time.Hour}},
		"set back":                {{time.Hour, time.Hour, 0, 2 * time.Hour}, {-time.Minute, 0, 0, 2 * time.Hour}, {time.Hour, 0, 0, 2 * time.Hour}},
		"an outage, and set back": {{3 * day, 3 * day, 71, 73 * time.Hour}, {70 * time.Hour, 0, 0, 73 * time.Hour}},
		"far ahead, and back": {
			{5 * year, 5 * year, 5*365*24 - 1, 5*year + time.Hour},
			{90 * time.Minute, 0, 1, 2 * time.Hour},
			{2 * time.Hour, 2 * time.Hour, 0, 3 * time.Hour},
		},
		"begun far ahead": {{-year, 0, 0, -year + time.Hour}, {-year + time.Hour, -year + time.Hour, 0, -year + 2*time.Hour}},
	} {
		s, cursor := mustParse(t, "@hourly", ""), Start(nil, monday)
		for i, want := range steps {
			p := Follow(cursor, monday.Add(want.now), s)
			got := step{now: want.now, missed: p.Due[0].Missed.Count, next: p.Next.Sub(monday)}
			if !p.Due[0].At.IsZero() {
				got.at = p.Due[0].At.Sub(monday)
			}
			if cursor = p.Cursor; got != want {
				t.Errorf("%s, step %d: got %v, want %v", name, i, got, want)
			}
		}
	}
}

func TestDecadesOfMissedMinutesAreCounted(t *testing.T) {
	now := monday.AddDate(20, 0, 0)
	due := Follow(Start(nil, monday), now, mustParse(t, "* * * * *", "Europe/Paris")).Due[0]
	want := Due{At: now, Missed: Times{uint64(now.Sub(monday)/time.Minute) - 1, monday.Add(time.Minute), now.Add(-time.Minute)}}
	if due != want {
		t.Errorf("got %v, want %v", due, want)
	}
}

func TestNoTimeStartsTwiceAndNoneIsLost(t *testing.T) {
	texts := rapid.SampledFrom([]string{"*/7 * * * *", "@hourly", "30 2 * * *", "0 9-17 * * 1-5", "@weekly"})
	rapid.Check(t, func(t *rapid.T) {
		var schedules []Schedule
		for _, text := range rapid.SliceOfN(texts, 1, 3).Draw(t, "schedules") {
			schedules = append(schedules, mustParse(t, text, "America/New_York").Spread("key"))
		}
		type firing struct {
			schedule int
			at       time.Time
		}
		started := map[firing]bool{}
		begin := drawTime(t)
		now, highest, cursor := begin, begin, Start(nil, begin)
		leaps := rapid.OneOf(rapid.IntRange(0, 3600), rapid.IntRange(-3*3600, 3*3600), rapid.IntRange(-9*86400, 9*86400))
		for _, seconds := range rapid.SliceOfN(leaps, 1, 40).Draw(t, "leaps") {
			now = now.Add(time.Duration(seconds) * time.Second)
			p := Follow(cursor, now, schedules...)
			for i, due := range p.Due {
				if at := due.Latest(); started[firing{i, at}] || at.After(now) {
					t.Fatalf("at %v, %v came due", now, at)
				} else if !at.IsZero() {
					started[firing{i, at}] = true
				}
				reported := due.Missed.Count
				if !due.At.IsZero() {
					reported++
				}
				// Whatever else is reported again, each time that the clock passes for the first time is among them.
				var fresh uint64
				for at := schedules[i].Next(highest); !at.After(now); at = schedules[i].Next(at) {
					fresh++
				}
				if reported < fresh || cursor.CheckedAt.AsTime().Equal(highest) && now.After(highest) && reported != fresh {
					t.Fatalf("from %v to %v, %d times were reported, of %d", highest, now, reported, fresh)
				}
			}
			cursor, highest = p.Cursor, latest(highest, now)
			if again := Follow(cursor, now, schedules...); again.Cursor != cursor || !p.Next.After(now) || len(cursor.Followed) > maxSpans {
				t.Fatalf("at %v the cursor is %v, then %v, and the next time is %v", now, cursor, again.Cursor, p.Next)
			}
			if due := Follow(cursor, p.Next, schedules...); due.Cursor == cursor {
				t.Fatalf("nothing is due at the next time, %v", p.Next)
			}
		}
	})
}
