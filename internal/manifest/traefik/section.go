package traefik

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/tugctl/tug/internal/manifest/yamlfile"
)

// The kinds of section.
const (
	routerKind     = "http.routers"
	serviceKind    = "http.services"
	middlewareKind = "http.middlewares"
	tlsOptionsKind = "tls.options"
)

// The providers. Swarm's counts as Docker's.
const (
	dockerProvider   = "docker"
	fileProvider     = "file"
	internalProvider = "internal"
)

const (
	unsetHint = "is a variable not set?"
	maxItems  = 1000
)

// A sectionID names a router, a service, a middleware or a set of TLS options.
type sectionID struct{ kind, name, provider string }

// reference reads NAME or NAME@PROVIDER, as a section of the given provider writes it.
func reference(kind, text, provider string) sectionID {
	name, named, ok := strings.Cut(strings.ToLower(text), "@")
	if ok {
		provider = named
	}
	if provider == "swarm" {
		provider = dockerProvider
	}
	return sectionID{kind, name, provider}
}

// settings are keyed by their names in lower case, without the part that they share.
type settings map[string]setting

// below returns the settings at and under a key. The key's own is under "".
func (s settings) below(key string) settings {
	found := settings{}
	for name, one := range s {
		if rest, ok := strings.CutPrefix(name, key); ok && (rest == "" || rest[0] == '.') {
			found[strings.TrimPrefix(rest, ".")] = one
		}
	}
	return found
}

// groups sorts the settings by the first word of their keys.
func (s settings) groups() map[string]settings {
	groups := map[string]settings{}
	for key, one := range s {
		word, rest, _ := strings.Cut(key, ".")
		if groups[word] == nil {
			groups[word] = settings{}
		}
		groups[word][rest] = one
	}
	return groups
}

func (s settings) keys() []string { return slices.Sorted(maps.Keys(s)) }

// first returns the setting that stands for all in a message.
func (s settings) first() setting {
	if len(s) == 0 {
		return setting{}
	}
	return s[s.keys()[0]]
}

// A section is one definition of a name.
type section struct {
	sectionID
	// container is nil for a section of a file.
	container *Container
	settings
}

func (s *section) equal(other *section) bool {
	return maps.EqualFunc(s.settings, other.settings, func(a, b setting) bool { return a.value == b.value })
}

// A reader reads the values of settings, and keeps its refusals until it is known whether they matter.
type reader struct{ refusals []Message }

func (r *reader) refuse(s setting, format string, args ...any) {
	r.refusals = append(r.refusals, s.say(format, args...))
}

// agree returns the first definition of a name, and refuses those that differ from it, as Traefik does.
func (r *reader) agree(definitions []*section) *section {
	first := definitions[0]
	for _, other := range definitions[1:] {
		if !first.equal(other) {
			r.refuse(other.first(), "%s defines %q differently; rename one", first.first().container, first.name)
		}
	}
	return first
}

// only refuses the settings that are not among the known keys. A key that ends in "*" stands for all that start so.
func (r *reader) only(s settings, known ...string) {
	for _, key := range s.keys() {
		if slices.ContainsFunc(known, func(k string) bool {
			start, isPattern := strings.CutSuffix(k, "*")
			return k == key || isPattern && strings.HasPrefix(key, start)
		}) {
			continue
		}
		if closest := yamlfile.Closest(key, known); closest != "" {
			r.refuse(s[key], "unknown option; did you mean %q?", closest)
		} else {
			r.refuse(s[key], "a route has no such option; check its spelling, or remove it")
		}
	}
}

func (r *reader) boolean(s setting, fallback bool) bool {
	if !s.isSet() {
		return fallback
	}
	b, err := strconv.ParseBool(s.value)
	if err != nil {
		r.refuse(s, "%q is not valid; write true or false", s.value)
	}
	return b
}

// isOn reports whether an option such as tls is on. Any setting under it turns it on, unless it is itself false.
func (r *reader) isOn(s settings) bool {
	return len(s) > 0 && (s[""].value == "" || r.boolean(s[""], true))
}

func (r *reader) number(s setting, bits int) uint64 {
	if !s.isSet() {
		return 0
	}
	n, err := strconv.ParseUint(s.value, 10, bits)
	if err != nil {
		r.refuse(s, "%q is not valid; write a whole number below 2^%d", s.value, bits)
		return 0
	}
	return n
}

// list refuses a blank item, which may be a guard whose variable is not set.
func (r *reader) list(s setting) (items []string) {
	if !s.isSet() {
		return nil
	}
	if strings.Count(s.value, ",") >= maxItems {
		r.refuse(s, "it has more than %d items; shorten it", maxItems)
		return nil
	}
	for item := range strings.SplitSeq(s.value, ",") {
		if item = strings.TrimSpace(item); item == "" {
			r.refuse(s, "it is blank, or has a blank item; %s Fill it in, or remove it", unsetHint)
		} else {
			items = append(items, item)
		}
	}
	return items
}

// report makes a reader's refusals count.
func (t *translator) report(r *reader) { t.result.Refusals = append(t.result.Refusals, r.refusals...) }
