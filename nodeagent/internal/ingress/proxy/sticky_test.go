package proxy

import (
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"testing"
)

func named(name string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/crash" {
			panic(http.ErrAbortHandler)
		}
		_, _ = io.WriteString(w, name)
	}
}

// visit returns the answer, and the cookie to send from then on.
func (f *front) visit(method, target, cookie string) (answer, next string) {
	res := f.fetch(method, target, "Cookie: other=1; "+cookie)
	for _, c := range res.Cookies() {
		cookie = c.Name + "=" + c.Value
	}
	return summary(res.Response, nil), cookie
}

func TestAStickyClientStaysUntilItsReplicaGoes(t *testing.T) {
	f := startFront(t, false, clientTimeouts)
	dying := httptest.NewServer(named("a"))
	defer dying.Close()
	a, b, c := dying.Listener.Addr().String(), f.app(named("b")), f.app(named("c"))
	f.serveRoutes(f.plan(`sticky: {}`, a))
	_, cookie := f.visit("GET", "/", "")
	stays := func(answer string) {
		t.Helper()
		for range 4 {
			res := f.fetch("POST", "/", "Cookie: "+cookie)
			f.want(summary(res.Response, nil)+res.Header.Get("Set-Cookie"), answer)
		}
	}

	// Another process has nothing but the plan.
	f.table.Set("app", nil)
	f.serveRoutes(f.plan(`sticky: {}`, c, b, a))
	stays("200 a")
	// A request that fails frees its own client, and moves no other.
	answer, freed := f.visit("POST", "/crash", cookie)
	f.want(answer+" "+freed, "502 502 Bad Gateway "+cookie[:len("tug_12345678=")])
	stays("200 a")

	dying.Close()
	f.serveRoutes(f.plan(`sticky: {}`, a, b))
	answer, cookie = f.visit("POST", "/", cookie)
	f.want(answer, "200 b")
	f.serveRoutes(f.plan(`sticky: {}`, b, c))
	stays("200 b")
	f.serveRoutes(f.plan(`sticky: {}`, c))
	answer, _ = f.visit("POST", "/", cookie)
	f.want(answer, "200 c")
}

func TestAStickyCookieBelongsToOneRoute(t *testing.T) {
	f := startFront(t, false, clientTimeouts)
	a, b, c := f.app(named("a")), f.app(named("b")), f.app(named("c"))
	f.serveRoutes(f.plan(`sticky: {cookie: "s"}`, a), f.plan(`path: "/api" sticky: {cookie: "s"}`, b, c), f.plan(secureHost+`path: "/x" sticky: {}`, a))
	_, outer := f.visit("GET", "/", "")
	first, inner := f.visit("GET", "/api", outer)
	for range 2 {
		again, _ := f.visit("GET", "/api", outer+"; "+inner)
		f.want(again, first)
	}
	for pattern, res := range map[string]unread{
		`^s=[0-9a-f]{16}; Path=/api; HttpOnly; SameSite=Lax$`: f.fetch("GET", "/api/x"),
		`^tug_[0-9a-f]{8}=[0-9a-f]{16}; Path=/x; HttpOnly; Secure; SameSite=Lax$`: f.open(
			f.dial(strangerIP, f.secure).withTLS("secure.test"), "GET", "secure.test", "/x"),
	} {
		if got := res.Header.Get("Set-Cookie"); !regexp.MustCompile(pattern).MatchString(got) {
			t.Errorf("got %q, want %s", got, pattern)
		}
	}
}

func TestTwoServicesDoNotOverwriteOneCookie(t *testing.T) {
	f := startFront(t, false, clientTimeouts)
	const sticky = `text_prefix: true sticky: {cookie: "s"}`
	a, b := f.app(named("a")), f.app(named("b"))
	cookieOf := func(path string) string {
		c := f.fetch("GET", path).Cookies()[0]
		return c.Name + " " + c.Path
	}
	api := f.plan(`path: "/api" `+sticky, b)
	f.serveRoutes(f.plan(`path: "/app" `+sticky, a), api)
	f.want(cookieOf("/app")+", "+cookieOf("/api"), "s /, s /")

	api.Service = "api"
	f.serveRoutes(f.plan(`sticky: {cookie: "s"}`, a), f.plan(`path: "/app" `+sticky, a), api)
	f.want(cookieOf("/"), "s /")
	if got := cookieOf("/api"); got == cookieOf("/") || got == cookieOf("/app") {
		t.Errorf("both services set the cookie %q", got)
	}
}
