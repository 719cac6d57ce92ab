package traefik

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

var (
	someHosts    = []string{"a.example", "b.example"}
	somePrefixes = []string{"/", "/a", "/a/", "/ab", "/a/b", "/c"}
	somePaths    = []string{"/", "/a", "/a/", "/ab", "/abc", "/a/b", "/a/bc", "/a/c", "/c/d", "/z"}
)

// A drawnRule is a rule's text, and its meaning as worked out without the parser.
type drawnRule struct {
	text    string
	matches func(host, path string) bool
}

func drawCall(t *rapid.T, names, values []string, test func(value, host, path string) bool) drawnRule {
	args := rapid.SliceOfN(rapid.SampledFrom(values), 1, 2).Draw(t, "args")
	quote := rapid.SampledFrom([]string{"`", `"`}).Draw(t, "quote")
	return drawnRule{
		rapid.SampledFrom(names).Draw(t, "name") + "(" + quote + strings.Join(args, quote+", "+quote) + quote + ")",
		func(host, path string) bool {
			return slices.ContainsFunc(args, func(value string) bool { return test(value, host, path) })
		},
	}
}

func drawHost(t *rapid.T) drawnRule {
	return drawCall(t, []string{"Host", "host"}, someHosts, func(value, host, _ string) bool { return value == host })
}

func drawPrefix(t *rapid.T) drawnRule {
	return drawCall(t, []string{"PathPrefix", "PATHPREFIX"}, somePrefixes, func(value, _, path string) bool { return strings.HasPrefix(path, value) })
}

func both(a, b drawnRule) drawnRule {
	return drawnRule{a.text + " && " + b.text, func(host, path string) bool { return a.matches(host, path) && b.matches(host, path) }}
}

func drawRule(t *rapid.T, depth int) drawnRule {
	switch rapid.IntRange(0, min(1+2*depth, 3)).Draw(t, "form") {
	case 0:
		return drawHost(t)
	case 1:
		return drawPrefix(t)
	case 2:
		return both(drawRule(t, depth-1), drawRule(t, depth-1))
	}
	a, b := drawRule(t, depth-1), drawRule(t, depth-1)
	return drawnRule{"(" + a.text + " || " + b.text + ")", func(host, path string) bool { return a.matches(host, path) || b.matches(host, path) }}
}

func TestARuleMatchesWhatItsTextSays(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rule := drawRule(t, 3)
		matches, err := parseRule(rule.text)
		if err != nil {
			t.Fatalf("%s: %v", rule.text, err)
		}
		for _, host := range append(someHosts, "other.example") {
			for _, path := range somePaths {
				got := slices.ContainsFunc(matches, func(m match) bool {
					return (m.host == anyHost || m.host == host) && strings.HasPrefix(path, m.prefix)
				})
				if got != rule.matches(host, path) {
					t.Fatalf("%s gives %v, which is wrong about %s%s", rule.text, matches, host, path)
				}
			}
		}
	})
}

func TestAnyTextIsParsedOrRefused(t *testing.T) {
	pieces := rapid.SampledFrom([]string{"Host", "PathPrefix", "(", ")", "`a.b`", "`/`", `"`, "'a'", "&&", "||", "!", ",", " ", "\n", "...", "x.y", "1"})
	rapid.Check(t, func(t *rapid.T) {
		text := strings.Join(rapid.SliceOf(pieces).Draw(t, "pieces"), "")
		if matches, err := parseRule(text); err == nil && (len(matches) == 0 || !strings.Contains(text, "`")) {
			t.Fatalf("%q gives %v", text, matches)
		}
	})
}

