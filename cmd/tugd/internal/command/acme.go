package command

import (
	"net/mail"
	"net/url"

	"github.com/spf13/pflag"

	"github.com/tugctl/tug/cmd/internal/cli"
	"github.com/tugctl/tug/controller"
)

func acmeFlags(flags *pflag.FlagSet, config *controller.Config) {
	flags.StringVar(&config.ACMEDirectory, "acme-directory", "",
		"the `URL` of the ACME directory to order certificates from (default: Let's Encrypt)")
	flags.StringVar(&config.ACMEEmail, "acme-email", "", "a contact `address` for the ACME account")
	flags.StringVar(&config.ACMEProfile, "acme-profile", "",
		"the `name` of the kind of certificate to order, such as shortlived (default: the directory's)")
	flags.StringVar(&config.ACMECA, "acme-ca", "",
		"a `file` of CA certificates by which to trust that directory (default: the system's)")
}

func checkACME(config controller.Config) error {
	if text := config.ACMEDirectory; text != "" {
		if directory, err := url.Parse(text); err != nil || directory.Scheme != "https" || directory.Host == "" {
			return cli.Usagef("--acme-directory %q is not an https URL, such as https://acme.example.com/directory", text)
		}
	} else if config.ACMECA != "" {
		return cli.Usagef("--acme-ca is for a private ACME directory; add --acme-directory")
	}
	if text := config.ACMEEmail; text != "" {
		if address, err := mail.ParseAddress(text); err != nil || address.Address != text {
			return cli.Usagef("--acme-email %q is not one bare address, such as ops@example.com", text)
		}
	}
	return nil
}
