package controller

import (
	"cmp"
	"crypto/x509"
	"fmt"
	"net/url"
	"os"

	"github.com/tugctl/tug/controller/internal/certs"
)

const letsEncrypt = "https://acme-v02.api.letsencrypt.org/directory"

func acmeSettings(cfg Config) (certs.Settings, error) {
	settings := certs.Settings{
		Directory: cmp.Or(cfg.ACMEDirectory, letsEncrypt), Email: cfg.ACMEEmail, LocalOnly: cfg.LocalCertificates,
		Profile: cfg.ACMEProfile,
	}
	if directory, err := url.Parse(settings.Directory); err != nil || directory.Scheme != "https" || directory.Host == "" {
		return settings, fmt.Errorf("--acme-directory %q is not an https URL", settings.Directory)
	}
	if cfg.ACMECA == "" {
		return settings, nil
	}
	pem, err := os.ReadFile(cfg.ACMECA)
	if err != nil {
		return settings, fmt.Errorf("--acme-ca: %w", err)
	}
	if settings.Roots = x509.NewCertPool(); !settings.Roots.AppendCertsFromPEM(pem) {
		return settings, fmt.Errorf("--acme-ca: %s holds no certificate in PEM", cfg.ACMECA)
	}
	return settings, nil
}
