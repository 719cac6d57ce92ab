package compose

import (
	"maps"
	"slices"
	"strings"

	"github.com/compose-spec/compose-go/v2/types"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

// maxQuotedSource is the longest path or variable name that an error repeats.
const maxQuotedSource = 255

// secrets checks every secret's keys, and reads those that routes use.
func (c *converter) secrets(section value) {
	declared, refused := map[string]value{}, map[string]bool{}
	entries := section.mapping()
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		p := place{report: section.report, owner: "secret " + name}
		m := value{p, entries[name]}.mapping()
		refused[name] = m["external"] == true
		checkKeys(p, m, secretKeys, composeKeys()["secrets"]["*"])
		declared[name] = value{p, m}
	}

	read := map[string]*tugv1.Secret{}
	for _, service := range c.project.Services {
		for _, r := range service.Routes {
			if r.Tls != tugv1.TlsMode_TLS_MODE_CUSTOM {
				continue
			}
			for _, name := range []string{r.CertSecret, r.KeySecret} {
				if v, ok := declared[name]; ok && read[name] == nil && !refused[name] {
					text, ok := secretValue(v)
					read[name], refused[name] = &tugv1.Secret{Name: name, Value: text}, !ok
				}
			}
		}
	}
	c.project.Secrets = model.InKeyOrder(c.usable(read, refused))
}

// usable takes TLS off the routes whose secrets have been reported, so that
// validation does not report them again, and returns the other routes' secrets.
func (c *converter) usable(read map[string]*tugv1.Secret, refused map[string]bool) map[string]*tugv1.Secret {
	used := map[string]*tugv1.Secret{}
	for _, service := range c.project.Services {
		for _, r := range service.Routes {
			if r.Tls == tugv1.TlsMode_TLS_MODE_CUSTOM && (refused[r.CertSecret] || refused[r.KeySecret]) {
				r.Tls, r.CertSecret, r.KeySecret = tugv1.TlsMode_TLS_MODE_OFF, "", ""
			}
			for _, name := range []string{r.CertSecret, r.KeySecret} {
				if read[name] != nil && !refused[name] {
					used[name] = read[name]
				}
			}
		}
	}
	return used
}

// secretValue reads a secret as text, which PEM is.
func secretValue(v value) (text []byte, ok bool) {
	m := v.mapping()
	file, variable := value{v.at("file"), m["file"]}, value{v.at("environment"), m["environment"]}
	switch {
	case file.isSet() == variable.isSet():
		v.failf("needs exactly one source; set file or environment")
	case file.isSet():
		path := file.text()
		text, err := readFile(path)
		if err == nil {
			return text, true
		}
		file.failf("%s: %v", quotable(path), err)
	default:
		// compose-go has looked the variable up, in an included project's .env too.
		if found, _ := m[types.SecretConfigXValue].(string); found != "" {
			return []byte(strings.ReplaceAll(found, "\r\n", "\n")), true
		}
		variable.failf("%s: the variable is not set, or is blank; set it, and write its name without ${}", quotable(variable.text()))
	}
	return nil, false
}

// quotable hides a source that may be the value itself, as in `environment: ${KEY}`.
func quotable(source string) string {
	if len(source) > maxQuotedSource || strings.Contains(source, "\n") || strings.Contains(source, "-----") {
		return "what looks like the value itself"
	}
	return source
}
