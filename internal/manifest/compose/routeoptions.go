package compose

import (
	"cmp"
	"maps"
	"net/textproto"
	"slices"
	"strings"
	"time"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/validate"
)

// readGuards refuses a guard that is written but empty, which is what an unset variable leaves.
func readGuards(r *tugv1.Route, route value, f map[string]value) {
	written := func(key string) bool {
		m, _ := route.raw.(mapping)
		_, ok := m[key]
		return ok
	}
	if auth := f["basic_auth"]; written("basic_auth") && !auth.isSet() {
		auth.failf("is empty; name the secret with the htpasswd lines, or remove the key to ask for no password")
	} else if name := secretOfUsers(auth); name != "" {
		r.BasicAuth = &tugv1.BasicAuth{Secret: name}
	}
	if allow := f["allow"]; written("allow") && len(allow.items()) == 0 {
		allow.failf("is empty; list the addresses to let in, or remove the key to let everyone in")
	}
	for _, item := range f["allow"].items() {
		r.Allow = append(r.Allow, clientPrefixes(item)...)
	}
	r.Allow = sortedSet(r.Allow)
}

// secretOfUsers reads basic_auth. Its error does not quote the value, which may hold a password.
func secretOfUsers(v value) string {
	_, isText := v.raw.(string)
	_, isNumber := v.raw.(int)
	if v.isSet() && (!isText && !isNumber || strings.ContainsAny(v.text(), ":/")) {
		v.failf("is not the name of a secret; store the users with `htpasswd -nB USER | tugctl secret set NAME`, " +
			"or give their file to a top-level secret, and write that name here")
		return ""
	}
	return v.text()
}

// clientPrefixes reads an entry of allow. It may hold several addresses, so that one variable can.
func clientPrefixes(v value) (prefixes []string) {
	words := strings.Fields(strings.ReplaceAll(v.text(), ",", " "))
	if len(words) == 0 {
		v.failf("has an empty entry; write an address such as 203.0.113.7, or a range such as 10.0.0.0/8")
	}
	for _, word := range words {
		if prefix, err := validate.ClientPrefix(word); err != nil {
			v.failf("%v", err)
		} else {
			prefixes = append(prefixes, prefix.String())
		}
	}
	return prefixes
}

func readOptions(r *tugv1.Route, f map[string]value) {
	if _, isList := f["headers"].raw.([]any); isList {
		f["headers"].failf("is a list; write a mapping such as {response: {X-Frame-Options: DENY}}")
	} else {
		headers := f["headers"].fields("request", "response")
		r.RequestHeaders, r.ResponseHeaders = headerRules(headers["request"]), headerRules(headers["response"])
	}
	r.Compress, r.StripPath = f["compress"].boolean(), f["strip_path"].boolean()
	r.NoAccessLog = f["access_log"].isSet() && !f["access_log"].boolean()
	if f["sticky"].boolean() {
		r.Sticky = &tugv1.Sticky{}
	}
	r.Protocol = choice(f["protocol"], map[string]tugv1.RouteProtocol{
		"http": tugv1.RouteProtocol_ROUTE_PROTOCOL_UNSPECIFIED,
		"h2c":  tugv1.RouteProtocol_ROUTE_PROTOCOL_H2C,
	})
}

func headerRules(v value) (rules []*tugv1.HeaderRule) {
	if _, isList := v.raw.([]any); isList {
		v.failf(`is a list; write each header as "Name: value" on a line of its own, with no dash`)
		return nil
	}
	m := v.mapping()
	for _, name := range slices.Sorted(maps.Keys(m)) {
		header := value{v.at(name), m[name]}
		switch header.raw.(type) {
		case []any:
			header.failf("is a list; write one value, with commas between its parts")
			continue
		case float64, time.Time:
			header.failf("YAML reads this as a number or a date, and would change how it is written; put it in quotes")
		}
		// A block scalar ends in a line break, and HTTP ignores the blanks around a value.
		text := strings.TrimSpace(header.text())
		rules = append(rules, &tugv1.HeaderRule{Name: textproto.CanonicalMIMEHeaderKey(name), Value: text})
	}
	slices.SortStableFunc(rules, func(a, b *tugv1.HeaderRule) int { return cmp.Compare(a.Name, b.Name) })
	return rules
}
