package compose

import (
	"strings"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

// routeSecrets reads the secrets that hold the routes' certificates.
func (c *converter) routeSecrets() {
	read, refused := map[string]*tugv1.Secret{}, map[string]bool{}
	for _, service := range c.project.Services {
		for _, r := range service.Routes {
			if r.Tls != tugv1.TlsMode_TLS_MODE_CUSTOM {
				continue
			}
			for _, name := range []string{r.CertSecret, r.KeySecret} {
				if f := c.files[secretKind.source(name)]; f != nil && read[name] == nil {
					text, ok := c.pem(f)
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

// pem reads a secret as text, which PEM is.
func (c *converter) pem(f *file) (text []byte, ok bool) {
	if !c.available(f) {
		return nil, false
	}
	if f.path == "" {
		return []byte(strings.ReplaceAll(f.content, "\r\n", "\n")), true
	}
	text, err := readFile(f.path)
	if err != nil {
		f.unreadable(err)
	}
	return text, err == nil
}
