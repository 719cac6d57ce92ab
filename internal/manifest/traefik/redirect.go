package traefik

import (
	"cmp"
	"regexp"
	"regexp/syntax"
	"strings"
)

// maxPatternSize bounds the instructions of a redirect's pattern.
const maxPatternSize = 2000

// An origin is where a redirect leads. It keeps the path and the query.
type origin struct {
	scheme scheme
	host   string
}

func (o origin) String() string { return string(o.scheme) + "://" + o.host }

var redirectToHTTPS = step{apply: func(p *passage) {
	if p.scheme == plain {
		p.redirect = &origin{secure, p.host}
	}
}}

func redirectScheme(r *reader, s settings) step {
	r.only(s, "scheme", "permanent", "port")
	if s["scheme"].value != "https" {
		r.refuse(cmp.Or(s["scheme"], s.first()), "the ingress redirects only to HTTPS; set scheme to https")
	}
	if port := s["port"]; port.value != "" && port.value != "443" {
		r.refuse(port, "the ingress redirects to its own HTTPS port; remove it")
	}
	return redirectToHTTPS
}

// sampleTargets are requests whose redirects show what a pattern does, once it is known not to look at the path.
var sampleTargets = []string{"/", "/a/b.c?d=e&f", "/" + strings.Repeat("x", maxPatternSize)}

func redirectRegex(r *reader, s settings) step {
	r.only(s, "regex", "replacement", "permanent")
	label := cmp.Or(s["regex"], s.first())
	pattern, program := compile(s["regex"].value)
	if pattern == nil {
		r.refuse(label, "it is not a pattern that starts with ^ or http; write one such as ^https?://www\\.(.+)")
		return step{}
	}
	return step{apply: func(p *passage) {
		from := origin{p.scheme, cmp.Or(p.host, "any.example")}
		to, ok := redirectOf(pattern, s["replacement"].value, from)
		switch {
		case !ok || readsPath(program, from.String()+"/"):
			p.refuse(label, "the ingress redirects only whole hosts, and keeps the path; "+
				"have the app redirect, or check that each $ of the replacement is written $$")
		case to != from:
			p.redirect = &to
		}
	}}
}

// compile returns nil for a pattern that is not valid, or that is not about the start of a URL.
func compile(text string) (*regexp.Regexp, *syntax.Prog) {
	if start := strings.TrimLeft(strings.TrimPrefix(text, "(?i)"), "("); !strings.HasPrefix(start, "^") && !strings.HasPrefix(start, "http") {
		return nil, nil
	}
	pattern, err := regexp.Compile(text)
	if err != nil {
		return nil, nil
	}
	tree, err := syntax.Parse(text, syntax.Perl)
	if err != nil || tree.Op == syntax.OpAlternate {
		return nil, nil
	}
	program, err := syntax.Compile(tree.Simplify())
	if err != nil || len(program.Inst) > maxPatternSize {
		return nil, nil
	}
	return pattern, program
}

var originPattern = regexp.MustCompile(`^(https?)://([\w.-]+)(?::443)?$`)

// redirectOf returns the one origin that all the samples end up at, if there is one.
func redirectOf(pattern *regexp.Regexp, replacement string, from origin) (to origin, ok bool) {
	for i, target := range sampleTargets {
		start, keepsTarget := strings.CutSuffix(pattern.ReplaceAllString(from.String()+target, replacement), target)
		parts := originPattern.FindStringSubmatch(start)
		if !keepsTarget || parts == nil {
			return origin{}, false
		}
		found := origin{scheme(parts[1]), strings.ToLower(parts[2])}
		if i > 0 && found != to {
			return origin{}, false
		}
		to = found
	}
	return to, true
}

// readsPath reports whether a pattern, having read the start of a URL, can still tell one character from another.
// Samples cannot show that: a pattern for /admin matches none of them.
func readsPath(program *syntax.Prog, start string) bool {
	live := reachable(program, []uint32{uint32(program.Start)}, false)
	for _, c := range start {
		var next []uint32
		for _, inst := range live {
			if inst.Op == syntax.InstRuneAny || inst.Op == syntax.InstRuneAnyNotNL || inst.MatchRune(c) {
				next = append(next, inst.Out)
			}
		}
		live = reachable(program, next, false)
	}
	for _, inst := range live {
		for _, later := range append(reachable(program, []uint32{inst.Out}, true), inst) {
			if later.Op == syntax.InstRune || later.Op == syntax.InstRune1 {
				return true
			}
		}
	}
	return false
}

// reachable returns the instructions that read a character and come next, or with beyond, at any later time.
func reachable(program *syntax.Prog, pending []uint32, beyond bool) (found []*syntax.Inst) {
	seen := map[uint32]bool{}
	for len(pending) > 0 {
		at := pending[0]
		if pending = pending[1:]; seen[at] {
			continue
		}
		seen[at] = true
		switch inst := &program.Inst[at]; inst.Op {
		case syntax.InstMatch, syntax.InstFail:
		case syntax.InstAlt, syntax.InstAltMatch:
			pending = append(pending, inst.Out, inst.Arg)
		case syntax.InstCapture, syntax.InstEmptyWidth, syntax.InstNop:
			pending = append(pending, inst.Out)
		default:
			if found = append(found, inst); beyond {
				pending = append(pending, inst.Out)
			}
		}
	}
	return found
}
