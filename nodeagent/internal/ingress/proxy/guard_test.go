package proxy

import (
	"net/http"
	"strings"
	"testing"
)

const (
	unauthorized = "401 401 Unauthorized"
	forbidden    = "403 403 Forbidden"
)

func TestAPasswordGuardsEverySpelling(t *testing.T) {
	f := startFront(t, false, clientTimeouts)
	app := f.app(tell("Authorization", userHeader, "X_forwarded_user", "X-Original-Url"))
	f.serveRoutes(
		f.plan(``, app), f.plan(`path: "/admin" basic_auth: {secret: "ann" realm: "The \"A\" team"}`, app),
		f.plan(`path: "/keep" basic_auth: {secret: "bob" keep_header: true}`, app), f.plan(`path: "/app" strip_path: true`, app),
	)
	for _, target := range []string{"/admin", "/admin/../x", "/x/..;/admin", "/Admin.json", "http://plain.test/admin", "/app/admin", "/app/%2561dmin"} {
		f.want(f.ask(target), unauthorized)
		f.want(f.ask(target, login("ann", "wrong")), unauthorized)
		f.want(f.ask(target, login("bob", "secret")), unauthorized)
		if got := f.ask(target, login("ann", "secret")); !strings.HasPrefix(got, "200 ") || !strings.HasSuffix(got, " X-Forwarded-User=ann") {
			t.Errorf("%s: got %q", target, got)
		}
	}
	f.want(f.ask("http:admin"), "400 400 Bad Request")
	f.want(f.fetch("GET", "/admin").Header.Get("WWW-Authenticate"), `Basic realm="The \"A\" team", charset="UTF-8"`)
	f.want(f.ask("/admin", login("ann", "secret"), "X-Forwarded-User: root"), "200 /admin X-Forwarded-User=ann")
	f.want(f.ask("/keep", login("bob", "secret")), "200 /keep Authorization=Basic Ym9iOnNlY3JldA== X-Forwarded-User=bob")
	f.want(f.ask("/app/x", "Authorization: Bearer t", "X-Forwarded-User: ann", "X_Forwarded_User: ann", "X-Original-URL: /admin"),
		"200 /x Authorization=Bearer t")
}

func TestAStrippedPathMeetsOnlyTheGuardsOfItsOwnService(t *testing.T) {
	f := startFront(t, false, clientTimeouts)
	app := f.app(tell())
	other := f.plan(`path: "/other" strip_path: true`, app)
	other.Service = "other"
	f.serveRoutes(
		f.plan(`basic_auth: {secret: "ann"}`, app), other, f.plan(`path: "/same" strip_path: true`, app),
		f.plan(`path: "/own" strip_path: true basic_auth: {secret: "bob"}`, app),
	)
	f.want(f.ask("/other/x"), "200 /x")
	f.want(f.ask("/same/x"), unauthorized)
	f.want(f.ask("/own/x", login("bob", "secret")), "200 /x")
}

func TestGuardsComeAfterChallengesAndRedirectsAndBeforeMaintenance(t *testing.T) {
	f := startFront(t, false, clientTimeouts)
	const guards = `allow: "192.0.2.0/24" basic_auth: {secret: "ann"} maintenance: true`
	f.serveRoutes(f.plan(guards), f.plan(secureHost+guards))
	const inside = "X-Forwarded-For: 192.0.2.7"
	f.want(f.ask("/", inside, login("ann", "secret")), forbidden)
	f.want(f.ask(challengePrefix+"t"), "200 proof")
	f.want(f.ask(challengePrefix+"other"), forbidden)
	proxy := f.dial(trustedIP, f.plain)
	f.want(proxy.get("plain.test", "/", "X-Forwarded-For: 198.51.100.7"), forbidden)
	f.want(proxy.get("plain.test", "/", inside), unauthorized)
	f.want(proxy.get("plain.test", "/", inside, login("ann", "secret")), "503 503 Service Unavailable")
	f.want(proxy.get("secure.test", "/", inside), "308 https://secure.test/")
}

func TestAGuardThatCannotBeUsedLetsNoOneIn(t *testing.T) {
	f := startFront(t, false, clientTimeouts)
	app := f.app(tell())
	for options, problem := range map[string]string{
		`allow: ["127.0.0.0/8", "office"]`: `"office" in its allow list is not a CIDR prefix`,
		`basic_auth: {secret: "damaged"}`:  `the secret "damaged" cannot be used: line 1`,
		`basic_auth: {secret: "missing"}`:  `the secret "missing" cannot be used`,
	} {
		f.serveRoutes(f.plan(``, app), f.plan(`path: "/admin" `+options, app))
		f.want(f.ask("/admin", login("ann", "secret")), forbidden)
		f.want(f.ask("/"), "200 /")
		if got := f.table.Report("app").GetIngressProblem(); !strings.Contains(got, problem) {
			t.Errorf("the problem is %q, want %q", got, problem)
		}
	}

	elsewhere := f.plan(`path: "/admin"`)
	elsewhere.Closed = true
	f.serveRoutes(f.plan(``, app), elsewhere)
	f.want(f.ask("/admin/../x")+f.table.Report("app").GetIngressProblem(), "404 404 Not Found")
}

func TestARetryMeetsTheRouteAsItIsThen(t *testing.T) {
	f := startFront(t, false, clientTimeouts)
	next := f.app(tell("A", "Authorization"))
	for options, want := range map[string]string{
		`basic_auth: {secret: "bob"}`:                              unauthorized,
		`allow: "192.0.2.0/24"`:                                    forbidden,
		`strip_path: true request_headers: {name: "A" value: "b"}`: "200 /x A=b Authorization=Basic YW5uOnNlY3JldA==",
	} {
		failing := f.app(func(http.ResponseWriter, *http.Request) {
			f.serveRoutes(f.plan(`path: "/app" `+options, next))
			panic(http.ErrAbortHandler)
		})
		f.serveRoutes(f.plan(`path: "/app" basic_auth: {secret: "ann"}`, failing))
		f.want(f.ask("/app/x", login("ann", "secret")), want)
	}
}

func TestKnownPasswordsOutlastAPlan(t *testing.T) {
	f := startFront(t, false, clientTimeouts)
	f.serveRoutes(f.plan(`basic_auth: {secret: "ann"}`))
	known := f.table.projects["app"].passwords["ann"]
	f.serveRoutes(f.plan(`basic_auth: {secret: "ann"} compress: true`))
	if known == nil || f.table.projects["app"].passwords["ann"] != known {
		t.Error("the file was read anew, so every password is hashed again")
	}
}

func TestAHostCannotPassForAnother(t *testing.T) {
	f := startFront(t, false, clientTimeouts)
	app := f.app(tell())
	f.serveRoutes(f.plan(`hosts: "*.shop.test" tls: TLS_MODE_OFF`, app), f.plan(`hosts: "admin.shop.test" tls: TLS_MODE_OFF allow: "192.0.2.0/24"`, app))
	for host, want := range map[string]string{
		"A_1-b.shop.test.:8080": "200 /", "a.shop.test:": "200 /", "Admin.shop.test.:80": forbidden,
		"a.shop.test:80,admin.shop.test": "400 400 Bad Request",
		"a,admin.shop.test":              "400 400 Bad Request",
		"%61dmin.shop.test":              "400 400 Bad Request",
	} {
		f.want(host+" "+f.dial(strangerIP, f.plain).get(host, "/"), host+" "+want)
	}
}
