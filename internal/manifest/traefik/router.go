package traefik

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
)

// A router is one of Traefik's, on one entrypoint.
type router struct {
	name string
	// rule is what messages about the router name.
	rule     setting
	matches  []match
	priority int64
	scheme   scheme
	steps    []step
	service  service
	unlogged bool
	// mayHaveTLS means that it names no entrypoint, of a Traefik whose entrypoints are not known.
	mayHaveTLS bool
}

// routers returns all that take requests from the public.
func (t *translator) routers() (all []*router) {
	ids := slices.SortedFunc(maps.Keys(t.sections), func(a, b sectionID) int {
		return cmp.Or(cmp.Compare(a.name, b.name), cmp.Compare(a.provider, b.provider))
	})
	for _, id := range ids {
		if id.kind != routerKind {
			continue
		}
		if definitions := t.defined(id); len(definitions) > 0 {
			all = append(all, t.readRouter(definitions)...)
		} else {
			t.checkAbsent(t.sections[id][0])
		}
	}
	for _, name := range slices.Sorted(maps.Keys(t.static.entrypoints)) {
		if e := t.static.entrypoints[name]; len(e.redirect) > 0 && e.scheme != private {
			all = append(all, t.entrypointRedirect(name, e))
		}
	}
	return all
}

// checkAbsent refuses a router that is not deployed, if it may be what guards a service that is.
func (t *translator) checkAbsent(s *section) {
	guard, target := s.settings["middlewares"], reference(serviceKind, s.settings["service"].value, s.provider)
	if guard.isSet() && len(t.defined(target)) > 0 {
		t.refuse(guard, "its service is not enabled, so this router would not guard %q; move the router to a service that is", target.name)
	}
}

func (t *translator) entrypointRedirect(name string, e entrypoint) *router {
	var r reader
	to := e.redirect.first()
	if cmp.Or(e.redirect["scheme"].value, "https") != "https" || e.scheme != plain {
		r.refuse(to, "the ingress redirects only from HTTP to HTTPS; remove it")
	}
	priority := cmp.Or(readPriority(&r, e.redirect["priority"]), math.MaxInt64)
	t.report(&r)
	return &router{
		name: name, rule: to, matches: []match{{anyHost, "/"}}, priority: priority, scheme: plain,
		steps: []step{redirectToHTTPS}, service: service{kind: noService},
	}
}

func readPriority(r *reader, s setting) int64 {
	n, err := strconv.ParseInt(s.value, 10, 64)
	if s.isSet() && err != nil {
		r.refuse(s, "%q is not valid; write a whole number", s.value)
	}
	return n
}

// readRouter returns a router for each of its entrypoints.
func (t *translator) readRouter(definitions []*section) (routers []*router) {
	// What is in r does not matter for a router that leads only to Traefik itself.
	var r, always reader
	s := always.agree(definitions)
	keys := s.settings
	r.only(keys, "rule", "rulesyntax", "entrypoints", "middlewares", "service", "priority", "observability.*",
		"tls", "tls.certresolver", "tls.options", "tls.domains*")
	base := router{
		name:     s.name,
		rule:     cmp.Or(keys["rule"], keys["middlewares"], keys.first()),
		priority: cmp.Or(readPriority(&r, keys["priority"]), int64(len(keys["rule"].value))),
		service:  t.readService(&r, s),
		unlogged: !r.boolean(keys["observability.accesslogs"], true),

		mayHaveTLS: t.Proxy == nil && !keys["entrypoints"].isSet(),
	}
	base.matches = t.readRule(&r, &base, keys["rule"])
	own := t.steps(&r, keys["middlewares"], s.provider)

	before := len(r.refusals)
	for _, e := range t.entrypointsOf(&r, keys["entrypoints"]) {
		tls := keys.below("tls")
		if !r.isOn(tls) {
			tls = e.tls
		}
		// TLS at port 80 and plain HTTP at 443 reach no browser. To name the secure entrypoint is to ask for TLS.
		hasTLS := r.isOn(tls) || e.scheme == secure && keys["entrypoints"].isSet()
		if hasTLS != (e.scheme == secure) {
			continue
		}
		if hasTLS {
			t.checkTLS(&r, tls, s.provider)
		}
		one := base
		one.scheme, one.steps = e.scheme, append(t.steps(&r, e.middlewares, internalProvider), own...)
		routers = append(routers, &one)
	}
	if len(routers) == 0 && len(r.refusals) == before {
		r.refuse(cmp.Or(keys["entrypoints"], base.rule), "the router is on no public entrypoint that suits its tls; "+
			"use the one at port 443 with TLS, or the one at port 80 without")
	}
	t.report(&always)
	if base.service.kind != proxyService {
		t.report(&r)
		if len(r.refusals) > 0 {
			return nil
		}
	}
	return routers
}

func (t *translator) readRule(r *reader, rt *router, rule setting) []match {
	if rule.value == "" {
		r.refuse(rt.rule, "the router %q has no rule; check the spelling of its name, or give it one such as Host(`example.com`)", rt.name)
		return nil
	}
	matches, err := parseRule(rule.value)
	if err != nil {
		r.refuse(rule, "%v", err)
	} else if len(matches) == 0 {
		r.refuse(rule, "no request can match it; join hosts with ||, not &&")
	}
	return matches
}

// checkTLS refuses the TLS options that would keep out a client which the ingress lets in.
func (t *translator) checkTLS(r *reader, tls settings, provider string) {
	named := tls["options"]
	id := reference(tlsOptionsKind, named.value, provider)
	if !named.isSet() || id.name == "default" {
		id = sectionID{tlsOptionsKind, "default", fileProvider}
	}
	definitions := t.defined(id)
	if len(definitions) == 0 && (id.name != "default" || t.static.settings == nil && strings.Contains(named.value, "@")) {
		r.refuse(named, "the options %q are not in the project, and may ask clients for a certificate, which the ingress cannot; "+
			"remove the label if they do not", named.value)
	}
	for _, s := range definitions {
		for _, key := range s.keys() {
			switch option := s.settings[key]; {
			case strings.HasPrefix(key, "clientauth"):
				r.refuse(option, "the ingress cannot ask clients for a certificate; guard the route with basicAuth or an ipAllowList")
			case key == "minversion" && option.value == "VersionTLS13":
				r.refuse(option, "the ingress accepts TLS 1.2 too; remove it")
			}
		}
	}
}
