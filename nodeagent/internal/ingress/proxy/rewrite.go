package proxy

import (
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/tugctl/tug/nodeagent/internal/ingress/compress"
)

// userHeader names the user whose password was checked.
const userHeader = "X-Forwarded-User"

// pathOverrides are headers that some servers and frameworks take for the request's path.
var pathOverrides = []string{"X-Original-Url", "X-Rewrite-Url"}

// rewrite returns the request that the route's replicas get. It leaves the one that reverse_proxy has prepared fit
// for another route, since a plan may change between attempts.
func (x *exchange) rewrite(prepared *http.Request) *http.Request {
	out, target, spec := *prepared, *prepared.URL, x.route.spec
	out.URL = &target
	if len(spec.GetRequestHeaders()) > 0 || spec.GetStripPath() || spec.GetCompress() || x.user != "" {
		out.Header = maps.Clone(prepared.Header)
	}
	forward(&out, spec, x.site.reserved)
	header := out.Header

	if x.user != "" {
		header[userHeader] = []string{x.user}
		if slices.ContainsFunc(x.guards, (*route).hidesPassword) {
			delete(header, "Authorization")
		}
	}
	if spec.GetCompress() {
		compress.Untag(header, x.request)
	}
	if spec.GetStripPath() {
		x.target.Put(&target)
		if prefix := x.route.prefix.String(); prefix != "" {
			header["X-Forwarded-Prefix"] = []string{prefix}
		}
	}
	// net/url would encode a path anew if it holds a character such as "|".
	// An opaque one is written as it is, unless it could pass for a host.
	if raw := target.RawPath; raw != "" && !strings.HasPrefix(raw, "//") && !strings.Contains(raw, " ") {
		target.Opaque = raw
	}
	for _, rule := range spec.GetRequestHeaders() {
		switch name, value := rule.GetName(), rule.GetValue(); {
		case name == "Host":
			out.Host = value
		// The transport would put its own name in place of a missing User-Agent, and leaves out an empty one.
		case value != "" || name == "User-Agent":
			header[name] = []string{value}
		default:
			delete(header, name)
		}
	}
	return &out
}
