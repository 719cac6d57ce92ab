package traefik

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/manifest/yamlfile"
)

// maxSteps bounds the middlewares of one list, with its chains spelled out.
const maxSteps = 100

// A step is what one middleware does to the requests of a passage.
type step struct {
	apply func(*passage)
	// prefixes are the paths at which it starts to act otherwise.
	prefixes []string
}

// A passage is the way through a router of the requests for one host and path.
type passage struct {
	reader
	match
	scheme scheme
	route  *tugv1.Route
	// redirect is set once a step has answered.
	redirect *origin
	// request and response are the changes to headers, by name.
	request, response map[string]string
}

// A middleware is a step, or a chain of further middlewares.
type middleware struct {
	reader
	step     step
	chain    setting
	provider string
}

// alternatives say what to do about the middlewares that no route has.
var alternatives = map[string]string{
	"forwardauth":       "have the app check the login, or put a proxy such as oauth2-proxy in front of it as a service",
	"digestauth":        "use basicAuth",
	"ratelimit":         "limit requests in the app or a CDN, and remove it",
	"inflightreq":       "limit requests in the app, and remove it",
	"addprefix":         "have the app serve the public path, and remove it",
	"replacepath":       "have the app serve the public path, and remove it",
	"replacepathregex":  "use stripPrefix, or have the app serve the public path",
	"stripprefixregex":  "use stripPrefix",
	"errors":            "have the app serve its error pages, and remove it",
	"circuitbreaker":    "remove it, since a replica that fails is tried last anyway",
	"passtlsclientcert": "remove it, since clients are not asked for a certificate",
	"contenttype":       "have the app set Content-Type, and remove it",
	"grpcweb":           "put a gRPC-Web proxy in front of the app as a service",
	"plugin":            "do its work in the app, and remove it",
}

// steps returns those of a list of middlewares, in order.
func (t *translator) steps(r *reader, list setting, provider string) (steps []step) {
	budget := maxSteps
	var add func(list setting, provider string)
	add = func(list setting, provider string) {
		for _, name := range r.list(list) {
			if budget--; budget < 0 {
				return
			}
			m := t.middleware(reference(middlewareKind, name, provider))
			if m == nil {
				r.refuse(list, "the middleware %q is not defined in this project, and may be a guard; %s", name, howToDefine(name, provider))
				continue
			}
			r.refusals = append(r.refusals, m.refusals...)
			if m.step.apply != nil {
				steps = append(steps, m.step)
			}
			add(m.chain, m.provider)
		}
	}
	if add(list, provider); budget < 0 {
		r.refuse(list, "its chains form a loop, or hold more than %d middlewares; shorten them", maxSteps)
	}
	return steps
}

// howToDefine says how labels can define a middleware that a section of some provider names.
func howToDefine(name, provider string) string {
	bare, _, _ := strings.Cut(name, "@")
	fix := "copy its definition to the labels of an enabled service, as traefik.http.middlewares." + bare + ".TYPE.OPTION"
	switch {
	case reference(middlewareKind, name, provider).provider == dockerProvider:
		return fix
	case provider == dockerProvider:
		return fix + ", and write " + bare + " here"
	}
	return fix + ", and write " + bare + "@docker here"
}

// middleware returns nil for a name that is not defined.
func (t *translator) middleware(id sectionID) *middleware {
	if m := t.middlewares[id]; m != nil {
		return m
	}
	definitions := t.defined(id)
	if len(definitions) == 0 {
		return nil
	}
	m := &middleware{provider: id.provider}
	t.middlewares[id] = m
	s := m.agree(definitions)
	types := s.groups()
	for i, name := range slices.Sorted(maps.Keys(types)) {
		if i > 0 {
			m.refuse(types[name].first(), "the middleware %q has two types; give each a name of its own", id.name)
		}
		t.readMiddleware(m, id, name, types[name])
	}
	return m
}

func (t *translator) readMiddleware(m *middleware, id sectionID, kind string, s settings) {
	r := &m.reader
	readers := map[string]func(*reader, settings) step{
		"basicauth":      func(r *reader, s settings) step { return t.basicAuth(r, id, s) },
		"buffering":      buffering,
		"compress":       compress,
		"headers":        headers,
		"ipallowlist":    allowList,
		"ipwhitelist":    allowList,
		"redirectregex":  redirectRegex,
		"redirectscheme": redirectScheme,
		"retry":          retry,
		"stripprefix":    stripPrefix,
	}
	switch read := readers[kind]; {
	case read != nil:
		m.step = read(r, s)
	case kind == "chain":
		r.only(s, "middlewares")
		m.chain = s["middlewares"]
	case alternatives[kind] != "":
		r.refuse(s.first(), "the ingress has no such middleware; %s", alternatives[kind])
	default:
		closest := yamlfile.Closest(kind, slices.Sorted(maps.Keys(readers)))
		if closest == "" {
			r.refuse(s.first(), "the ingress has no such middleware; check its spelling, or remove it")
		} else {
			r.refuse(s.first(), "unknown middleware; did you mean %q?", closest)
		}
	}
}

func compress(r *reader, s settings) step {
	r.only(s, "", "excludedcontenttypes", "minresponsebodybytes", "encodings", "defaultencoding")
	for _, excluded := range r.list(s["excludedcontenttypes"]) {
		if excluded != "text/event-stream" && !strings.HasPrefix(excluded, "application/grpc") {
			r.refuse(s["excludedcontenttypes"], "the ingress chooses the types that it compresses; remove it, or the middleware")
		}
	}
	isOn := r.isOn(s)
	return step{apply: func(p *passage) { p.route.Compress = p.route.Compress || isOn }}
}

func buffering(r *reader, s settings) step {
	r.only(s, "maxrequestbodybytes", "memrequestbodybytes", "memresponsebodybytes")
	limit := r.number(s["maxrequestbodybytes"], 63)
	if limit == 0 {
		return step{}
	}
	return step{apply: func(p *passage) {
		p.route.Http = cmp.Or(p.route.Http, &tugv1.HttpOptions{})
		p.route.Http.MaxBodySize = min(limit, cmp.Or(p.route.Http.MaxBodySize, limit))
	}}
}

func retry(r *reader, s settings) step {
	r.only(s, "attempts", "initialinterval")
	attempts := uint32(r.number(s["attempts"], 16))
	if attempts == 0 {
		return step{}
	}
	return step{apply: func(p *passage) {
		p.route.Http = cmp.Or(p.route.Http, &tugv1.HttpOptions{})
		p.route.Http.NextTries = attempts
	}}
}

// stripPrefix takes off the first of its prefixes that a path has. A route can take off only its own path.
func stripPrefix(r *reader, s settings) step {
	r.only(s, "prefixes", "forceslash")
	label := s["prefixes"]
	prefixes := r.list(label)
	for _, prefix := range prefixes {
		if err := checkPrefix(prefix); err != nil {
			r.refuse(label, "%v", err)
		}
	}
	return step{prefixes: prefixes, apply: func(p *passage) {
		i := slices.IndexFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(p.prefix, prefix) })
		switch {
		case p.route.StripPath:
			p.refuse(label, "a route strips one prefix, and this is its second; make the two one")
		case i < 0 || prefixes[i] == "/":
		case prefixes[i] == p.prefix || prefixes[i]+"/" == p.prefix:
			p.route.StripPath = true
		default:
			p.refuse(label, "it takes %s off %s, and a route strips its whole path or nothing; use the same prefix in the rule",
				prefixes[i], p.prefix)
		}
	}}
}
