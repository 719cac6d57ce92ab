package model

import (
	"iter"
	"slices"
	"strings"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// Routes yields the routes of all a project's services.
func Routes(p *tugv1.Project) iter.Seq[*tugv1.Route] {
	return func(yield func(*tugv1.Route) bool) {
		for _, service := range p.GetServices() {
			for _, route := range service.GetRoutes() {
				if !yield(route) {
					return
				}
			}
		}
	}
}

// HostsOf returns every host that a route answers for: those that it serves, and those that it redirects.
func HostsOf(r *tugv1.Route) []string { return slices.Concat(r.GetHosts(), r.GetRedirectFrom()) }

// Guarded reports whether a route lets only some clients in.
func Guarded(r *tugv1.Route) bool { return r.GetBasicAuth() != nil || len(r.GetAllow()) > 0 }

// WildcardOver returns "*.example.com" for "www.example.com", and for itself.
func WildcardOver(host string) string {
	_, parent, _ := strings.Cut(host, ".")
	return "*." + parent
}

// Matches reports whether a clean path starts with a route's prefix.
func Matches(r *tugv1.Route, path string) bool {
	rest, ok := strings.CutPrefix(path, r.GetPath())
	return ok && (r.GetTextPrefix() || r.GetPath() == "/" || rest == "" || rest[0] == '/')
}

// ServedOn reports whether a route is for an ingress node.
func ServedOn(r *tugv1.Route, node string) bool {
	return len(r.GetNodes()) == 0 || slices.Contains(r.GetNodes(), node)
}
