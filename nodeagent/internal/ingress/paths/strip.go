package paths

import "net/url"

// Strip takes a prefix off a path that is under it. The rest keeps the client's escapes, and begins with one
// slash. It fails if some server would read the rest as leading out of the prefix.
func (p Path) Strip(prefix Prefix) (rest Path, ok bool) {
	raw := resolveDots(p.raw)
	for _, want := range []byte(prefix.text) {
		if want == '/' {
			raw = trimSlashes(raw)
		} else {
			_, raw = cutByte(raw)
		}
	}
	raw = "/" + trimSlashes(raw)
	decoded, err := url.PathUnescape(raw)
	if err != nil || climbs(blur(raw)) {
		return Path{}, false
	}
	return Path{raw: raw, clean: clean(decoded)}, true
}

// Put makes it the path of a URL.
func (p Path) Put(u *url.URL) {
	// Only a path that can be decoded is ever made.
	u.Path, _ = url.PathUnescape(p.raw)
	u.RawPath = p.raw
}

// resolveDots resolves those that clean does, and leaves the rest as it is written.
func resolveDots(raw string) string {
	out := make([]byte, 0, len(raw))
	// starts has the place in out of each segment that is not empty.
	var starts []int
	for raw != "" {
		_, segment := cutByte(raw)
		length := 0
		for rest := segment; rest != ""; length = len(segment) - len(rest) {
			var b byte
			if b, rest = cutByte(rest); b == '/' {
				break
			}
		}
		next := segment[length:]
		name, _ := url.PathUnescape(segment[:length])
		if name == ".." && len(starts) > 0 {
			out, starts = out[:starts[len(starts)-1]], starts[:len(starts)-1]
		}
		switch isDots := name == "." || name == ".."; {
		case isDots && next == "":
			out = append(out, '/')
		case !isDots:
			if name != "" {
				starts = append(starts, len(out))
			}
			out = append(out, raw[:len(raw)-len(next)]...)
		}
		raw = next
	}
	return string(out)
}

// cutByte decodes the first byte of a raw path, which must not be empty.
func cutByte(raw string) (b byte, rest string) {
	if b, ok := escapeAt(raw); ok {
		return b, raw[escapeLength:]
	}
	return raw[0], raw[1:]
}

func trimSlashes(raw string) string {
	for raw != "" {
		b, rest := cutByte(raw)
		if b != '/' {
			break
		}
		raw = rest
	}
	return raw
}
