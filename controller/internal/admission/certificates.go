package admission

import (
	"github.com/tugctl/tug/controller/internal/errdefs"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

// checkCertificates refuses a `tls: auto` host that cannot get a certificate in this cluster.
func (c *Checker) checkCertificates(project *tugv1.Project) error {
	for _, service := range project.Services {
		for _, route := range service.Routes {
			if route.Tls != tugv1.TlsMode_TLS_MODE_AUTO {
				continue
			}
			for _, host := range model.HostsOf(route) {
				if err := c.Certificates.CheckHost(host); err != nil {
					return errdefs.Refused.Errorf("%s: %w", service.Name, err)
				}
			}
		}
	}
	return nil
}
