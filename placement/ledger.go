package placement

import "slices"

// span is the numbers from first up to, but not including, end: IPv4 addresses, or VXLAN IDs.
// Its size is a power of two, and first is a multiple of that.
type span struct {
	first, end uint64
}

// everyNumber is the span of a ledger's root.
var everyNumber = span{0, 1 << 32}

func (s span) size() uint64             { return s.end - s.first }
func (s span) overlaps(other span) bool { return s.first < other.end && other.first < s.end }

func (s span) halves() [2]span {
	middle := s.first + s.size()/2
	return [2]span{{s.first, middle}, {middle, s.end}}
}

// ledger records the spans that are taken, which may overlap and repeat. It is a tree
// that halves the numbers at each level, so its work does not grow with what it holds.
// In a nil ledger, all is free.
//
// A ledger never changes: with and without return another, which shares most of it.
// So a planner can try out its own version of the cluster's.
type ledger struct {
	halves [2]*ledger
	taken  int    // how often this very span is
	room   uint64 // the size of the largest free span within it
}

func (l *ledger) with(spans ...span) *ledger {
	for _, s := range spans {
		l = l.counting(everyNumber, s, 1)
	}
	return l
}

// without undoes with.
func (l *ledger) without(spans ...span) *ledger {
	for _, s := range spans {
		l = l.counting(everyNumber, s, -1)
	}
	return l
}

// replacing is without and then with, and costs next to nothing if the spans are the same.
func (l *ledger) replacing(old, spans []span) *ledger {
	if slices.Equal(old, spans) {
		return l
	}
	return l.without(old...).with(spans...)
}

// counting returns the ledger of whole, with s taken so many times more.
func (l *ledger) counting(whole, s span, more int) *ledger {
	var next ledger
	if l != nil {
		next = *l
	}
	if s == whole {
		next.taken += more
	}
	next.room = 0
	for i, half := range whole.halves() {
		if s != whole && half.overlaps(s) {
			next.halves[i] = next.halves[i].counting(half, s, more)
		}
		if next.taken == 0 {
			next.room = max(next.room, next.halves[i].roomIn(half))
		}
	}
	if next.taken == 0 && next.halves == [2]*ledger{} {
		return nil
	}
	return new(next)
}

func (l *ledger) roomIn(whole span) uint64 {
	if l == nil {
		return whole.size()
	}
	return l.room
}

// firstFree returns the lowest free span of a size within another.
func (l *ledger) firstFree(within span, size uint64) (span, bool) {
	if size > within.size() {
		return span{}, false
	}
	return l.search(everyNumber, within, size)
}

func (l *ledger) search(whole, within span, size uint64) (free span, found bool) {
	if !whole.overlaps(within) || l.roomIn(whole) < size {
		return span{}, false
	}
	if l == nil {
		first := max(whole.first, within.first)
		return span{first, first + size}, true
	}
	for i, half := range whole.halves() {
		if free, found = l.halves[i].search(half, within, size); found {
			break
		}
	}
	return free, found
}

func (l *ledger) free(s span) bool {
	_, found := l.firstFree(s, s.size())
	return found
}
