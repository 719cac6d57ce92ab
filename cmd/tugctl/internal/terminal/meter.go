package terminal

import (
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/tugctl/tug/internal/english"
)

const (
	barWidth = 20
	// rateWindow is how far back a rate looks, and minRateSpan the least time that gives one.
	rateWindow  = 10 * time.Second
	minRateSpan = time.Second / 2
	// meterInterval is the least time between two lines about one meter in a log.
	meterInterval = 10 * time.Second
)

// Meter is how far a copy has come.
type Meter struct {
	// Label says what is copied, and tells the meter from the others.
	Label string
	// Total is zero until it is known.
	Done, Total uint64
}

// Amount says how many bytes are done, and of how many.
func (m Meter) Amount() string {
	switch {
	case m.Total == 0 && m.Done == 0:
		return "starting"
	case m.Total == 0:
		return english.Size(m.Done)
	}
	return english.Size(m.Done) + " of " + english.Size(max(m.Done, m.Total))
}

// gauge is a meter with its recent past.
type gauge struct {
	Meter
	// samples are in order of time, and the last is the present one.
	samples []sample
	// logged is when a log last had a line about it, and loggedFull whether that line showed it full.
	logged     time.Time
	loggedFull bool
}

type sample struct {
	at   time.Time
	done uint64
}

// measure returns a gauge for each meter. Those that had one before keep their past.
func measure(before []*gauge, meters []Meter, now time.Time) (gauges []*gauge) {
	for _, m := range meters {
		g := &gauge{}
		for _, old := range before {
			if old.Label == m.Label {
				g = old
			}
		}
		if m.Done < g.Done {
			g.samples = nil
		}
		for len(g.samples) > 1 && now.Sub(g.samples[1].at) >= rateWindow {
			g.samples = g.samples[1:]
		}
		g.Meter, g.samples = m, append(g.samples, sample{now, m.Done})
		gauges = append(gauges, g)
	}
	return gauges
}

func (g *gauge) isFull() bool { return g.Total > 0 && g.Done >= g.Total }

// figures returns the bytes and, once they are known, the rate and the time left.
func (g *gauge) figures() string {
	text := g.Amount()
	first, last := g.samples[0], g.samples[len(g.samples)-1]
	span := last.at.Sub(first.at)
	if g.isFull() || span < minRateSpan || last.done == first.done {
		return text
	}
	rate := float64(last.done-first.done) / span.Seconds()
	text += ", " + english.Size(uint64(rate)) + "/s"
	if seconds := float64(g.Total-g.Done) / rate; g.Total > 0 && seconds < 1e6 {
		text += fmt.Sprintf(", %s left", time.Duration(math.Ceil(seconds))*time.Second)
	}
	return text
}

func (g *gauge) bar() string {
	var part float64
	if g.Total > 0 {
		part = min(float64(g.Done)/float64(g.Total), 1)
	}
	filled := int(part * barWidth)
	return fmt.Sprintf("[%s%s] %3d%%", strings.Repeat("#", filled), strings.Repeat("-", barWidth-filled), int(part*100))
}

// isDue reports whether a log should have a line about the gauge: at first, now and then, and once it is full.
func (g *gauge) isDue(now time.Time) bool {
	if g.isFull() {
		return !g.loggedFull
	}
	return now.Sub(g.logged) >= meterInterval
}
