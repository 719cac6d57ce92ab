package backup

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tugctl/tug/nodeagent/internal/pause"
)

// timedCopier's early passes take these many seconds each.
type timedCopier struct{ seconds []time.Duration }

func (c *timedCopier) early(context.Context) error {
	time.Sleep(c.seconds[0] * time.Second)
	c.seconds = c.seconds[1:]
	return nil
}

// flush is slow, which must not count against the pause.
func (c *timedCopier) flush(context.Context) error {
	time.Sleep(time.Hour)
	return nil
}

func (c *timedCopier) last(context.Context) error { return nil }

func TestEarlyPassesPredictThePause(t *testing.T) {
	for _, test := range []struct {
		name    string
		seconds []time.Duration
		want    error
	}{
		{"small data needs one pass", []time.Duration{1}, nil},
		{"large data catches up", []time.Duration{600, 30, 2}, nil},
		{"passes that level off near the limit", []time.Duration{60, 7, 7}, nil},
		{"passes that level off far above it", []time.Duration{60, 50}, pause.ErrTooLong},
		{"passes that shrink too slowly", []time.Duration{800, 400, 200, 100, 50}, pause.ErrTooLong},
	} {
		synctest.Test(t, func(t *testing.T) {
			c := &timedCopier{test.seconds}
			if err := catchUp(t.Context(), []copier{c}, 5*time.Second); !errors.Is(err, test.want) || len(c.seconds) > 0 {
				t.Errorf("%s: got %v, with the passes %v not made", test.name, err, c.seconds)
			}
		})
	}
}
