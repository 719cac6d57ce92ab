package validate

import (
	"net/url"
	"path"
	"slices"
	"strings"
	"time"
	"unicode"

	"google.golang.org/protobuf/proto"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

const maxRoutePath = 255

var (
	nextCases  = []string{"error", "timeout", "403", "404", "429", "500", "502", "503", "504", "off"}
	hostHeader = matching(`^([\w.-]{1,253}|\[[0-9A-Fa-f:.]{2,45}\])(:[0-9]{1,5})?$`)
)

func isBlank(r rune) bool { return r == ' ' || !unicode.IsPrint(r) }

func checkHealth(s scope, h *tugv1.Health, docker *tugv1.Healthcheck) {
	switch h.GetType() {
	case tugv1.HealthType_HEALTH_TYPE_UNSPECIFIED:
		s.at("type").failf("not set; use docker, tcp or http")
	case tugv1.HealthType_HEALTH_TYPE_NONE:
		if !proto.Equal(h, &tugv1.Health{Type: h.GetType()}) {
			s.failf("there is no check to have settings; remove them")
		}
		return
	case tugv1.HealthType_HEALTH_TYPE_DOCKER:
		if h.GetPort() != 0 {
			s.at("port").failf("a docker check dials no port; remove it, or use tcp or http")
		}
		if test := docker.GetTest(); len(test) > 0 && test[0] == "NONE" {
			s.at("type").failf("the service's healthcheck is disabled; enable it, or use tcp or http")
		}
	case tugv1.HealthType_HEALTH_TYPE_TCP:
		s.at("port").port(h.GetPort())
	case tugv1.HealthType_HEALTH_TYPE_HTTP:
		s.at("port").port(h.GetPort())
		checkHTTPHealth(s, h)
	}
	if h.GetType() != tugv1.HealthType_HEALTH_TYPE_HTTP && (h.GetPath() != "" || h.GetHost() != "" || len(h.GetExpect()) > 0) {
		s.failf("only an http check has path, host and expect; remove them, or set type to http")
	}
	if h.GetInterval().AsDuration() < time.Millisecond {
		s.at("interval").failf("is too short; use 1ms or more")
	}
	if h.GetTimeout().AsDuration() < time.Millisecond {
		s.at("timeout").failf("is too short; use 1ms or more")
	}
	if h.GetRetries() == 0 {
		s.at("retries").failf("is zero; use 1 or more")
	}
}

// checkHTTPHealth does not quote the path, whose query may hold a token.
func checkHTTPHealth(s scope, h *tugv1.Health) {
	_, err := url.ParseRequestURI(h.GetPath())
	if err != nil || !strings.HasPrefix(h.GetPath(), "/") || strings.ContainsFunc(h.GetPath(), isBlank) {
		s.at("path").failf(`is not a request path; start it with "/", and percent-encode spaces`)
	}
	if h.GetHost() != "" && !hostHeader.MatchString(h.GetHost()) {
		s.at("host").failf("%q is not a Host header; write NAME or NAME:PORT", h.GetHost())
	}
	for _, code := range h.GetExpect() {
		if code < 100 || code > 599 {
			s.at("expect").failf("%d is not an HTTP status; use 100 to 599", code)
		}
	}
}

// Route checks one route by itself.
func Route(r *tugv1.Route) error {
	var problems Problems
	checkRoute(scope{problems: &problems}, r)
	return problems.Err()
}

func checkRoute(s scope, r *tugv1.Route) {
	if len(r.GetHosts()) == 0 {
		s.at("host").failf("not set; name the host to serve")
	}
	checkRouteHosts(s.at("host"), r.GetHosts())
	checkRouteHosts(s.at("redirect_from"), r.GetRedirectFrom())
	checkRoutePath(s.at("path"), r)
	checkRouteOptions(s, r)
	s.at("port").port(r.GetPort())
	switch r.GetTls() {
	case tugv1.TlsMode_TLS_MODE_UNSPECIFIED:
		s.at("tls").failf(`not set; use "auto", "custom" or "off"`)
	case tugv1.TlsMode_TLS_MODE_AUTO, tugv1.TlsMode_TLS_MODE_OFF:
		if r.GetCertSecret() != "" || r.GetKeySecret() != "" {
			s.at("tls").failf(`only "custom" takes cert and key; remove them`)
		}
	}
	s.at("nodes").set(nodeName, r.GetNodes())

	cases := r.GetHttp().GetNextCases()
	for _, c := range cases {
		if !slices.Contains(nextCases, c) {
			s.at("http.next_cases").failf("%q is not a case; use %s", c, strings.Join(nextCases, ", "))
		}
	}
	if len(cases) > 1 && slices.Contains(cases, "off") {
		s.at("http.next_cases").failf(`"off" cannot stand beside other cases; remove it, or them`)
	}
}

func checkRouteHosts(s scope, hosts []string) {
	for _, host := range hosts {
		s.check(RouteHost(host))
	}
}

func checkRoutePath(s scope, r *tugv1.Route) {
	p := r.GetPath()
	clean := p == path.Clean(p) || r.GetTextPrefix() && p == path.Clean(p)+"/" && p != "//"
	if len(p) > maxRoutePath {
		s.failf("is too long; use at most %d bytes", maxRoutePath)
	} else if !path.IsAbs(p) || !clean || strings.ContainsAny(p, `?#*\`) || strings.ContainsFunc(p, isBlank) {
		s.failf("%q is not a path prefix; write whole segments such as /api, with no wildcard or query", p)
	}
}

// checkRouteClashes sees that each request has one route or pool, and each host one
// source of its certificate.
func checkRouteClashes(s scope, services []*tugv1.Service) {
	type prefix struct{ host, path string }
	type setting struct {
		mode tugv1.TlsMode
		keyPair
	}
	type owner struct {
		service string
		route   *tugv1.Route
	}
	checkRedirects(s, services)
	for _, service := range services {
		checkStrippedGuards(s.of(service.GetName()).at("x-tug.ingress.strip_path"), service.GetRoutes())
	}
	checkOptionBytes(s, services)
	owners, settings, plain := map[prefix]owner{}, map[string]setting{}, map[string]bool{}
	// Two routes may share very many hosts, and are compared only once.
	compared := map[[2]*tugv1.Route]bool{}
	for _, service := range services {
		s := s.of(service.GetName()).at("x-tug.ingress")
		for _, r := range service.GetRoutes() {
			if len(r.GetPath()) > maxRoutePath {
				continue
			}
			own := setting{r.GetTls(), keyPairOf(r)}
			for _, host := range r.GetHosts() {
				switch last, taken := owners[prefix{host, r.GetPath()}]; {
				case !taken:
				case !r.GetPooled() || !last.route.GetPooled() || last.service == service.GetName():
					s.failf("%s%s is already routed to %s; change the host or the path", host, r.GetPath(), last.service)
				case r.GetMaintenance() != last.route.GetMaintenance() || !slices.Equal(r.GetNodes(), last.route.GetNodes()):
					s.failf("it shares %s%s with %s; use the same nodes and maintenance in both", host, r.GetPath(), last.service)
				case !compared[[2]*tugv1.Route{r, last.route}]:
					compared[[2]*tugv1.Route{r, last.route}] = true
					if !sameOptions(r, last.route) {
						s.failf("it shares %s%s with %s; use the same guards and options in both", host, r.GetPath(), last.service)
					}
				}
				owners[prefix{host, r.GetPath()}] = owner{service.GetName(), r}
			}
			for _, host := range model.HostsOf(r) {
				if other, seen := settings[host]; seen && other != own {
					s.at("tls").failf("another route gives %s another setting; use the same tls, cert and key in both", host)
				} else if seen && plain[host] != r.GetServePlain() {
					s.failf("one route of %s serves plain HTTP, and another redirects it to HTTPS; make them agree", host)
				}
				settings[host], plain[host] = own, r.GetServePlain()
			}
		}
	}
}
