package validate

import (
	"fmt"
	"strings"
	"testing"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

const users = "ann:{SHA}W6ph5Mm5Pz8GgiULbPgzG37mj9g=\n"

func TestRouteOptions(t *testing.T) {
	const at = "x-tug.ingress."
	expectOfWeb(t, `routes{hosts:"a.com" path:"/" port:80 tls:TLS_MODE_AUTO %s}`, map[string]string{
		`allow:["10.0.0.0/8", "::1/128"] sticky{cookie:"_s-1"} serve_plain:true redirect_from:"b.com"`: "",
		`request_headers{name:"Host" value:"app:80"} response_headers{name:"Server"}`:                  "",

		`allow:""`:           at + `allow: "" is not an address`,
		`allow:"10.0.0.1/8"`: at + `allow: "10.0.0.1/8" is not in its usual form; write 10.0.0.0/8`,
		`allow:"fe80::1%e"`:  at + `allow: "fe80::1%e" is not an address`,
		`allow:[` + strings.Repeat(`"::1/128",`, maxAllowed) + `"::1/128"]`: at + "allow: it has 1001 entries",

		`basic_auth{}`:           at + "basic_auth: not set",
		`basic_auth{secret:"u"}`: at + `basic_auth: there is no secret "u"`,
		`sticky{cookie:"a;b"}`:   at + `sticky: "a;b" is not the name of a cookie`,

		`basic_auth{secret:"a:` + secret + `"}`:                 at + "basic_auth: is not the name of a secret",
		`request_headers{name:"Token: ` + secret + `"}`:         at + `headers.request: "Token:..." is not the name`,
		`request_headers{name:"A" value:"` + secret + `\r\nB"}`: at + "headers.request.A: its value has a line break",

		`request_headers{name:"x-a"}`:                                                    at + `headers.request: "x-a" is not in its usual form`,
		`request_headers{name:"A"} request_headers{name:"A"}`:                            at + `headers.request: "A" is listed twice`,
		`request_headers{name:"Host"}`:                                                   at + "headers.request.Host: every request needs one",
		`request_headers{name:"Upgrade"}`:                                                at + "headers.request.Upgrade: only the ingress",
		`response_headers{name:"Content-Length" value:"1"}`:                              at + "headers.response.Content-Length: only the ingress",
		`response_headers{name:"A" value:"` + strings.Repeat("x", maxHeaderBytes) + `"}`: at + "headers.response: they take 17 KiB",

		`redirect_from:"a.com"`:            at + "redirect_from: a.com is routed to web",
		`redirect_from:["b.com", "b.com"]`: at + `redirect_from: "b.com" is listed twice`,
		`redirect_from:"https://b.com"`:    at + `redirect_from: "https://b.com"`,
	})
}

func TestRoutesThatDisagree(t *testing.T) {
	const at = "web: x-tug.ingress"
	for _, test := range []struct{ db, web, want string }{
		{`hosts:"a.com" path:"/api/" text_prefix:true`, `hosts:"a.com" path:"/api"`, ""},
		{`hosts:"a.com" path:"/"`, `hosts:"a.com" path:"/api/"`, at + ".path: "},
		{`hosts:"a.com" path:"/"`, `hosts:"a.com" path:"//" text_prefix:true`, at + ".path: "},
		{`hosts:"a.com" path:"/api" text_prefix:true`, `hosts:"a.com" path:"/api"`, at + ": a.com/api is already routed to db"},
		{`hosts:"a.com" path:"/" serve_plain:true`, `hosts:"a.com" path:"/api"`, at + ": one route of a.com serves plain HTTP"},
		{`hosts:"a.com" path:"/" pooled:true compress:true`, `hosts:"a.com" path:"/" pooled:true compress:true`, ""},
		{`hosts:"a.com" path:"/" pooled:true allow:"::1/128"`, `hosts:"a.com" path:"/" pooled:true`, at + ": it shares a.com/ with db"},

		{`hosts:"a.com" path:"/" redirect_from:"b.com"`, `hosts:"a.com" path:"/api" redirect_from:"b.com"`, ""},
		{`hosts:"b.com" path:"/api"`, `hosts:"a.com" path:"/" redirect_from:"b.com"`, at + ".redirect_from: b.com is routed to db"},
		{`hosts:"a.com" path:"/" redirect_from:"b.com"`, `hosts:"c.com" path:"/" redirect_from:"b.com"`, at + ".redirect_from: b.com already"},
	} {
		t.Run(test.db+" "+test.web, func(t *testing.T) {
			p := shop()
			merge(t, p.Services[0], `routes{port:80 tls:TLS_MODE_AUTO `+test.db+`}`)
			merge(t, p.Services[1], `routes{port:80 tls:TLS_MODE_AUTO `+test.web+`}`)
			expect(t, p, test.want)
		})
	}
	expectOfWeb(t, `routes{path:"/" port:80 tls:TLS_MODE_OFF %s}`, map[string]string{
		`hosts:"a.com" redirect_from:"*.a.com"`: "",
		`hosts:"*.a.com" redirect_from:"a.com"`: "x-tug.ingress.redirect_from: nothing can redirect to the wildcard",
		`hosts:"a.com" serve_plain:true`:        "x-tug.ingress.serve_plain: only a route with TLS",
	})
}

func TestAGuardOnAStrippedPathHasNoOpenWayRoundIt(t *testing.T) {
	const (
		route   = `routes{tls:TLS_MODE_OFF hosts:"a.com" `
		refusal = "x-tug.ingress.strip_path: the guard of a.com/admin protects nothing, since a.com"
	)
	expectOfWeb(t, route+`port:80 path:"/admin" strip_path:true allow:"::1/128"} %s`, map[string]string{
		route + `port:80 path:"/"}`:                               refusal + "/ is open",
		route + `port:80 path:"/app" strip_path:true}`:            refusal + "/app is open",
		route + `port:81 path:"/"}`:                               "",
		route + `port:80 path:"/public"}`:                         "",
		`routes{tls:TLS_MODE_OFF hosts:"b.com" port:80 path:"/"}`: "",
		route + `port:80 path:"/" allow:"::2/128"}` + route + `port:80 path:"/app" strip_path:true}`: "",
	})
}

func TestPasswordFiles(t *testing.T) {
	const at = "web: x-tug.ingress.basic_auth: "
	for _, test := range []struct {
		file        *tugv1.Secret
		realm, want string
	}{
		{&tugv1.Secret{Value: []byte(users)}, `The "shop"`, ""},
		{&tugv1.Secret{Stored: true}, "", ""},
		{&tugv1.Secret{Stored: true, Version: 1}, "", at + `secret "users": it has no line`},
		{&tugv1.Secret{Value: []byte(users + "bob:" + secret)}, "", at + `secret "users": line 2 `},
		{&tugv1.Secret{Value: []byte(users)}, "a\r\nb", at + "the realm is not one short line"},
	} {
		p := shop()
		merge(t, p.Services[1], fmt.Sprintf(`routes{hosts:"a.com" path:"/" port:80 tls:TLS_MODE_AUTO basic_auth{secret:"users" realm:%q}}`, test.realm))
		test.file.Name, p.Secrets = "users", []*tugv1.Secret{test.file}
		expect(t, p, test.want)
	}
}

func TestOptionsAreBoundedForAllHostsTogether(t *testing.T) {
	p := shop()
	merge(t, p.Services[1], fmt.Sprintf(`routes{path:"/" port:80 tls:TLS_MODE_OFF response_headers{name:"A" value:%q}}`, strings.Repeat("x", 10<<10)))
	route := p.Services[1].Routes[0]
	for i := range 1000 {
		route.Hosts = append(route.Hosts, fmt.Sprintf("h%d.com", i))
	}
	expect(t, p, "x-tug.ingress: allow and headers, counted once for each host")
}
