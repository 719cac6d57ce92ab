package logs

import (
	"math"
	"time"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// disorder is how much older a line may be than one before it. Docker stamps a container's two streams separately.
const disorder = 2 * time.Second

// A cursor is how far a container's log has been sent. Docker has no offsets, and gives the pieces of a long line one
// time. So the cursor has, for each stream, the last time and how many lines have had it.
type cursor struct {
	first          time.Time
	stdout, stderr mark
}

type mark struct {
	at    time.Time
	lines int
}

func (c *cursor) markFor(line *tugv1.LogLine) *mark {
	if line.Stderr {
		return &c.stderr
	}
	return &c.stdout
}

func (c *cursor) hasMoved() bool { return !c.first.IsZero() }

func (c *cursor) newest() time.Time { return later(c.stdout.at, c.stderr.at) }

// since returns from when to read in order to miss no line.
func (c *cursor) since() time.Time { return later(c.first, c.newest().Add(-disorder)) }

// advance notes a line that is sent. inTail says that lines before the first may have been left out.
func (c *cursor) advance(line *tugv1.LogLine, inTail bool) {
	at, m := line.Time.AsTime(), c.markFor(line)
	if !at.Equal(m.at) {
		*m = mark{at: at}
	}
	if m.lines++; !c.hasMoved() {
		if c.first = at; inTail {
			m.lines = math.MaxInt32 // The tail may have begun amid the pieces of a line.
		}
	}
}

// skip uses up a copy of the cursor while the log is read again. It reports whether a line has been sent before.
func (c *cursor) skip(line *tugv1.LogLine) bool {
	at, m := line.Time.AsTime(), c.markFor(line)
	switch {
	case at.Before(m.at):
	case at.Equal(m.at) && m.lines > 0:
		m.lines--
	default:
		*m = mark{} // All that follows is new, even if the clock goes back.
		return false
	}
	return true
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
