package redact

import (
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestHide(t *testing.T) {
	for _, tc := range []struct{ value, text, want string }{
		{"hunter2", "a hunter2b, hunter2", "a ***b, ***"},
		{"hunter2", "a hunter is no secret", "a hunter is no secret"},
		{"", "nothing to hide", "nothing to hide"},
		{"1", "code 1 of 137", "code *** of 137"},
		{"abab", "xababab", "x***"},
		{"first\r\n  second\n", "second", "***"},
		{"a  b\nc\td", "saw a b c d", "saw ***"},
		{"say \"<hi>\"\nbye", `exec: "say \"<hi>\"\nbye"`, `exec: "***"`},
		{"a<b>c", `{"key":"a\u003cb\u003ec"}`, `{"key":"***"}`},
		{"key\xffring", "a key\uFFFDring", "a ***"},
		{"hunter2", "saw hunt…; and so on", "saw ***…; and so on"},
		{"hunter2", "saw …ter2 and so on", "saw …*** and so on"},
		{"a very long line", "ery long l…", "***…"},
		{"wait…for it", "so wait…for it", "so ***"},
	} {
		var f Filter
		f.Add(tc.value)
		if got := f.Hide(tc.text); got != tc.want {
			t.Errorf("%q in %q: got %q, want %q", tc.value, tc.text, got, tc.want)
		}
	}
}

func TestNoPartSurvivesCuts(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		value := rapid.StringMatching(`[a-c]{4,30}(\n[a-c]{4,30}){0,3}`).Draw(t, "value")
		text := "0123 " + value + " 4567"
		from := rapid.IntRange(0, len(text)).Draw(t, "from")
		to := rapid.IntRange(from, len(text)).Draw(t, "to")
		var f Filter
		f.Add(value)
		for _, line := range f.HideAll(strings.Split(text[from:to]+Cut, "\n")) {
			for _, left := range strings.FieldsFunc(line, func(r rune) bool { return r < 'a' || r > 'c' }) {
				if len(left) >= telling {
					t.Fatalf("%q is left in %q", left, line)
				}
			}
		}
	})
}
