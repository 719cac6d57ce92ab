package compose

import (
	"fmt"
	"iter"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/docker/go-units"
	"google.golang.org/protobuf/types/known/durationpb"
)

// A value is a piece of YAML that no schema has checked. Each reader reports a
// value of the wrong form, and returns its zero for that or an unset one. All
// accept strings, since that is what interpolation yields.
type value struct {
	place
	raw any
}

// isSet is false for a blank too, which is what an unset variable leaves.
func (v value) isSet() bool { return v.raw != nil && v.raw != "" }

func (v value) mapping() mapping {
	m, ok := v.raw.(mapping)
	if !ok {
		if v.raw != nil {
			v.failf("must be a mapping; write its keys indented below it")
		}
		return mapping{}
	}
	return m
}

// entries reads a top-level section in key order. Each entry owns its problems,
// under its key after prefix.
func (v value) entries(prefix string) iter.Seq2[string, value] {
	return func(yield func(string, value) bool) {
		m := v.mapping()
		for _, key := range slices.Sorted(maps.Keys(m)) {
			if !yield(key, value{place{report: v.report, owner: prefix + key}, m[key]}) {
				return
			}
		}
	}
}

// fields reads a mapping that may have only the given keys, and returns a value
// for each of them.
func (v value) fields(keys ...string) map[string]value {
	m := v.mapping()
	fields := make(map[string]value, len(keys))
	for _, key := range keys {
		fields[key] = value{v.at(key), m[key]}
	}
	for _, key := range slices.Sorted(maps.Keys(m)) {
		if _, ok := fields[key]; !ok {
			v.unknown(key, keys)
		}
	}
	return fields
}

// items reads a list, or a single item as a list of one.
func (v value) items() (items []value) {
	list, ok := v.raw.([]any)
	if !ok && v.raw != nil {
		list = []any{v.raw}
	}
	for _, item := range list {
		items = append(items, value{v.place, item})
	}
	return items
}

// scalar reads a single value with parse, where want describes what that takes.
func scalar[T any](v value, want string, parse func(string) (T, bool)) (zero T) {
	switch v.raw.(type) {
	case mapping, []any:
		v.failf("must be a single value; write %s", want)
		return zero
	}
	if !v.isSet() {
		return zero
	}
	text := fmt.Sprint(v.raw)
	parsed, ok := parse(text)
	if !ok {
		v.failf("%q is not valid; write %s", text, want)
		return zero
	}
	return parsed
}

func (v value) text() string {
	return scalar(v, "text", func(s string) (string, bool) { return s, true })
}

// set reads one name or a list of them. A blank stays, for validation to refuse:
// dropping it could widen a rule to every node.
func (v value) set() (names []string) {
	for _, item := range v.items() {
		if name := item.text(); name != "" || !item.isSet() {
			names = append(names, name)
		}
	}
	return sortedSet(names)
}

var booleans = map[string]bool{"true": true, "yes": true, "on": true, "false": false, "no": false, "off": false}

// asBoolean is for a value that may have other forms too. It reports no problem.
func (v value) asBoolean() (b, ok bool) {
	b, ok = booleans[strings.ToLower(fmt.Sprint(v.raw))]
	return b, ok
}

func (v value) boolean() bool {
	return scalar(v, "true or false", func(s string) (bool, bool) {
		b, ok := booleans[strings.ToLower(s)]
		return b, ok
	})
}

func (v value) number() uint32 {
	return scalar(v, "a whole number, zero or more", func(s string) (uint32, bool) {
		n, err := strconv.ParseUint(s, 10, 32)
		return uint32(n), err == nil
	})
}

func (v value) size() uint64 {
	return scalar(v, "a size such as 10m, or a number of bytes", func(s string) (uint64, bool) {
		n, err := units.RAMInBytes(s)
		return uint64(n), err == nil && n >= 0 && n < math.MaxInt64
	})
}

func (v value) duration() *durationpb.Duration {
	return scalar(v, "a duration such as 30s or 1m30s, or a number of milliseconds", func(s string) (*durationpb.Duration, bool) {
		if strings.Trim(s, "0123456789") == "" {
			s += "ms"
		}
		d, err := time.ParseDuration(s)
		return durationpb.New(d), err == nil && d >= 0
	})
}

// choice reads one of a few words.
func choice[T any](v value, choices map[string]T) T {
	want := strings.Join(slices.Sorted(maps.Keys(choices)), " or ")
	return scalar(v, want, func(s string) (T, bool) {
		chosen, ok := choices[s]
		return chosen, ok
	})
}
