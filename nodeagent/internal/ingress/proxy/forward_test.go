package proxy

import (
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// tellMarked answers with the names of the headers and trailers that have the value "marked".
func tellMarked(w http.ResponseWriter, r *http.Request) {
	_, _ = io.Copy(io.Discard, r.Body)
	for _, fields := range []http.Header{r.Header, r.Trailer} {
		maps.DeleteFunc(fields, func(_ string, values []string) bool { return !slices.Contains(values, "marked") })
		fmt.Fprint(w, slices.Sorted(maps.Keys(fields)))
	}
}

func TestAHeaderPassesUnlessItImitatesOneOfTheIngress(t *testing.T) {
	f := startFront(t, false, clientTimeouts)
	f.route(func(r *tugv1.Route) {
		r.RequestHeaders = []*tugv1.HeaderRule{{Name: "X-Tenant", Value: "a"}, {Name: "X_debug"}}
	}, f.app(tellMarked))
	fields := strings.Join([]string{
		"api_key", "a.b", "X_Forwarded_User",
		"X-Forwarded-For", "X_Forwarded_For", "x.forwarded-PROTO", "X~Real+IP", "Forwarded", "X-Forwarded-Prefix",
		"X-Forwarded-Ssl", "X-Forwarded-Port", "Transfer_Encoding", "Content_Length", "SCRIPT_NAME",
		"X-Tenant", "X_Tenant", "X-Debug", "X.Debug", "",
	}, ": marked\r\n")
	const passed = "[A.b Api_key X_forwarded_user]"
	for _, from := range []string{strangerIP, trustedIP} {
		c := f.dial(from, f.plain)
		f.want(c.send("GET / HTTP/1.1\r\nHost: plain.test\r\n", fields, "\r\n").answer(), "200 "+passed+"[]")
		c.send("POST / HTTP/1.1\r\nHost: plain.test\r\nTransfer-Encoding: chunked\r\nTrailer: api_key, X_Tenant\r\n\r\n")
		f.want(c.send("1\r\na\r\n0\r\n", fields, "\r\n").answer(), "200 []"+passed)
	}

	twins := []string{"CF-Connecting-IP: 192.0.2.1", "CF_Connecting_IP: marked"}
	f.want(f.dial(trustedIP, f.plain).get("plain.test", "/", twins...), "200 [][]")
	f.want(f.dial(strangerIP, f.plain).get("plain.test", "/", twins...), "200 [Cf_connecting_ip][]")
}

func TestATrailerCannotNameTheUserOfAGuardedProject(t *testing.T) {
	f := startFront(t, false, clientTimeouts)
	f.route(func(r *tugv1.Route) {
		if r.Hosts[0] == "secure.test" {
			r.BasicAuth = &tugv1.BasicAuth{Secret: "users"}
		}
	}, f.app(tellMarked))
	const fields = "X-Forwarded-User: marked\r\nX_Original_URL: marked\r\napi_key: marked\r\n\r\n"
	c := f.dial(strangerIP, f.plain).send("POST / HTTP/1.1\r\nHost: plain.test\r\nTransfer-Encoding: chunked\r\n")
	f.want(c.send("Trailer: api_key\r\n", fields, "1\r\na\r\n0\r\n", fields).answer(), "200 [Api_key][Api_key]")
}

func TestForwardedHeaders(t *testing.T) {
	f := startFront(t, false, clientTimeouts)
	f.route(nil, f.app(func(w http.ResponseWriter, r *http.Request) {
		for _, name := range []string{"X-Real-Ip", "X-Forwarded-Host", "X-Forwarded-Port", "Upgrade"} {
			fmt.Fprint(w, r.Header[name])
		}
	}))
	c := f.dial(trustedIP, f.plain)
	f.want(c.get("plain.test:8080", "/", "X-Forwarded-Host: other.test"), "200 [127.0.0.2][plain.test:8080][8080][]")
	f.want(c.get("plain.test", "/", claimsAddress, claimsTLS), "200 [198.51.100.6][plain.test][443][]")
	const usual = "200 [127.0.0.2][plain.test][80][]"
	f.want(c.get("plain.test", "/", "Connection: X-Real-IP, X-Forwarded-Host, X-Forwarded-Port"), usual)
	f.want(c.get("plain.test", "/", "Connection: Upgrade", "Upgrade: h2c", "HTTP2-Settings: AAMAAABk"), usual)
	f.want(c.get("plain.test", "/", "Connection: Upgrade", "Upgrade: websocket, H2C"), usual)
}
