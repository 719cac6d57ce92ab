// Package redact takes secret values out of text that is to be logged or reported.
package redact

import (
	"encoding/json"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

const (
	// Cut must mark each place where text has been shortened, so that what is left of a value there is found.
	Cut = "…"

	mask = "***"
	// telling is the least length that is hidden inside a word, or as part of a value.
	telling = 4
)

// Filter hides values. The zero Filter hides nothing.
type Filter struct {
	forms map[string]bool
}

// Add has a value hidden: whole or line by line, as it is, with its spaces
// collapsed, made valid UTF-8, or quoted as Go and JSON do.
func (f *Filter) Add(value string) {
	if f.forms == nil {
		f.forms = map[string]bool{}
	}
	f.addForms(value)
	for line := range strings.Lines(value) {
		f.addForms(line)
	}
	delete(f.forms, "")
}

func (f *Filter) addForms(text string) {
	text = strings.TrimSpace(text)
	asJSON, _ := json.Marshal(text)
	asGo := strconv.Quote(text)
	for _, form := range []string{text, asGo[1 : len(asGo)-1], string(asJSON[1 : len(asJSON)-1])} {
		for _, form := range []string{form, strings.Join(strings.Fields(form), " ")} {
			f.forms[form], f.forms[strings.ToValidUTF8(form, "\uFFFD")], f.forms[strings.ToValidUTF8(form, "")] = true, true, true
		}
	}
}

// HideAll returns lines, each as Hide does.
func (f *Filter) HideAll(lines []string) []string {
	hidden := make([]string, len(lines))
	for i, line := range lines {
		hidden[i] = f.Hide(line)
	}
	return hidden
}

// Hide returns text with a mask in place of each value. The text may begin in
// the middle of one, as a line does that Docker has split.
func (f *Filter) Hide(text string) string {
	if text == "" || len(f.forms) == 0 {
		return text
	}
	// Values may overlap, so all are found before any is replaced.
	secret := make([]bool, len(text))
	pieces := strings.Split(text, Cut)
	for form := range f.forms {
		markWhole(secret, text, form)
		at := 0
		for i, piece := range pieces {
			markParts(secret[at:at+len(piece)], piece, form, i < len(pieces)-1)
			at += len(piece) + len(Cut)
		}
	}
	var hidden strings.Builder
	for i, r := range text {
		if !secret[i] {
			hidden.WriteRune(r)
		} else if i == 0 || !secret[i-1] {
			hidden.WriteString(mask)
		}
	}
	return hidden.String()
}

func markWhole(secret []bool, text, form string) {
	for from := 0; ; from++ {
		i := strings.Index(text[from:], form)
		if i < 0 {
			return
		}
		from += i
		before, _ := utf8.DecodeLastRuneInString(text[:from])
		after, _ := utf8.DecodeRuneInString(text[from+len(form):])
		if len(form) >= telling || !inWord(before) && !inWord(after) {
			mark(secret[from : from+len(form)])
		}
	}
}

// markParts finds a form's end at the start of a piece and, if the piece ends at a cut, its start or middle there.
func markParts(secret []bool, piece, form string, endsAtCut bool) {
	if endsAtCut && len(piece) >= telling && strings.Contains(form, piece) {
		mark(secret)
	}
	for n := telling; n <= min(len(piece), len(form)); n++ {
		if strings.HasSuffix(form, piece[:n]) {
			mark(secret[:n])
		}
		if endsAtCut && strings.HasSuffix(piece, form[:n]) {
			mark(secret[len(piece)-n:])
		}
	}
}

func inWord(r rune) bool { return unicode.IsLetter(r) || unicode.IsDigit(r) }

func mark(secret []bool) {
	for i := range secret {
		secret[i] = true
	}
}
