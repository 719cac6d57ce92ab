package paths

import (
	"slices"
	"strconv"
	"strings"
	"unicode"

	"golang.org/x/text/unicode/norm"
)

// Servers disagree on what a path means. They decode it once, twice or not at all, resolve its dots or not, merge
// its slashes or not, take a backslash for a slash, cut at ";", "?", "#" or NUL, ignore case, and combine these in
// any order. So the readings are not listed here. Two things hold for all of them: a reading keeps the plain
// segments at the front of the path, unless a ".." follows; and it has no segment that the blurred path lacks.

const (
	// cuts are where some server ends a segment.
	cuts = "/;?#"
	// nameEnds are where some server ends a name: Rails serves /admin.json as /admin, and Windows /admin::$DATA.
	nameEnds = cuts + ".:"
)

// Guards returns the value of every guarded prefix that some server might take for the path's longest. It holds
// the value of Match, if that is guarded.
func (s *Set[T]) Guards(p Path) (values []T) {
	if len(s.guarded.lengths) == 0 {
		return nil
	}
	blurred := blur(p.raw)
	front, whole := plainFront(p.raw)
	if !whole && climbs(blurred) {
		front = "/"
	}
	var found []*entry[T]
	add := func(e *entry[T]) {
		if e != nil && e.guarded && !slices.Contains(found, e) {
			found, values = append(found, e), append(values, e.value)
		}
	}
	add(s.longest(p.clean))
	// Every reading is under the longest prefix of the front, which so overrides the shorter ones.
	floor := 0
	if sure := s.longest(decode(front)); sure != nil {
		add(sure)
		floor = len(sure.blurred)
	}
	front = blur(front)
	for e, rest := range s.guarded.prefixesOf(front) {
		if len(e.blurred) >= floor && (e.endsInName() || endsAt(rest, nameEnds)) {
			add(e)
		}
	}
	if whole {
		return values
	}
	for _, key := range s.guarded.keys {
		for _, e := range s.guarded.entries[key] {
			if strings.HasPrefix(key, front) && e.isScatteredIn(blurred) {
				add(e)
			}
		}
	}
	return values
}

// plainFront returns the whole path if every server splits and spells it alike, but for case. Otherwise it returns
// the segments before the first doubtful one, with a slash at the end.
func plainFront(raw string) (front string, whole bool) {
	for start := 1; start < len(raw); {
		segment, _, _ := strings.Cut(raw[start:], "/")
		if !isPlain(segment) {
			return raw[:start], false
		}
		start += len(segment) + 1
	}
	return raw, true
}

func isPlain(segment string) bool {
	for i := range len(segment) {
		// A server that matches before it decodes does not take %70ublic for public.
		if b, ok := escapeAt(segment[i:]); ok && strings.IndexByte(needNoEscape, b) >= 0 {
			return false
		}
	}
	blurred := blur(segment)
	// Windows drops the dots at the end of a name, and a stream such as :$DATA.
	return blurred != "" && !strings.ContainsAny(blurred, cuts) && !strings.HasSuffix(blurred, ".") && !strings.Contains(blurred, ":$")
}

// needNoEscape also holds "%", whose escape may hide another.
const needNoEscape = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-._~%"

// isScatteredIn reports whether a blurred path has the prefix's segments in order, with anything between them.
func (e *entry[T]) isScatteredIn(blurred string) bool {
	segments := strings.FieldsFunc(e.blurred, func(r rune) bool { return r == '/' })
	for i, segment := range segments {
		unfinished := e.endsInName() && i == len(segments)-1
		for matched := false; !matched; matched = unfinished || endsAt(blurred, nameEnds) {
			var found bool
			if _, blurred, found = strings.Cut(blurred, "/"+segment); !found {
				return false
			}
		}
	}
	return true
}

// climbs reports whether some server finds a segment of ".." in a blurred path.
func climbs(blurred string) bool {
	for {
		var found bool
		if _, blurred, found = strings.Cut(blurred, "/.."); !found || endsAt(blurred, cuts) {
			return found
		}
	}
}

func endsAt(rest, ends string) bool { return rest == "" || strings.IndexByte(ends, rest[0]) >= 0 }

// blur removes the differences that some server ignores: escapes, case, forms of Unicode, blanks, and the
// direction of a slash.
func blur(text string) string {
	return strings.Map(func(r rune) rune {
		switch {
		case r == '\\':
			return '/'
		case r == 0:
			return '#'
		case unicode.IsSpace(r), unicode.IsControl(r):
			return -1
		}
		return unicode.ToLower(unicode.ToUpper(r))
	}, norm.NFKC.String(decode(text)))
}

// decode undoes escapes, and those that this brings to light, in one pass.
func decode(text string) string {
	if !strings.Contains(text, "%") {
		return text
	}
	out := make([]byte, 0, len(text))
	for i := range len(text) {
		for out = append(out, text[i]); len(out) >= escapeLength; {
			start := len(out) - escapeLength
			b, ok := escapeAt(string(out[start:]))
			if !ok {
				break
			}
			out = append(out[:start], b)
		}
	}
	return string(out)
}

const escapeLength = len("%2F")

// escapeAt returns the byte whose escape begins the text.
func escapeAt(text string) (b byte, ok bool) {
	if len(text) < escapeLength || text[0] != '%' {
		return 0, false
	}
	value, err := strconv.ParseUint(text[1:escapeLength], 16, 8)
	return byte(value), err == nil
}
