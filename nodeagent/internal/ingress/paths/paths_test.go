package paths

import (
	"fmt"
	"maps"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func parse(t rapid.TB, target string) Path {
	u, err := url.ParseRequestURI(target)
	if err != nil {
		t.Fatal(err)
	}
	return Of(u)
}

// setOf names each route as it is written: with "!" in front if it is guarded, and "*" behind if it is partial.
func setOf(routes ...string) *Set[string] {
	var s Set[string]
	for _, name := range routes {
		written, guarded := strings.CutPrefix(name, "!")
		written, partial := strings.CutSuffix(written, "*")
		s.Add(NewPrefix(written, partial), name, guarded)
	}
	return &s
}

func TestMatch(t *testing.T) {
	s := setOf("/", "/api*", "/api", "/static/*", "/.*", "/caf%C3%A9")
	for target, want := range map[string]string{
		"/api": "/api", "/api/x": "/api", "/apiary": "/api*", "/ap": "/", "/API": "/", "//%61pi": "/api",
		"/static": "/", "/static/": "/static/*", "/static/x/..": "/static/*", "/.git": "/.*", "/./x": "/",
		"/café/x": "/caf%C3%A9", "http://host": "/", "http://host/x/../api": "/api",
	} {
		if got := s.Match(parse(t, target)); got != want {
			t.Errorf("%s matches %q, want %q", target, got, want)
		}
	}
}

func TestGuards(t *testing.T) {
	for _, test := range []struct{ routes, guarded, open string }{
		{
			"/ !/admin /admin/help /admin.css",
			`/admin /admin/ //admin /%61dmin /%2561dmin /x/../admin /admin/../x /admin%2f..%2fx /admin;a /x/..;/admin /;a/admin
			/x\..\admin /\admin /admin%5cx /ADMIN /adm%C4%B1n /%EF%BD%81dmin /admin.json /admin. /admin%20 /%09admin /admin%00x
			/admin#x /admin%3Fx //host/admin http://host/admin /admin/help/.. /admin/help/..;/x /admin/HELP /admin::$DATA`,
			`/ /administrator /admin-help /x/admin /x//admin /x/a%2Fadmin /;jsessionid=1 //x /x/../y /@scope%2fbadminton
			/admin/help /admin/help/a;b /admin/help//x /admin.css /caf%C3%A9 /x?/../admin`,
		},
		{
			"!/ /public /caf%C3%A9",
			`/ /x /public/.. /public/../x /x/../public /public/%2e%2e/x /public/%252e%252e/x /public/..;/x /public/..%5cx
			/public%2fx /%70ublic //public /PUBLIC /public.json /public;a /publicity`,
			`/public /public/ /public/a%2Fb /public/a;b /public//x /public/a..b /public/..a /public/a%20b /caf%C3%A9/x`,
		},
		{"/ !/a/b", `/a;x/b /a//b /a/./b /a./b /a%2fb /A/B`, `/a /a/bc /b/a /a;x/c`},
		{"/ !/admin/*", `/admin /admin/ /admin/x //admin`, `/administrator`},
		{"/ !/adm*", `/adm /admin /ADMin //admin`, `/ad /x/admin`},
	} {
		s := setOf(strings.Fields(test.routes)...)
		for want, targets := range map[int]string{1: test.guarded, 0: test.open} {
			for target := range strings.FieldsSeq(targets) {
				if got := s.Guards(parse(t, target)); len(got) != want {
					t.Errorf("with the routes %s, %s has the guards %q", test.routes, target, got)
				}
			}
		}
	}
}

func replacing(pattern, with string) func(string) string {
	compiled := regexp.MustCompile(pattern)
	return func(p string) string { return compiled.ReplaceAllString(p, with) }
}

func unescape(p string) string {
	if decoded, err := url.PathUnescape(p); err == nil {
		return decoded
	}
	return p
}

// habits are what servers do to a path before they route it.
var habits = map[string]func(string) string{
	"decode":             unescape,
	"decode but slashes": func(p string) string { return unescape(strings.ReplaceAll(p, "%2f", "%252f")) },
	"clean":              func(p string) string { return path.Clean("/"+p) + "/" },
	"resolve dots": func(p string) string {
		return (&url.URL{Path: "/"}).ResolveReference(&url.URL{Path: p}).Path
	},
	"merge slashes":     replacing(`/+`, "/"),
	"turn backslashes":  replacing(`\\`, "/"),
	"drop parameters":   replacing(`;[^/]*`, ""),
	"cut":               replacing(`[;?#\x00].*`, ""),
	"drop a host":       replacing(`^//[^/]*`, ""),
	"drop a format":     replacing(`([a-z])\.json$`, "$1"),
	"trim names":        replacing(`([a-z])[. ]+(/|$)`, "$1$2"),
	"drop line endings": replacing(`[\t\n]`, ""),
	"ignore case":       strings.ToLower,
}

func spelling() *rapid.Generator[string] {
	name := rapid.SampledFrom([]string{"a", "b", "ab", "a", "b", "x", "A", "%61", "%2562", "..", "..", ".", "%2e%2E", "%252e.", ""})
	end := rapid.SampledFrom([]string{"", "", "", "", "", "", ";p", "%3bp", ".json", ".", "%20", "%00", "%09", "#", "%3f"})
	slash := rapid.SampledFrom([]string{"/", "/", "/", "/", "//", "%2f", "%252f", `\`, "%5c"})
	return rapid.Custom(func(t *rapid.T) string {
		target := "/"
		for i := range rapid.IntRange(1, 4).Draw(t, "segments") {
			if i > 0 {
				target += slash.Draw(t, "slash")
			}
			target += name.Draw(t, "name") + end.Draw(t, "end")
		}
		return target
	})
}

// searchAll returns the longest of the routes that a server finds a path under.
func searchAll(routes []string, read string) (found string) {
	longest := -1
	for _, name := range routes {
		prefix, partial := strings.CutSuffix(strings.TrimPrefix(name, "!"), "*")
		if !partial {
			prefix = strings.TrimSuffix(prefix, "/")
		}
		if rest, ok := strings.CutPrefix(read, prefix); ok && (partial || rest == "" || rest[0] == '/') && len(prefix) > longest {
			found, longest = name, len(prefix)
		}
	}
	return found
}

func TestNoServerFindsAGuardedPathThatGuardsMissed(t *testing.T) {
	prefixes := rapid.SliceOfNDistinct(rapid.SampledFrom([]string{"/", "/a", "/b*", "/ab", "/a/b", "/a/a*", "/a/*", "/b/a/b"}), 1, 5, rapid.ID)
	servers := rapid.SliceOfN(rapid.SliceOfN(rapid.SampledFrom(slices.Sorted(maps.Keys(habits))), 0, 6), 20, 20)
	rapid.Check(t, func(t *rapid.T) {
		routes := prefixes.Draw(t, "routes")
		for i := range routes {
			routes[i] = rapid.SampledFrom([]string{"", "!"}).Draw(t, "guard") + routes[i]
		}
		s, servers := setOf(routes...), servers.Draw(t, "servers")
		for _, target := range rapid.SliceOfN(spelling(), 20, 20).Draw(t, "targets") {
			guards := s.Guards(parse(t, target))
			for _, server := range servers {
				read := target
				for _, habit := range server {
					read = habits[habit](read)
				}
				if found := searchAll(routes, read); strings.HasPrefix(found, "!") && !slices.Contains(guards, found) {
					t.Fatalf("%q reads %s as %q, under %s, but of %q the guards are %q", server, target, read, found, routes, guards)
				}
			}
		}
	})
}

func TestStrip(t *testing.T) {
	for _, test := range [][3]string{
		{"/app", "/app", "/"},
		{"/app", "/app/", "/"},
		{"/app", "/app/a%2Fb%20c|d//e/", "/a%2Fb%20c|d//e/"},
		{"/app", "//%61pp%2f/%61", "/%61"},
		{"/app", "/x/../app/y/%2e%2E/a%2Fb/.", "/a%2Fb/"},
		{"/app", "/app//elsewhere.test", "/elsewhere.test"},
		{"/app", "/app/..;/x", "refused"},
		{"/app", "/app/%252e%252e/x", "refused"},
		{"/app", `/app/..\x`, "refused"},
		{"/a/é", "/a//%C3%A9/%C3%A9", "/%C3%A9"},
		{"/app*", "/apple", "/le"},
		{"/app*", "/app../x", "refused"},
		{"/app/*", "/app/x", "/x"},
		{"/", "/x", "/x"},
	} {
		rest, ok := parse(t, test[1]).Strip(NewPrefix(strings.CutSuffix(test[0], "*")))
		if got := map[bool]string{true: rest.raw, false: "refused"}[ok]; got != test[2] {
			t.Errorf("%s without %s is %s, want %s", test[1], test[0], got, test[2])
		}
	}
}

func TestAStrippedPathIsTheRestOfTheOneThatMatched(t *testing.T) {
	s := setOf("/a")
	rapid.Check(t, func(t *rapid.T) {
		start := rapid.SampledFrom([]string{"", "/a", "//%61", "/x/../a/b"}).Draw(t, "start")
		p := parse(t, start+spelling().Draw(t, "target"))
		if s.Match(p) == "" {
			return
		}
		rest, ok := p.Strip(NewPrefix("/a", false))
		if !ok {
			return
		}
		if want := rooted(strings.TrimPrefix(p.clean, "/a")); rest.clean != want || strings.HasPrefix(rest.raw, "//") {
			t.Fatalf("%s leaves %s, want a spelling of %s", p.raw, rest.raw, want)
		}
	})
}

func BenchmarkLookUp(b *testing.B) {
	for _, count := range []int{1, 1000} {
		var routes []string
		for i := range count {
			routes = append(routes, fmt.Sprint("!/app", i))
		}
		s, p := setOf(routes...), parse(b, "/app0/static/site.css")
		b.Run(fmt.Sprint(count), func(b *testing.B) {
			for b.Loop() {
				s.Match(p)
				s.Guards(p)
			}
		})
	}
}
