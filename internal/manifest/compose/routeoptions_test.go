package compose

import (
	"strings"
	"testing"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

const annsLine = "ann:{SHA}W6ph5Mm5Pz8GgiULbPgzG37mj9g=\n"

func withRoute(keys string) string {
	return web + "    x-tug: {ingress: {host: a.com, " + keys + "}}\n"
}

func TestAnEmptyGuardIsRefused(t *testing.T) {
	for keys, want := range map[string]string{
		"allow: []":                      "allow: is empty",
		"allow: null":                    "allow: is empty",
		"allow: $UNSET":                  "allow: has an empty entry",
		"allow: [10.0.0.0/8, $UNSET]":    "allow: has an empty entry",
		"allow: office":                  `allow: "office" is not an address`,
		"basic_auth: $UNSET":             "basic_auth: is empty",
		"basic_auth: null":               "basic_auth: is empty",
		"basic_auth: [users]":            "basic_auth: is not the name of a secret",
		"basic_auth: 'a:" + secret + "'": "basic_auth: is not the name of a secret",
	} {
		t.Run(keys, func(t *testing.T) {
			lines := []string{"web: x-tug.ingress." + want}
			if strings.Contains(keys, "$UNSET") {
				lines = append(lines, "note: these variables are not set, so they are blank: UNSET")
			}
			refused(t, files{"compose.yaml": withRoute(keys)}, lines...)
		})
	}
}

func TestACommonMistakeInARouteIsToldItsFix(t *testing.T) {
	const store = "basic_auth: is not the name of a secret; store the users with `htpasswd"
	for keys, want := range map[string]string{
		"basic_auth: 'ann:" + secret + "'":         store,
		"basic_auth: {ann: " + secret + "}":        store,
		"basic_auth: ./users":                      store,
		"basic_auth: true":                         store,
		"headers: [A=b]":                           "headers: is a list; write a mapping such as {response:",
		"headers: {response: [A=b]}":               `headers.response: is a list; write each header as "Name: value"`,
		"headers: {response: {Vary: [A, Origin]}}": "headers.response.Vary: is a list; write one value, with commas",
		"max_body_size: 10m":                       `max_body_size: unknown key; did you mean "http.max_body_size"?`,
		"gzip: true":                               `gzip: unknown key; did you mean "compress"?`,
		"deny: 10.0.0.1":                           "deny: unknown key; a route can only list the clients to let in, with allow",
	} {
		t.Run(keys, func(t *testing.T) { refused(t, files{"compose.yaml": withRoute(keys)}, "web: x-tug.ingress."+want) })
	}
}

func TestAHeaderThatYAMLWouldRespellIsRefused(t *testing.T) {
	for _, text := range []string{"2.0", "2024-01-01"} {
		refused(t, files{"compose.yaml": withRoute("headers: {request: {Version: " + text + "}}")},
			"web: x-tug.ingress.headers.request.Version: YAML reads this as a number or a date")
	}
}

func TestAPasswordFileIsRead(t *testing.T) {
	file := withRoute("basic_auth: users") + "secrets: {users: {file: users}}"
	got := mustLoad(t, Options{Dir: folder(t, files{"compose.yaml": file, "users": "\ufeff" + strings.ReplaceAll(annsLine, "\n", "\r\n")})})
	equal(t, got.Project.Secrets, []*tugv1.Secret{{Name: "users", Value: []byte(annsLine)}})

	refused(t, files{"compose.yaml": file}, "secret users: file: users: no such file")
	refused(t, files{"compose.yaml": file, "users": "ann:" + secret}, `web: x-tug.ingress.basic_auth: secret "users": line 1 `)
}
