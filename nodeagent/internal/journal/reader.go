package journal

import (
	"bytes"
	"errors"
	"io/fs"
	"math"
	"os"
	"slices"
	"strconv"
	"time"
)

// A Kind is what a Line stands for.
type Kind int

const (
	// Text is a line that was added.
	Text Kind = iota
	// Dropped stands for lines that the writer dropped.
	Dropped
	// Outrun stands for lines that were pruned before the reader came to them.
	Outrun
)

// A Line is one line of a log, or the lack of some.
type Line struct {
	Kind Kind
	// Time is unset for Outrun.
	Time time.Time
	Text []byte
	// Count says how many lines were Dropped.
	Count uint64
}

// A Reader goes through a log once, and holds one segment in memory at a time. It keeps no file open.
type Reader struct {
	// Until, unless zero, leaves out newer lines.
	Until time.Time

	folder string
	since  time.Time
	match  func(text []byte) bool

	// at is where the next Read begins. Tail sets skip, the matching lines to leave out there, and end.
	at, end position
	skip    int
	// barren has the sizes of the segments in which Tail found nothing, so that the first Read need not load them.
	barren map[segment]int64
	newest time.Time
}

type position struct {
	segment segment
	offset  int64
}

// NewReader returns a reader of the lines that match, and are not older than since. The log need not exist yet.
func (s Store) NewReader(log string, since time.Time, match func(text []byte) bool) *Reader {
	if oldest := time.Now().Add(-s.MaxAge); since.Before(oldest) {
		since = oldest
	}
	return &Reader{folder: s.folder(log), since: since, match: match, barren: map[segment]int64{}}
}

// Newest returns the time of the newest line that the reader has passed, matching or not, or zero.
func (r *Reader) Newest() time.Time { return r.newest }

// Tail makes the first Read give only the last n lines, and returns how many there are. It reads no more of the log
// than that takes.
func (r *Reader) Tail(n int) (count int, err error) {
	list, err := r.list()
	if err != nil {
		return 0, err
	}
	for i, g := range slices.Backward(list) {
		lines, size, err := r.load(position{g, 0}, math.MaxInt64)
		if errors.Is(err, fs.ErrNotExist) {
			break
		} else if err != nil {
			return 0, err
		}
		if r.at = (position{g, 0}); i == len(list)-1 {
			r.end = position{g, size}
		}
		if len(lines) == 0 {
			r.barren[g] = size
		}
		for _, line := range lines {
			if line.Kind == Text {
				count++
			}
		}
		if count >= n && size > 0 {
			break
		}
	}
	r.skip = max(count-n, 0)
	return count - r.skip, nil
}

// Read hands over the lines that the log has gained since the last Read.
func (r *Reader) Read(handle func(Line) error) error {
	list, err := r.list()
	if err != nil {
		return err
	}
	if i := slices.Index(list, r.at.segment); i >= 0 {
		list = list[i:]
	}
	for _, g := range list {
		from, limit := position{g, 0}, int64(math.MaxInt64)
		if g == r.at.segment {
			from = r.at
		}
		if r.end.segment == g {
			limit = r.end.offset
		}
		lines, offset, err := r.load(from, limit)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return err
		}
		if g != r.at.segment {
			r.skip = 0
			if r.at.segment.number > 0 && g.number > r.at.segment.number+1 {
				lines = slices.Insert(lines, 0, Line{Kind: Outrun})
			}
		}
		r.at = position{g, offset}
		if err := r.hand(lines, handle); err != nil {
			return err
		}
		if r.end.segment == g {
			break
		}
	}
	clear(r.barren)
	// What comes later is new, whatever its time: the clock may go back, and a second writer may lag.
	if r.end = (position{}); r.at.segment.number > 0 {
		r.since = time.Time{}
	}
	return nil
}

func (r *Reader) hand(lines []Line, handle func(Line) error) error {
	for _, line := range lines {
		if r.skip == 0 {
			if err := handle(line); err != nil {
				return err
			}
		} else if line.Kind == Text {
			r.skip--
		}
	}
	return nil
}

// list leaves out the segments whose successor was begun before since.
func (r *Reader) list() ([]segment, error) {
	list, err := segments(r.folder)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for len(list) > 1 && list[1].begun < r.since.Unix() {
		list = list[1:]
	}
	return list, err
}

// load returns the wanted lines between two offsets of a segment, in order of time, and where the last whole line ends.
func (r *Reader) load(from position, limit int64) (lines []Line, offset int64, err error) {
	if size, ok := r.barren[from.segment]; ok {
		return nil, size, nil
	}
	data, err := readPart(from.segment.path(r.folder), from.offset, limit)
	if err != nil {
		return nil, 0, err
	}
	data = data[:bytes.LastIndexByte(data, '\n')+1]
	for raw := range bytes.Lines(data) {
		line, ok := parseLine(raw[:len(raw)-1])
		if line.Time.After(r.newest) {
			r.newest = line.Time
		}
		inSpan := !line.Time.Before(r.since) && (r.Until.IsZero() || !line.Time.After(r.Until))
		if ok && inSpan && (line.Kind != Text || r.match(line.Text)) {
			lines = append(lines, line)
		}
	}
	slices.SortStableFunc(lines, func(a, b Line) int { return a.Time.Compare(b.Time) })
	return lines, from.offset + int64(len(data)), nil
}

// readPart returns what a file has between two offsets.
func readPart(path string, from, limit int64) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	data := make([]byte, max(min(info.Size(), limit)-from, 0))
	_, err = file.ReadAt(data, from)
	return data, err
}

// parseLine fails on what a crash of the machine has left, such as a run of zeros.
func parseLine(raw []byte) (line Line, ok bool) {
	// A search of a whole log spends much of its time here, so one pass finds the mark and reads the time.
	var nanoseconds int64
	mark := 0
	for ; mark < len(raw) && raw[mark]-'0' <= 9; mark++ {
		nanoseconds = nanoseconds*10 + int64(raw[mark]-'0')
	}
	if mark == 0 || mark > stampDigits || mark == len(raw) || raw[mark] != textMark && raw[mark] != dropMark {
		return Line{}, false
	}
	if raw[mark] == textMark {
		return Line{Kind: Text, Time: time.Unix(0, nanoseconds), Text: raw[mark+1:]}, true
	}
	count, err := strconv.ParseUint(string(raw[mark+1:]), 10, 64)
	return Line{Kind: Dropped, Time: time.Unix(0, nanoseconds), Count: count}, err == nil
}
