package traefik

import (
	"cmp"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"
)

// A scheme is how requests reach an entrypoint.
type scheme string

const (
	// private stands for an entrypoint that not everyone may be able to reach.
	private scheme = "private"
	plain   scheme = "http"
	secure  scheme = "https"
)

var (
	usualNames = map[string]scheme{"web": plain, "http": plain, "websecure": secure, "https": secure}
	usualPorts = map[uint32]scheme{80: plain, 443: secure}
)

type entrypoint struct {
	scheme    scheme
	isDefault bool
	// middlewares come before each router's own.
	middlewares setting
	// tls applies to the routers that have none.
	tls settings
	// redirect sends every request to HTTPS, unless a router has a higher priority.
	redirect settings
}

func usualEntrypoints() map[string]entrypoint {
	all := map[string]entrypoint{}
	for name, s := range usualNames {
		all[name] = entrypoint{scheme: s, isDefault: true}
	}
	return all
}

func (t *translator) readEntrypoints(r *reader, defined map[string]settings) map[string]entrypoint {
	delete(defined, "")
	if len(defined) == 0 {
		defined["http"] = settings{"address": {value: ":80"}}
	}
	ports, taken, defaults := map[string]uint32{}, map[scheme]bool{}, map[string]bool{}
	for _, name := range slices.Sorted(maps.Keys(defined)) {
		s := defined[name]
		ports[name] = t.publicPort(s["address"].value)
		taken[usualPorts[ports[name]]] = true
		if r.boolean(s["asdefault"], false) {
			defaults[name] = true
		}
	}
	all := map[string]entrypoint{}
	for _, name := range slices.Sorted(maps.Keys(defined)) {
		s := defined[name]
		e := entrypoint{
			scheme:      cmp.Or(usualPorts[ports[name]], private),
			isDefault:   defaults[name] || len(defaults) == 0,
			middlewares: s["http.middlewares"],
			tls:         s.below("http.tls"),
			redirect:    s.below("http.redirections.entrypoint"),
		}
		// On another port, as in development, the name says what it stands in for.
		if usual, ok := usualNames[name]; ok && e.scheme == private && ports[name] != 0 && !taken[usual] {
			e.scheme = usual
		}
		all[name] = e
		if e.scheme == private {
			continue
		}
		r.only(s.below("http"), "", "middlewares", "tls", "tls.*", "redirections.entrypoint.*",
			"encodequerysemicolons", "encodedcharacters.*", "sanitizepath", "maxheaderbytes")
		for key, flag := range map[string]string{"forwardedheaders": "--trusted-proxy", "proxyprotocol": "--trusted-proxy and --proxy-protocol"} {
			if trust := s.below(key); len(trust) > 0 {
				t.note(trust.first(), "a file cannot set this; start the agents of the ingress nodes with %s", flag)
			}
		}
	}
	return all
}

// publicPort returns the port at which an entrypoint is open on every address of its host, or zero.
func (t *translator) publicPort(address string) uint32 {
	host, text, _ := net.SplitHostPort(strings.TrimSuffix(address, "/tcp"))
	port, err := strconv.ParseUint(text, 10, 16)
	if err != nil || !isEveryAddress(host) {
		return 0
	}
	if t.Proxy.HostNetwork {
		return uint32(port)
	}
	var found uint32
	for _, p := range t.Proxy.Ports {
		if p.Target == uint32(port) && p.Protocol == "tcp" && isEveryAddress(p.HostIp) && usualPorts[found] == "" {
			found = cmp.Or(p.Published, found)
		}
	}
	return found
}

func isEveryAddress(host string) bool { return host == "" || net.ParseIP(host).IsUnspecified() }

// entrypointsOf returns the public entrypoints that a router is on.
func (t *translator) entrypointsOf(r *reader, label setting) (on []entrypoint) {
	if !label.isSet() {
		for _, name := range slices.Sorted(maps.Keys(t.static.entrypoints)) {
			if e := t.static.entrypoints[name]; e.isDefault && e.scheme != private {
				on = append(on, e)
			}
		}
	}
	for _, name := range r.list(label) {
		switch e, ok := t.static.entrypoints[strings.ToLower(name)]; {
		case ok && e.scheme != private:
			on = append(on, e)
		case t.static.settings == nil:
			r.refuse(label, "the entrypoint %q may be private, and routes are public; "+
				"use web or websecure, with an ipAllowList if it is not for everyone", name)
		case ok:
			r.refuse(label, "the entrypoint %q may be private, since %s does not publish it at port 80 or 443 of every address; "+
				"publish it so, with an ipAllowList if it is not for everyone", name, t.Proxy.Name)
		default:
			r.refuse(label, "%s has no entrypoint %q; check its spelling", t.Proxy.Name, name)
		}
	}
	return on
}
