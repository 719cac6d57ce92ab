package model

import (
	"slices"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// HostsOf returns every host that a route answers for: those that it serves, and those that it redirects.
func HostsOf(r *tugv1.Route) []string { return slices.Concat(r.GetHosts(), r.GetRedirectFrom()) }

// Guarded reports whether a route lets only some clients in.
func Guarded(r *tugv1.Route) bool { return r.GetBasicAuth() != nil || len(r.GetAllow()) > 0 }
