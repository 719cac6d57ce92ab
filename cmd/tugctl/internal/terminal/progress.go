package terminal

import (
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/tugctl/tug/cmd/internal/cli"
)

// longWait is how long a wait must last to earn a line in a log.
const longWait = 2 * time.Second

// Progress shows work that is under way.
type Progress interface {
	// Show replaces what is known: a row for each part, what the work waits for, and how far its copies have come.
	Show(rows, waits []string, meters ...Meter)
	// Stop ends all output, and leaves the rows.
	Stop()
}

// NewProgress redraws in place on a terminal, and prints each change elsewhere.
func NewProgress(p *Printer) Progress {
	if !p.canRedraw() {
		return &plainProgress{w: p.w}
	}
	return &liveProgress{w: p.w, height: func() int {
		_, height := p.size()
		return height
	}}
}

func (p *Printer) canRedraw() bool {
	// A Windows console obeys no escape sequence unless it is switched to.
	return p.IsTerminal() && os.Getenv("TERM") != "dumb" && runtime.GOOS != "windows"
}

// WaitLine is how progress shows something that it waits for.
func WaitLine(wait string) string { return "Waiting: " + wait }

// plainProgress prints each row when it changes, each wait once it has lasted, and each meter now and then.
type plainProgress struct {
	w io.Writer

	mu     sync.Mutex
	rows   map[string]bool
	waits  map[string]*time.Timer
	gauges []*gauge
}

func (p *plainProgress) Show(rows, waits []string, meters ...Meter) {
	p.mu.Lock()
	defer p.mu.Unlock()
	shown := map[string]bool{}
	for _, row := range rows {
		if !p.rows[row] {
			fmt.Fprintln(p.w, cli.Line(row))
		}
		shown[row] = true
	}
	timers := map[string]*time.Timer{}
	for _, wait := range waits {
		if timer, ok := p.waits[wait]; ok {
			timers[wait] = timer
		} else if timers[wait] == nil {
			timers[wait] = time.AfterFunc(longWait, func() { p.lasted(wait) })
		}
	}
	for wait, timer := range p.waits {
		if timers[wait] == nil {
			timer.Stop()
		}
	}
	p.rows, p.waits = shown, timers
	p.logMeters(meters)
}

func (p *plainProgress) logMeters(meters []Meter) {
	now := time.Now()
	p.gauges = measure(p.gauges, meters, now)
	for _, g := range p.gauges {
		if g.isDue(now) {
			fmt.Fprintln(p.w, cli.Line(g.Label+": "+g.figures()))
			g.logged, g.loggedFull = now, g.isFull()
		}
	}
}

func (p *plainProgress) lasted(wait string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.waits[wait] != nil {
		fmt.Fprintln(p.w, cli.Line(WaitLine(wait)))
	}
}

func (p *plainProgress) Stop() { p.Show(nil, nil) }

// liveProgress redraws its lines in place.
type liveProgress struct {
	w      io.Writer
	height func() int

	rows   []string
	gauges []*gauge
	drawn  int
}

const (
	cursorUp   = "\x1b[A"
	eraseBelow = "\r\x1b[J"
	wrapOff    = "\x1b[?7l"
	wrapOn     = "\x1b[?7h"
)

// Show draws only what the cursor can climb back over: no wrapped line, and no
// more than a screen.
func (p *liveProgress) Show(rows, waits []string, meters ...Meter) {
	p.rows, p.gauges = rows, measure(p.gauges, meters, time.Now())
	lines := append([]string{}, rows...)
	for _, wait := range waits {
		lines = append(lines, WaitLine(wait))
	}
	for _, g := range p.gauges {
		lines = append(lines, g.Label, "  "+g.bar()+"  "+g.figures())
	}
	if available := p.height() - 1; len(lines) > available {
		hidden := len(lines) - available + 1
		lines = append([]string{fmt.Sprintf("  (%d more)", hidden)}, lines[hidden:]...)
	}
	fmt.Fprint(p.w, wrapOff+p.replace(lines)+wrapOn)
}

func (p *liveProgress) Stop() { fmt.Fprint(p.w, p.replace(p.rows)) }

func (p *liveProgress) replace(lines []string) string {
	var frame strings.Builder
	frame.WriteString(strings.Repeat(cursorUp, p.drawn) + eraseBelow)
	for _, line := range lines {
		frame.WriteString(cli.Line(line) + "\n")
	}
	p.drawn = len(lines)
	return frame.String()
}

// Screen redraws a whole text in place.
type Screen struct {
	out *Printer
	// overflow replaces the lines that do not fit.
	overflow string
	frames   liveProgress
	shown    string
}

// NewScreen returns nil if the output cannot be redrawn.
func NewScreen(out *Printer, overflow string) *Screen {
	if !out.canRedraw() {
		return nil
	}
	return &Screen{out: out, overflow: overflow}
}

// Draw breaks long lines, and keeps as many of the first as leave a row for the cursor.
func (s *Screen) Draw(text string) {
	width, height := s.out.size()
	var lines []string
	for line := range strings.Lines(text) {
		runes := []rune(strings.TrimSuffix(line, "\n"))
		if len(runes) == 0 {
			lines = append(lines, "")
		}
		for part := range slices.Chunk(runes, width) {
			lines = append(lines, string(part))
		}
	}
	if len(lines) >= height {
		lines = append(lines[:height-2], s.overflow)
	}
	if frame := strings.Join(lines, "\n"); frame != s.shown {
		s.out.Raw(wrapOff + s.frames.replace(lines) + wrapOn)
		s.shown = frame
	}
}
