package compose

import (
	"maps"
	"slices"
	"strings"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/manifest/yamlfile"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/internal/validate"
)

// listSecrets gives the project the secrets that its containers and routes use.
func (c *converter) listSecrets() {
	found := map[string]*tugv1.Secret{}
	used := maps.Clone(c.stored)
	// use gives each name its spelling in the project. It reports false if one of the secrets cannot be read.
	use := func(names ...*string) (readable bool) {
		for _, name := range names {
			if _, ok := found[*name]; !ok {
				found[*name] = c.routeSecret(*name)
			}
		}
		if slices.ContainsFunc(names, func(name *string) bool { return c.files.hasFailed(*name) }) {
			return false
		}
		for _, name := range names {
			if secret := found[*name]; secret != nil {
				*name, used[secret.Name] = secret.Name, secret
			}
		}
		return true
	}
	for _, service := range c.project.Services {
		for _, r := range service.Routes {
			// Validation need not report a secret again. The project has failed, so no route goes without its guard.
			if r.Tls == tugv1.TlsMode_TLS_MODE_CUSTOM && !use(&r.CertSecret, &r.KeySecret) {
				r.Tls, r.CertSecret, r.KeySecret = tugv1.TlsMode_TLS_MODE_OFF, "", ""
			}
			if r.BasicAuth != nil && !use(&r.BasicAuth.Secret) {
				r.BasicAuth = nil
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(found)) {
		if secret := found[name]; secret != nil && !secret.Stored && c.stored[name] != nil {
			c.files.bySource[secretKind.source(name)].failf("the project also uses a stored secret of this name; rename one")
			used[name] = c.stored[name]
		}
	}
	c.project.Secrets = model.InKeyOrder(used)
}

func (files *fileSet) hasFailed(secret string) bool {
	f := files.bySource[secretKind.source(secret)]
	return f != nil && f.failed
}

// routeSecret returns the secret that a route names, or nil: the
// file's own, else the stored one.
func (c *converter) routeSecret(name string) *tugv1.Secret {
	switch f := c.files.bySource[secretKind.source(name)]; {
	case f == nil:
		if !c.src.secrets.mayHave(name) || validate.StoredSecret(name, nil) != nil {
			return nil
		}
	case !c.files.available(f):
		return nil
	case f.stored == "":
		return &tugv1.Secret{Name: name, Value: f.text()}
	default:
		name = f.stored
	}
	c.stored[name] = &tugv1.Secret{Name: name, Stored: true}
	return c.stored[name]
}

// text reads a secret as text, which PEM and htpasswd lines are.
func (f *file) text() []byte {
	if f.path == "" {
		return []byte(strings.ReplaceAll(f.content, "\r\n", "\n"))
	}
	text, err := yamlfile.ReadFile(f.path)
	if err != nil {
		f.unreadable(err)
	}
	return text
}
