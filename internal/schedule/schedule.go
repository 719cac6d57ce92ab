// Package schedule says when a cron schedule fires, and which of its times are due or were missed. It reads no clock.
package schedule

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/hashicorp/cronexpr"
)

const (
	day = 24 * time.Hour
	// maxLength is enough to list every value of every field.
	maxLength = 512
)

// shorthand is a schedule that starts with "@".
type shorthand struct {
	cron string
	// leeway is the shortest time between two firings, or zero if the shorthand names a time of day.
	leeway time.Duration
}

var shorthands = map[string]shorthand{
	"@hourly":   {"0 * * * *", time.Hour},
	"@daily":    {"0 0 * * *", day},
	"@midnight": {"0 0 * * *", 0},
	"@weekly":   {"0 0 * * 0", 7 * day},
	"@monthly":  {"0 0 1 * *", 28 * day},
	"@yearly":   {"0 0 1 1 *", 365 * day},
	"@annually": {"0 0 1 1 *", 365 * day},
}

var (
	errForm = errors.New(`write five fields, such as "30 2 * * *" for 02:30 each day, ` +
		"or one of @hourly, @daily, @midnight, @weekly, @monthly and @yearly")
	errNever = errors.New("it never fires; check the day of the month against the month")
)

// Schedule is a set of whole minutes. The zero value never fires. It is safe for concurrent use.
type Schedule struct {
	cron          *cronexpr.Expression
	leeway, shift time.Duration
	// hours is the text of the hour field.
	hours string
	// zone is nil for UTC.
	zone *time.Location
	// hourly is set, along with zone, if it fires in every hour of a day.
	hourly bool
}

// Parse reads five-field cron, or a shorthand such as "@daily", in UTC. Its errors do not repeat the text.
func Parse(text string) (Schedule, error) {
	var s Schedule
	if short, ok := shorthands[strings.TrimSpace(text)]; ok {
		text, s.leeway = short.cron, short.leeway
	}
	fields := strings.Fields(text)
	if len(fields) != len(fieldKinds) || len(text) > maxLength || strings.Contains(text, "@") {
		return Schedule{}, errForm
	}
	var err error
	for i, kind := range fieldKinds {
		if fields[i], err = kind.normalize(fields[i]); err != nil {
			return Schedule{}, err
		}
	}
	if s.cron, err = cronexpr.Parse(strings.Join(fields, " ")); err != nil {
		return Schedule{}, fmt.Errorf("%w; the fields are minute, hour, day of month, month and day of week", err)
	}
	s.hours = fields[1]
	// The calendar repeats after 28 years, and the parser knows the years up to 2099.
	if s.Next(time.Date(2070, time.January, 1, 0, 0, 0, 0, time.UTC)).IsZero() {
		return Schedule{}, errNever
	}
	return s, nil
}

// Next returns the first firing that is later than after, in UTC, or the zero time if there is none before the year 2100.
func (s Schedule) Next(after time.Time) time.Time {
	if s.cron == nil {
		return time.Time{}
	}
	from := after.UTC().Add(-s.shift)
	if epoch := time.Unix(0, 0).UTC(); from.Before(epoch) {
		from = epoch.Add(-time.Second)
	}
	next := s.nextInZone(from)
	if next.IsZero() {
		return next
	}
	return next.Add(s.shift)
}

// Spread moves a shorthand's firings to a minute of their period that depends only on key, so that the work of many
// keys does not start at once. Five fields and "@midnight" name their time, and keep it.
func (s Schedule) Spread(key string) Schedule {
	if s.leeway > 0 {
		sum := sha256.Sum256([]byte(key))
		s.shift = time.Duration(binary.BigEndian.Uint32(sum[:])) % (s.leeway / time.Minute) * time.Minute
	}
	return s
}
