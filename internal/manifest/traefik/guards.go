package traefik

import (
	"cmp"
	"errors"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/htpasswd"
	"github.com/tugctl/tug/internal/validate"
)

var notInSecretName = regexp.MustCompile(`[^a-z0-9_-]`)

func (t *translator) basicAuth(r *reader, id sectionID, s settings) step {
	r.only(s, "users", "usersfile", "realm", "removeheader")
	auth := &tugv1.BasicAuth{
		Secret:     t.usersSecret(r, id, s),
		Realm:      s["realm"].value,
		KeepHeader: !r.boolean(s["removeheader"], false),
	}
	return step{apply: func(p *passage) {
		if p.route.BasicAuth != nil && !proto.Equal(p.route.BasicAuth, auth) {
			p.refuse(s.first(), "a route asks for one password, and this is its second; keep one basicAuth")
		}
		p.route.BasicAuth = auth
	}}
}

// usersSecret returns the name of the secret that holds a middleware's users.
func (t *translator) usersSecret(r *reader, id sectionID, s settings) string {
	var lines []string
	users, file := s["users"], s["usersfile"]
	if file.isSet() {
		if m, _ := t.locate(file.value); m.Secret != "" && !users.isSet() {
			return m.Secret
		}
		text, err := t.readFile(file.value)
		if err != nil {
			r.refuse(file, "the file cannot be read (%v); make it a secret of the project, and write /run/secrets/NAME", err)
			return ""
		}
		lines = append(lines, string(text))
	}
	lines = append(lines, r.list(users)...)
	text := strings.Join(lines, "\n") + "\n"
	if _, err := htpasswd.Parse([]byte(text)); err != nil && file.isSet() {
		r.refuse(file, "%v", err)
	} else if errors.Is(err, htpasswd.ErrDoubled) {
		r.refuse(users, "%v", err)
	} else if err != nil {
		r.refuse(cmp.Or(users, s.first()), "%v, check that its variables are set, and write each $ of it as $$", err)
	}
	name := "traefik." + id.provider + "." + notInSecretName.ReplaceAllString(id.name, "-")
	if other, taken := t.result.Secrets[name]; taken && other != text {
		r.refuse(s.first(), "another basicAuth has nearly this name; use only letters, digits and dashes in both")
	}
	t.result.Secrets[name] = text
	return name
}

func allowList(r *reader, s settings) step {
	for _, key := range s.below("ipstrategy").keys() {
		r.refuse(s.below("ipstrategy")[key], "the ingress finds the client's address by its agent's --trusted-proxy; set that, and remove this")
	}
	r.only(s, "sourcerange", "ipstrategy*")
	label := s["sourcerange"]
	if !label.isSet() {
		r.refuse(s.first(), "the list has no sourceRange; add one")
	}
	var allowed []netip.Prefix
	for _, item := range r.list(label) {
		if prefix, err := validate.ClientPrefix(item); err != nil {
			r.refuse(label, "%v", err)
		} else {
			allowed = append(allowed, prefix)
		}
	}
	return step{apply: func(p *passage) {
		if len(allowed) == 0 {
			return
		}
		if p.route.Allow = narrow(p.route.Allow, allowed); len(p.route.Allow) == 0 {
			p.refuse(label, "no address is in all of the router's lists; keep one list")
		}
	}}
}

// narrow returns the addresses that are in both lists. An empty first list has all.
func narrow(earlier []string, allowed []netip.Prefix) (both []string) {
	for _, a := range allowed {
		if len(earlier) == 0 {
			both = append(both, a.String())
		}
		for _, text := range earlier {
			switch b := netip.MustParsePrefix(text); {
			case !a.Overlaps(b):
			case a.Bits() > b.Bits():
				both = append(both, a.String())
			default:
				both = append(both, text)
			}
		}
	}
	slices.Sort(both)
	return slices.Compact(both)
}
