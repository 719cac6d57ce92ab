// Package paths decides which prefix a request's path is under: as the ingress reads the path, and as any server
// behind it might.
package paths

import (
	"iter"
	"net/url"
	"path"
	"slices"
	"strings"
)

// A Path is that of a request.
type Path struct {
	// raw is as the client wrote it.
	raw string
	// clean is decoded, with its slashes merged and its dots resolved.
	clean string
}

// Of returns the path of a request's URL.
func Of(u *url.URL) Path {
	raw := u.RawPath
	if raw == "" {
		raw = u.EscapedPath()
	}
	return Path{raw: rooted(raw), clean: clean(u.Path)}
}

func rooted(p string) string {
	if strings.HasPrefix(p, "/") {
		return p
	}
	return "/" + p
}

// clean keeps the slash at the end of a folder's path.
func clean(decoded string) string {
	decoded = rooted(decoded)
	cleaned := path.Clean(decoded)
	if last := decoded[strings.LastIndexByte(decoded, '/')+1:]; cleaned != "/" && (last == "" || last == "." || last == "..") {
		return cleaned + "/"
	}
	return cleaned
}

// A Prefix stands for the paths that begin with it. The zero Prefix is the root.
type Prefix struct {
	// text is decoded and clean. It ends in a slash only if partial.
	text string
	// partial lets it end within a segment.
	partial bool
}

// NewPrefix reads a route's path. Unless partial, it matches only whole segments.
func NewPrefix(written string, partial bool) Prefix {
	// Requests are matched once decoded. A "%" that starts no escape stands for itself.
	if decoded, err := url.PathUnescape(written); err == nil {
		written = decoded
	}
	if !partial {
		return Prefix{text: strings.TrimSuffix(clean(written), "/")}
	}
	// The last segment is unfinished, so it is kept even if it is a dot.
	folder, last := path.Split(written)
	if text := clean(folder) + last; text != "/" {
		return Prefix{text: text, partial: true}
	}
	return Prefix{}
}

// String returns the prefix as in a URL, with no slash at its end. The root's is empty.
func (p Prefix) String() string { return escape(strings.TrimSuffix(p.text, "/")) }

// Folder returns the longest path of whole segments that holds all that the prefix matches, as in a URL.
func (p Prefix) Folder() string {
	if p.partial {
		return escape(p.text[:strings.LastIndexByte(p.text, '/')+1])
	}
	return rooted(p.String())
}

func escape(decoded string) string { return (&url.URL{Path: decoded}).EscapedPath() }

// A Set holds values by prefix. The time of a lookup does not grow with their number. The zero Set is empty.
type Set[T any] struct {
	all index[T]
	// guarded has the guarded entries by their blurred text.
	guarded index[T]
}

type entry[T any] struct {
	Prefix
	value T
	// blurred has no slash at its end, since many servers serve /admin as /admin/.
	blurred string
	guarded bool
}

// endsInName reports whether the prefix may end within a segment.
func (e *entry[T]) endsInName() bool { return e.partial && !strings.HasSuffix(e.text, "/") }

// Add puts a value under a prefix. Guards returns only the values that are guarded.
func (s *Set[T]) Add(prefix Prefix, value T, guarded bool) {
	e := &entry[T]{Prefix: prefix, value: value, blurred: strings.TrimSuffix(blur(prefix.text), "/"), guarded: guarded}
	s.all.add(e.text, e)
	if guarded {
		s.guarded.add(e.blurred, e)
	}
}

// Match returns the value of the longest prefix that the path is under, or the zero value.
func (s *Set[T]) Match(p Path) (value T) {
	if e := s.longest(p.clean); e != nil {
		return e.value
	}
	return value
}

func (s *Set[T]) longest(clean string) *entry[T] {
	for e, rest := range s.all.prefixesOf(clean) {
		if e.partial || rest == "" || rest[0] == '/' {
			return e
		}
	}
	return nil
}

// An index finds the entries whose keys begin a text.
type index[T any] struct {
	entries map[string][]*entry[T]
	// keys are in the order of their adding.
	keys []string
	// lengths are those of the keys, in rising order.
	lengths []int
}

func (x *index[T]) add(key string, e *entry[T]) {
	if x.entries == nil {
		x.entries = map[string][]*entry[T]{}
	}
	if x.entries[key] == nil {
		x.keys = append(x.keys, key)
	}
	// Whole segments are the closer match.
	at := 0
	if e.partial {
		at = len(x.entries[key])
	}
	x.entries[key] = slices.Insert(x.entries[key], at, e)
	if i, found := slices.BinarySearch(x.lengths, len(key)); !found {
		x.lengths = slices.Insert(x.lengths, i, len(key))
	}
}

// prefixesOf yields the longest first, each with the text that follows it.
func (x *index[T]) prefixesOf(text string) iter.Seq2[*entry[T], string] {
	return func(yield func(*entry[T], string) bool) {
		for _, length := range slices.Backward(x.lengths) {
			if length > len(text) {
				continue
			}
			for _, e := range x.entries[text[:length]] {
				if !yield(e, text[length:]) {
					return
				}
			}
		}
	}
}
