package proxy

import (
	"cmp"
	"errors"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// forwardedHeaders tell an app how its client called. Only the ingress may set them.
var forwardedHeaders = []string{
	"Forwarded", "X-Real-Ip", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Port", "X-Forwarded-Prefix",
	"X-Forwarded-Proto", "X-Forwarded-Protocol", "X-Forwarded-Scheme", "X-Forwarded-Ssl",
}

// sensitiveHeaders are the other names that no header may imitate. The ingress sets or drops most of them. Gunicorn
// takes SCRIPT_NAME and PATH_INFO for the path, which would lead round a route's guard.
var sensitiveHeaders = []string{
	"Content-Length", "Transfer-Encoding", "Keep-Alive", "Alt-Svc",
	"Proxy-Connection", "Proxy-Authenticate", "Proxy-Authorization", "Script-Name", "Path-Info",
}

// forward tells a replica who the client is, and removes the client's headers and trailers that could pass for the
// ingress's or the route's. It takes the request that reverse_proxy has prepared, in which a Connection header can
// remove nothing more. The route's own headers are to be set afterwards.
func forward(out *http.Request, route *tugv1.Route, reserved []string) {
	c, owned := clientOf(out), ownedHeaders{route.GetRequestHeaders(), reserved}
	dropForged(out.Header, owned, c.Trusted)
	setForwarded(out.Header, out.Host, c)
	if out.Body != nil && out.ContentLength < 0 {
		body := &trailerFilter{ReadCloser: out.Body, trailer: out.Trailer, owned: owned}
		body.filter()
		out.Body = body
	}
	// After such an upgrade, the client's further requests would reach the replica unseen, past every guard.
	if strings.Contains(strings.ToLower(out.Header.Get("Upgrade")), "h2c") {
		delete(out.Header, "Upgrade")
		delete(out.Header, "Connection")
	}
	if c.body != nil && route.GetProtocol() == tugv1.RouteProtocol_ROUTE_PROTOCOL_H2C && isRPCStream(out) {
		c.body.Override(forever, 0)
	}
}

func dropForged(header http.Header, owned ownedHeaders, fromProxy bool) {
	maps.DeleteFunc(header, func(name string, _ []string) bool {
		plain := plainName(name)
		if plain == name {
			return owned.contain(name)
		}
		// A proxy in front sets headers too, such as CF-Connecting-IP.
		return owned.forbid(plain) || fromProxy && header[plain] != nil
	})
}

func setForwarded(header http.Header, host string, c *client) {
	usualPort := "80"
	if c.Secure {
		usualPort = "443"
	}
	address := c.Addr.String()
	header["X-Forwarded-For"] = []string{address}
	header["X-Real-Ip"] = []string{address}
	header["X-Forwarded-Proto"] = []string{c.scheme()}
	// A CDN passes on its client's X-Forwarded-Host, so not even a trusted proxy's counts.
	header["X-Forwarded-Host"] = []string{host}
	header["X-Forwarded-Port"] = []string{cmp.Or(portIn(host), usualPort)}
}

// plainName returns the name that a header can pass for: CGI, and the servers that follow it, make one variable of
// all names that differ only in their punctuation.
func plainName(name string) string {
	dashed := strings.Map(func(r rune) rune {
		if isAlphanumeric(r) {
			return r
		}
		return '-'
	}, name)
	if dashed == name {
		return name
	}
	return http.CanonicalHeaderKey(dashed)
}

// ownedHeaders are those that no client may send: forwardedHeaders, a route's own, and its site's reserved ones.
type ownedHeaders struct {
	rules    []*tugv1.HeaderRule
	reserved []string
}

func (o ownedHeaders) contain(plain string) bool {
	return slices.Contains(forwardedHeaders, plain) || slices.Contains(o.reserved, plain) ||
		slices.ContainsFunc(o.rules, func(rule *tugv1.HeaderRule) bool {
			return len(rule.GetName()) == len(plain) && plainName(rule.GetName()) == plain
		})
}

// forbid reports whether no trailer, and no header that is spelled otherwise, may pass for the name.
func (o ownedHeaders) forbid(plain string) bool {
	return o.contain(plain) || slices.Contains(sensitiveHeaders, plain)
}

// A trailerFilter is a body whose trailer is filtered when it arrives, since some servers merge it into the header.
type trailerFilter struct {
	io.ReadCloser
	trailer http.Header
	owned   ownedHeaders
}

func (f *trailerFilter) Read(p []byte) (int, error) {
	n, err := f.ReadCloser.Read(p)
	if errors.Is(err, io.EOF) {
		f.filter()
	}
	return n, err
}

func (f *trailerFilter) filter() {
	maps.DeleteFunc(f.trailer, func(name string, _ []string) bool { return f.owned.forbid(plainName(name)) })
}
