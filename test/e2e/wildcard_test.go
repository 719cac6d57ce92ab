package e2e

import (
	"crypto/tls"
	"net/http"
	"strings"
	"testing"

	"github.com/tugctl/tug/test/acme"
	"github.com/tugctl/tug/test/internal/cluster"
	"github.com/tugctl/tug/test/knot"
)

// The ACME server knows no address for any of the hosts, as with a private server.
func TestAWildcardGetsItsCertificateThroughDNS(t *testing.T) {
	t.Parallel()
	c := cluster.New(t, 1)
	n := c.Nodes[0]
	pebble, server := acme.Start(t, acme.Options{Host: n.Host}), knot.Start(t, n.Host, map[string]string{"example.com": ""})
	pebble.ResolveTXT(server)
	n.Flags = []string{"--ingress"}
	c.StartController("--acme-directory", pebble.DirectoryURL, "--acme-ca", pebble.CAFile)
	c.Join(n)
	const file = `
services:
  web:
    image: app:1
    x-tug:
      ingress: {host: [example.com, "*.example.com"], port: 80}
`
	c.Fails(c.TryDeploy("site", file), "*.example.com", "tugctl dns add")

	add := []string{"dns", "add", "example.com", "--rfc2136", n.Address.String()}
	c.Fails(c.TryWith("hmac-sha256:tug:d3Jvbmc=\n", add...), "another secret")
	must(t, c.TryWith("hmac-sha256:tug:"+knot.Secret+"\n", add...).Err())
	c.Deploy("site", file)
	browser := c.Browser(n, &tls.Config{RootCAs: pebble.Roots()})
	for _, host := range []string{"any.example.com", "example.com"} {
		must(t, browser.Expect(http.MethodGet, "https://"+host+"/", "", http.StatusOK, host))
	}
	server.AwaitTXT("_acme-challenge.example.com")
	c.Fails(c.Try("dns", "rm", "example.com"), "*.example.com could no longer be renewed")

	shown := c.Run("status", "-p", "site").Stdout + c.Run("dns", "ls", "--json").Stdout + c.Run("events").Stdout + c.Controller.Output()
	c.Says(shown, "renews at", "hmac-sha256", "set the DNS zone example.com")
	if strings.Contains(shown, knot.Secret) {
		t.Errorf("the secret is in:\n%s", shown)
	}
}
