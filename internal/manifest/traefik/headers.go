package traefik

import (
	"cmp"
	"fmt"
	"maps"
	"net/textproto"
	"slices"
	"strings"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

const hstsHeader = "Strict-Transport-Security"

// switchedHeaders are the options that turn a response header on.
var switchedHeaders = map[string][2]string{
	"framedeny":          {"X-Frame-Options", "DENY"},
	"contenttypenosniff": {"X-Content-Type-Options", "nosniff"},
	"browserxssfilter":   {"X-Xss-Protection", "1; mode=block"},
}

// valuedHeaders are the options whose value is that of a response header. They win over the switches.
var valuedHeaders = map[string]string{
	"customframeoptionsvalue":         "X-Frame-Options",
	"custombrowserxssvalue":           "X-Xss-Protection",
	"contentsecuritypolicy":           "Content-Security-Policy",
	"contentsecuritypolicyreportonly": "Content-Security-Policy-Report-Only",
	"referrerpolicy":                  "Referrer-Policy",
	"featurepolicy":                   "Feature-Policy",
	"permissionspolicy":               "Permissions-Policy",
	"publickey":                       "Public-Key-Pins",
}

func headers(r *reader, s settings) step {
	checkHeaderOptions(r, s)
	request, response := customHeaders(s.below("customrequestheaders")), securityHeaders(r, s)
	// Traefik applies these after the security headers.
	maps.Copy(response, customHeaders(s.below("customresponseheaders")))
	redirects := r.boolean(s["sslredirect"], false) || r.boolean(s["ssltemporaryredirect"], false)
	forcesHost := r.boolean(s["sslforcehost"], false)
	allowedHosts := r.list(s["allowedhosts"])

	return step{apply: func(p *passage) {
		isHost := func(host string) bool { return strings.EqualFold(host, p.host) }
		if len(allowedHosts) > 0 && !slices.ContainsFunc(allowedHosts, isHost) {
			p.refuse(s["allowedhosts"], "it shuts out %s, which the router's rule names; take the host out of the rule", p.host)
		}
		if p.scheme == plain && redirects || forcesHost && s["sslhost"].value != "" && !isHost(s["sslhost"].value) {
			p.redirect = &origin{secure, strings.ToLower(cmp.Or(s["sslhost"].value, p.host))}
		}
		// A request meets the last middleware last, and a response the first.
		maps.Copy(p.request, request)
		for name, value := range response {
			if _, ok := p.response[name]; !ok {
				p.response[name] = value
			}
		}
	}}
}

func checkHeaderOptions(r *reader, s settings) {
	r.only(s, slices.Concat(slices.Sorted(maps.Keys(switchedHeaders)), slices.Sorted(maps.Keys(valuedHeaders)), []string{
		"customrequestheaders.*", "customresponseheaders.*", "stsseconds", "stsincludesubdomains", "stspreload", "forcestsheader",
		"sslredirect", "ssltemporaryredirect", "sslhost", "sslforcehost", "sslproxyheaders.*", "hostsproxyheaders", "allowedhosts",
		"accesscontrol*", "addvaryheader",
	})...)
	for _, key := range s.keys() {
		if strings.HasPrefix(key, "accesscontrol") || key == "addvaryheader" && r.boolean(s[key], false) {
			r.refuse(s[key], "the ingress does not answer CORS requests; have the app do it, or set fixed customResponseHeaders")
		}
	}
}

func customHeaders(s settings) map[string]string {
	values := map[string]string{}
	for name, header := range s {
		values[textproto.CanonicalMIMEHeaderKey(name)] = header.value
	}
	return values
}

func securityHeaders(r *reader, s settings) map[string]string {
	values := map[string]string{}
	for _, key := range slices.Sorted(maps.Keys(switchedHeaders)) {
		if header := switchedHeaders[key]; r.boolean(s[key], false) {
			values[header[0]] = header[1]
		}
	}
	for _, key := range slices.Sorted(maps.Keys(valuedHeaders)) {
		if strings.Contains(s[key].value, "$NONCE") {
			r.refuse(s[key], "the ingress makes no nonce; have the app set this header")
		} else if s[key].value != "" {
			values[valuedHeaders[key]] = s[key].value
		}
	}
	if seconds := r.number(s["stsseconds"], 63); seconds > 0 {
		values[hstsHeader] = fmt.Sprintf("max-age=%d", seconds)
		if r.boolean(s["stsincludesubdomains"], false) {
			values[hstsHeader] += "; includeSubDomains"
		}
		if r.boolean(s["stspreload"], false) {
			values[hstsHeader] += "; preload"
		}
	}
	return values
}

func headerRules(values map[string]string) (rules []*tugv1.HeaderRule) {
	for _, name := range slices.Sorted(maps.Keys(values)) {
		rules = append(rules, &tugv1.HeaderRule{Name: name, Value: values[name]})
	}
	return rules
}
