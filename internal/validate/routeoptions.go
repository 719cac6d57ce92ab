package validate

import (
	"fmt"
	"net/netip"
	"net/textproto"
	"slices"
	"strings"
	"unicode"

	"google.golang.org/protobuf/proto"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

const (
	maxAllowed     = 1000
	maxHeaderRules = 100
	// maxHeaderBytes bounds the names and values of one direction.
	maxHeaderBytes = 16 << 10
	maxRealm       = 128
	// maxOptionBytes bounds the lists of all routes as a plan holds them, which is once for each host.
	maxOptionBytes = 8 << 20
)

var (
	// httpToken is the name of a header or a cookie.
	httpToken = matching("^[-!#$%&'*+.^_`|~0-9A-Za-z]{1,128}$")
	// framingHeaders describe one connection, or how a body is to be read. A fixed value would corrupt the exchange.
	framingHeaders = []string{
		"Connection", "Content-Encoding", "Content-Length", "Content-Range", "Keep-Alive", "Proxy-Connection",
		"Te", "Trailer", "Transfer-Encoding", "Upgrade",
	}
)

const tokenFix = "use at most 128 letters, digits, - and _"

func checkRouteOptions(s scope, r *tugv1.Route) {
	checkAllow(s.at("allow"), r.GetAllow())
	if realm := r.GetBasicAuth().GetRealm(); len(realm) > maxRealm || strings.ContainsFunc(realm, unicode.IsControl) {
		s.at("basic_auth").failf("the realm is not one short line; use at most %d bytes, and no control character", maxRealm)
	}
	if cookie := r.GetSticky().GetCookie(); cookie != "" && !httpToken.MatchString(cookie) {
		s.at("sticky").failf("%q is not the name of a cookie; %s", cookie, tokenFix)
	}
	checkHeaderRules(s.at("headers.request"), r.GetRequestHeaders())
	checkHeaderRules(s.at("headers.response"), r.GetResponseHeaders())
	for _, rule := range r.GetRequestHeaders() {
		if rule.GetName() == "Host" && !hostHeader.MatchString(rule.GetValue()) {
			s.at("headers.request.Host").failf("every request needs one; write NAME or NAME:PORT")
		}
	}
	if r.GetServePlain() && r.GetTls() == tugv1.TlsMode_TLS_MODE_OFF {
		s.at("serve_plain").failf("only a route with TLS has it; remove it")
	}
}

func checkAllow(s scope, allow []string) {
	if len(allow) > maxAllowed {
		s.failf("it has %d entries, and the limit is %d; use wider ranges", len(allow), maxAllowed)
		return
	}
	for _, text := range allow {
		if prefix, err := ClientPrefix(text); err != nil {
			s.check(err)
		} else if prefix.String() != text {
			s.failf("%q is not in its usual form; write %s", text, prefix)
		}
	}
}

// checkHeaderRules quotes no value, since one may be a token.
func checkHeaderRules(s scope, rules []*tugv1.HeaderRule) {
	if len(rules) > maxHeaderRules {
		s.failf("there are %d, and the limit is %d; set some in the app", len(rules), maxHeaderRules)
		return
	}
	size := 0
	for _, rule := range rules {
		name := rule.GetName()
		size += len(name) + len(rule.GetValue())
		switch canonical := textproto.CanonicalMIMEHeaderKey(name); {
		case !httpToken.MatchString(name):
			// What follows the name may be a misplaced value.
			if end := strings.IndexAny(name, ":= "); end >= 0 {
				name = name[:end+1] + "..."
			}
			s.failf("%q is not the name of a header; %s", name, tokenFix)
			return
		case canonical != name:
			s.failf("%q is not in its usual form; write %s", name, canonical)
		case slices.Contains(framingHeaders, name):
			s.at(name).failf("only the ingress can set it, since it says how a message is sent; remove it")
		case strings.ContainsFunc(rule.GetValue(), func(r rune) bool { return r != '\t' && unicode.IsControl(r) }):
			s.at(name).failf("its value has a line break or a control character; write it on one line, or fold it with >")
		}
	}
	ordered(s, rules, (*tugv1.HeaderRule).GetName)
	if size > maxHeaderBytes {
		s.failf("they take %d KiB, and the limit is %d KiB; set some in the app", (size+1023)>>10, maxHeaderBytes>>10)
	}
}

// checkOptionBytes keeps a plan well within the limit of a message.
func checkOptionBytes(s scope, services []*tugv1.Service) {
	size := 0
	for _, service := range services {
		for _, r := range service.GetRoutes() {
			lists := &tugv1.Route{Allow: r.GetAllow(), RequestHeaders: r.GetRequestHeaders(), ResponseHeaders: r.GetResponseHeaders()}
			size += len(r.GetHosts()) * proto.Size(lists)
		}
	}
	if size > maxOptionBytes {
		s.at("x-tug.ingress").failf("allow and headers, counted once for each host, take more than %d MiB; "+
			"shorten them, or use a wildcard host", maxOptionBytes>>20)
	}
}

// sameOptions reports whether two pooled routes treat a request alike. They may differ in port and limits.
func sameOptions(a, b *tugv1.Route) bool {
	options := func(r *tugv1.Route) *tugv1.Route {
		return &tugv1.Route{
			BasicAuth: r.GetBasicAuth(), Allow: r.GetAllow(), RequestHeaders: r.GetRequestHeaders(),
			ResponseHeaders: r.GetResponseHeaders(), Compress: r.GetCompress(), StripPath: r.GetStripPath(), Sticky: r.GetSticky(),
			Protocol: r.GetProtocol(), NoAccessLog: r.GetNoAccessLog(), TextPrefix: r.GetTextPrefix(),
		}
	}
	return proto.Equal(options(a), options(b))
}

// checkRedirects sees that a host which redirects does nothing else, so no redirect can lead to another.
func checkRedirects(s scope, services []*tugv1.Service) {
	servedBy, redirectedBy := map[string]string{}, map[string]*tugv1.Route{}
	for _, service := range services {
		for _, r := range service.GetRoutes() {
			for _, host := range r.GetHosts() {
				servedBy[host] = service.GetName()
			}
		}
	}
	for _, service := range services {
		s := s.of(service.GetName()).at("x-tug.ingress.redirect_from")
		for _, r := range service.GetRoutes() {
			if len(r.GetRedirectFrom()) == 0 || len(r.GetHosts()) == 0 {
				continue
			}
			to := r.GetHosts()[0]
			if strings.HasPrefix(to, "*.") {
				s.failf("nothing can redirect to the wildcard %s; list a full name first under host", to)
			}
			for _, host := range r.GetRedirectFrom() {
				switch other := redirectedBy[host]; {
				case servedBy[host] != "":
					s.failf("%s is routed to %s, so it cannot redirect too; remove it here or under host", host, servedBy[host])
				case other == r:
					s.failf("%q is listed twice; remove one", host)
				case other == nil:
				case other.GetHosts()[0] != to:
					s.failf("%s already redirects to %s; remove it from one route", host, other.GetHosts()[0])
				case !slices.Equal(other.GetNodes(), r.GetNodes()):
					s.failf("%s already redirects on other nodes; remove it from one route", host)
				}
				redirectedBy[host] = r
			}
		}
	}
}

// checkStrippedGuards looks at one service's routes. A guarded route that strips its path guards all that its port
// serves, so no open route of its host may lead to all of that too.
func checkStrippedGuards(s scope, routes []*tugv1.Route) {
	type server struct {
		host string
		port uint32
	}
	// The ingress applies the guard of the root to an open route that strips its path.
	open, rootGuarded := map[server]*tugv1.Route{}, map[server]bool{}
	for _, r := range routes {
		for _, host := range r.GetHosts() {
			switch at, isRoot := (server{host, r.GetPort()}), r.GetPath() == "/"; {
			case model.Guarded(r):
				rootGuarded[at] = rootGuarded[at] || isRoot
			case isRoot || r.GetStripPath():
				open[at] = r
			}
		}
	}
	for _, r := range routes {
		for _, host := range r.GetHosts() {
			if at := (server{host, r.GetPort()}); r.GetStripPath() && model.Guarded(r) && open[at] != nil && !rootGuarded[at] {
				s.failf("the guard of %s%s protects nothing, since %s%s is open and leads to the same pages on port %d; "+
					"guard both routes, or do not strip the guarded path", host, r.GetPath(), host, open[at].GetPath(), at.port)
				break
			}
		}
	}
}

// ClientPrefix reads an entry of a route's allow list: a CIDR range, or a single address.
// The result has no host bits, and an IPv4 address is never in its IPv6 form.
func ClientPrefix(text string) (netip.Prefix, error) {
	cidr := text
	if addr, err := netip.ParseAddr(text); err == nil {
		cidr = fmt.Sprintf("%s/%d", text, addr.BitLen())
	}
	prefix, err := netip.ParsePrefix(cidr)
	if err != nil {
		return prefix, fmt.Errorf("%q is not an address or a range; write one such as 203.0.113.7 or 10.0.0.0/8", text)
	}
	const mappedBits = 96
	if prefix = prefix.Masked(); prefix.Addr().Is4In6() {
		prefix = netip.PrefixFrom(prefix.Addr().Unmap(), prefix.Bits()-mappedBits)
	}
	return prefix, nil
}