func TestRulesAreBounded(t *testing.T) {
	const pair = "(Host(`a.b`) || Host(`a.b`))"
	for want, rule := range map[string]string{
		"nests more":      strings.Repeat("(", 5000) + pair + strings.Repeat(")", 5000),
		"more than 2000":  strings.Repeat(pair+" && ", 100) + pair,
		"longer than 16 ": strings.Repeat(pair+" || ", 1000) + pair,
	} {
		if _, err := parseRule(rule); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}

// A drawnRouter has a container of its own.
type drawnRouter struct {
	drawnRule
	name               string
	priority           int
	entrypoints        string
	guarded, redirects bool
	strips             string
}

func drawRouter(t *rapid.T, name string) (drawnRouter, Container) {
	r := drawnRouter{
		drawnRule: both(drawHost(t), drawPrefix(t)), name: name,
		priority:    rapid.SampledFrom([]int{0, 0, 0, 1, 50, 500}).Draw(t, "priority"),
		entrypoints: rapid.SampledFrom([]string{"websecure", "web,websecure", "web"}).Draw(t, "entrypoints"),
		guarded:     rapid.Bool().Draw(t, "guarded"),
		redirects:   rapid.Bool().Draw(t, "redirects"),
		strips:      rapid.SampledFrom([]string{"/unused", "/a", "/a/b"}).Draw(t, "strips"),
	}
	list := name + "-strip"
	if r.guarded {
		list += ",guard"
	}
	if r.redirects {
		list += ",https"
	}
	router, middleware := "traefik.http.routers."+name, "traefik.http.middlewares."
	return r, Container{Name: name, Port: 80, Labels: map[string]string{
		router + ".rule": r.text, router + ".priority": fmt.Sprint(r.priority), router + ".entrypoints": r.entrypoints, router + ".middlewares": list,
		middleware + name + "-strip.stripprefix.prefixes": r.strips,
		middleware + "guard.ipallowlist.sourcerange":      "10.0.0.0/8",
		middleware + "https.redirectscheme.scheme":        "https",
	}}
}

const (
	notFound   = "404"
	redirected = "redirect"
)

func served(container string, guarded bool, path, stripped string) string {
	return fmt.Sprint(container, " ", guarded, " /", strings.TrimPrefix(strings.TrimPrefix(path, stripped), "/"))
}

// asTraefik returns what each of the routers with the highest priority does with a request.
func asTraefik(routers []drawnRouter, entrypoint, host, path string) []string {
	answers, highest := []string{notFound}, 0
	for _, r := range routers {
		priority := r.priority
		if priority == 0 {
			priority = len(r.text)
		}
		if !r.matches(host, path) || !slices.Contains(strings.Split(r.entrypoints, ","), entrypoint) || priority < highest {
			continue
		}
		if priority > highest {
			answers, highest = nil, priority
		}
		if r.redirects && entrypoint == "web" {
			answers = append(answers, redirected)
		} else {
			answers = append(answers, served(r.name, r.guarded, path, r.strips))
		}
	}
	return answers
}

func asIngress(routes map[string][]*tugv1.Route, entrypoint, host, path string) string {
	var best *tugv1.Route
	var owner string
	for container, list := range routes {
		for _, r := range list {
			if r.Hosts[0] == host && strings.HasPrefix(path, r.Path) && len(r.Path) > len(best.GetPath()) {
				best, owner = r, container
			}
		}
	}
	hasTLS := best.GetTls() == tugv1.TlsMode_TLS_MODE_AUTO
	switch {
	case best == nil || entrypoint == "websecure" && !hasTLS:
		return notFound
	case entrypoint == "web" && hasTLS && !best.ServePlain:
		return redirected
	case best.StripPath:
		return served(owner, len(best.Allow) > 0, path, best.Path)
	}
	return served(owner, len(best.Allow) > 0, path, "")
}

func TestRoutesAnswerAsTheRoutersWould(t *testing.T) {
	kept := 0
	rapid.Check(t, func(t *rapid.T) {
		var routers []drawnRouter
		var project Project
		for i := range rapid.IntRange(1, 4).Draw(t, "routers") {
			r, container := drawRouter(t, fmt.Sprint("r", i))
			routers, project.Containers = append(routers, r), append(project.Containers, container)
		}
		result := Translate(project)
		if len(result.Refusals) > 0 {
			return
		}
		kept++
		for _, entrypoint := range []string{"web", "websecure"} {
			for _, host := range someHosts {
				for _, path := range somePaths {
					got := asIngress(result.Routes, entrypoint, host, path)
					for _, want := range asTraefik(routers, entrypoint, host, path) {
						// The ingress redirects plain HTTP exactly where HTTPS has a route.
						if got != want && (entrypoint != "web" || got != notFound && got != redirected || want != notFound && want != redirected) {
							t.Fatalf("%s %s%s: got %q, want %q, from %v", entrypoint, host, path, got, want, result.Routes)
						}
					}
				}
			}
		}
	})
	if kept == 0 {
		t.Error("every project was refused, so nothing was compared")
	}
}
