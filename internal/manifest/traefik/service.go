package traefik

import (
	"cmp"
	"slices"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

const (
	// DefaultPort stands in for the image's EXPOSE, which only a node can read.
	DefaultPort = 80
	// PortLabel names a container's port.
	PortLabel = "traefik.http.services.NAME.loadbalancer.server.port"
)

type destination int

const (
	// appService is one or more of the project's containers.
	appService destination = iota
	// proxyService is Traefik itself, as for its dashboard.
	proxyService
	// noService is noop@internal, for routers that only redirect or block.
	noService
)

// A service is where a router sends requests.
type service struct {
	kind     destination
	backends []backend
	protocol tugv1.RouteProtocol
	sticky   *tugv1.Sticky
}

type backend struct {
	container string
	port      uint32
}

func (t *translator) readService(r *reader, router *section) service {
	label := router.settings["service"]
	id := reference(serviceKind, label.value, router.provider)
	definitions := t.defined(id)
	switch {
	case !label.isSet() && t.isProxy(router.container):
		return service{kind: proxyService}
	case !label.isSet():
		r.refuse(router.first(), "the router %q could mean several services; name one in its service label", router.name)
	case id.provider == internalProvider && id.name == "noop":
		return service{kind: noService}
	case id.provider == internalProvider || len(definitions) == 1 && t.isProxy(definitions[0].container):
		return service{kind: proxyService}
	case id.provider != dockerProvider:
		r.refuse(label, "%q is not a container, and a route leads only to the project's; remove the router", label.value)
	case len(definitions) == 0:
		r.refuse(label, "no enabled container defines the service %q; add %s to one", label.value, PortLabel)
	default:
		return t.loadBalancer(r, definitions)
	}
	return service{}
}

// loadBalancer reads a service. Each container that defines it is one of its servers.
func (t *translator) loadBalancer(r *reader, definitions []*section) (first service) {
	for i, s := range definitions {
		one := t.server(r, s)
		if i == 0 {
			first = one
			continue
		}
		if one.protocol != first.protocol || (one.sticky == nil) != (first.sticky == nil) || one.sticky.GetCookie() != first.sticky.GetCookie() {
			r.refuse(s.first(), "%s defines %q differently; rename one", first.backends[0].container, s.name)
		}
		first.backends = append(first.backends, one.backends...)
	}
	return first
}

func (t *translator) server(r *reader, s *section) (one service) {
	r.only(s.settings, "loadbalancer.server.port", "loadbalancer.server.scheme", "loadbalancer.passhostheader",
		"loadbalancer.sticky", "loadbalancer.sticky.cookie", "loadbalancer.sticky.cookie.name", "loadbalancer.sticky.cookie.secure",
		"loadbalancer.sticky.cookie.httponly", "loadbalancer.sticky.cookie.samesite",
		"loadbalancer.healthcheck.*", "loadbalancer.responseforwarding.flushinterval")
	keys := s.below("loadbalancer")
	port := uint32(r.number(keys["server.port"], 16))
	if !keys["server.port"].isSet() {
		port = t.unnamedPort(r, s.container)
	}
	one.backends = []backend{{s.container.Name, port}}

	if scheme := keys["server.scheme"]; scheme.value == "h2c" {
		one.protocol = tugv1.RouteProtocol_ROUTE_PROTOCOL_H2C
	} else if !slices.Contains([]string{"", "http"}, scheme.value) {
		r.refuse(scheme, "the ingress speaks only http and h2c to containers; use the app's port without TLS")
	}
	if pass := keys["passhostheader"]; !r.boolean(pass, true) {
		r.refuse(pass, "the ingress always passes the Host header on; remove it")
	}
	if r.isOn(keys.below("sticky")) && (r.isOn(keys.below("sticky.cookie")) || len(keys.below("sticky.cookie")) == 0) {
		one.sticky = &tugv1.Sticky{Cookie: keys["sticky.cookie.name"].value}
	}
	if site := keys["sticky.cookie.samesite"]; site.isSet() && site.value != "lax" {
		t.note(site, "ignored; the ingress sets the cookie's attributes")
	}
	if check := keys.below("healthcheck"); len(check) > 0 {
		t.note(cmp.Or(check["path"], check.first()), "ignored; a replica takes requests while its healthcheck or x-tug.health passes")
	}
	return one
}

// unnamedPort returns the port of a container whose labels name none. Traefik would also consider the image's.
func (t *translator) unnamedPort(r *reader, c *Container) uint32 {
	if c.Port == 0 {
		t.result.Guessed[c.Name] = true
	}
	if slices.ContainsFunc(c.Published, func(p *tugv1.Port) bool { return p.Target == c.Port && !isEveryAddress(p.HostIp) }) {
		r.refuse(setting{container: c.Name, name: "labels"},
			"no label names a port, and port %d may be private, since it is published on one address; set %s", c.Port, PortLabel)
	}
	return cmp.Or(c.Port, DefaultPort)
}
