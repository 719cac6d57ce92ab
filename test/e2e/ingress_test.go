package e2e

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/tugctl/tug/test/acme"
	"github.com/tugctl/tug/test/internal/cluster"
)

const routed = `
x-tug: {network: published}
services:
  web:
    image: app:1
    environment: {NAME: web}
    ports: ["8080:80"]
    x-tug:
      ingress: {host: site.example.com, port: 80, tls: "off"}
  api:
    image: app:1
    environment: {NAME: api}
    x-tug:
      ingress: {host: site.example.com, path: /api, port: 80, tls: "off", http: {max_body_size: 10}}
`

func TestRoutesAndTheLoopbackRule(t *testing.T) {
	t.Parallel()
	c := cluster.New(t, 3)
	first, second := c.Nodes[0], c.Nodes[1]
	first.Flags, second.Flags = []string{"--ingress"}, []string{"--ingress"}
	c.StartController()
	c.Join(first)
	c.Deploy("site", routed)

	browser := c.Browser(first, nil)
	must(t, browser.Expect(http.MethodGet, siteURL+"apiary", "", http.StatusOK, `"name":"web"`))
	must(t, browser.Expect(http.MethodGet, siteURL+"api/v1", "", http.StatusOK, `"name":"api"`))
	must(t, browser.Expect(http.MethodGet, siteURL, "", http.StatusOK, `"forwarded_for":"10.77.0.3"`))
	must(t, browser.Expect(http.MethodPost, siteURL+"api", "more than ten bytes", http.StatusRequestEntityTooLarge, ""))

	runs := c.Runs("site")
	c.Deploy("site", edit(routed, "path: /api,", "path: /api, maintenance: true,"))
	must(t, browser.Expect(http.MethodGet, siteURL+"api", "", http.StatusServiceUnavailable, ""))
	c.Restarted("site", runs)

	bound := func() string { return fmt.Sprint(c.Container(first, "site", "web").HostConfig.PortBindings) }
	if got := bound(); got != "map[80/tcp:[{127.0.0.1 8080}]]" {
		t.Errorf("behind the only ingress, web is bound as %s", got)
	}
	c.Join(second)
	c.Eventually("the second ingress to reach web", func() error {
		return c.Browser(second, nil).Expect(http.MethodGet, siteURL, "", http.StatusOK, `"name":"web"`)
	})
	if got := bound(); got != "map[80/tcp:[{10.77.0.1 8080}]]" {
		t.Errorf("with a second ingress, web is bound as %s", got)
	}
}

func TestATakenIngressPortFailsTheDeploy(t *testing.T) {
	t.Parallel()
	c := cluster.New(t, 1)
	n := c.Nodes[0]
	holder, err := n.Listen("tcp", ":80")
	must(t, err)
	n.Flags = []string{"--ingress"}
	c.StartController()
	c.Join(n)
	c.Fails(c.TryDeploy("site", routed), "host1", "80", "e2e.test")
	c.Fails(c.TryDeploy("other", edit(single, "8080:80", "443:80")), "443", "taken by the ingress")

	must(t, holder.Close())
	c.Eventually("the deploy to pass once the port is free", func() error { return c.TryDeploy("site", routed).Err() })
	must(t, c.Browser(n, nil).Expect(http.MethodGet, siteURL, "", http.StatusOK, `"name":"web"`))
}

func TestTwoIngressNodesServeOneCertificate(t *testing.T) {
	t.Parallel()
	c := cluster.New(t, 3)
	ingresses := c.Nodes[1:]
	pebble := acme.Start(t, acme.Options{Host: c.Nodes[0].Host, HTTPPort: 80})
	pebble.Resolve("site.example.com", ingresses[1].Address)
	for _, n := range ingresses {
		n.Flags = []string{"--ingress"}
	}
	c.StartController("--acme-directory", pebble.DirectoryURL, "--acme-ca", pebble.CAFile, "--acme-email", "ops@example.com")
	c.Join(c.Nodes...)
	file := edit(site, `, tls: "off"`, "")
	c.Says(c.Deploy("site", file).Stdout, "https://site.example.com")
	c.Says(c.Run("status", "-p", "site").Stdout, "Pebble")

	serial := func(n *cluster.Node) (string, error) {
		answer, err := c.Browser(n, &tls.Config{RootCAs: pebble.Roots()}).Do(http.MethodGet, "https://site.example.com/", "")
		if err != nil {
			return "", err
		}
		return fmt.Sprint(answer.Proto, " ", answer.Status, " ", answer.TLS.PeerCertificates[0].SerialNumber), nil
	}
	one, err := serial(ingresses[0])
	must(t, err)
	two, err := serial(ingresses[1])
	must(t, err)
	if one != two || !strings.HasPrefix(one, "HTTP/2.0 200") || pebble.Issued() != 1 {
		t.Errorf("the nodes answer %q and %q, and %d certificates were issued", one, two, pebble.Issued())
	}
	must(t, c.Browser(ingresses[0], nil).Expect(http.MethodGet, siteURL, "", http.StatusPermanentRedirect, ""))

	c.Fails(c.TryDeploy("lost", edit(file, "site.example.com", "lost.example.com")), "lost.example.com", "DNS")
	c.Says(c.Run("status", "-p", "lost").Stdout, "lost.example.com", "DNS")

	// With no controller, a node that has lost its agent and its ingress serves from what it saved.
	c.Controller.Kill()
	n := ingresses[0]
	n.Agent.Kill()
	must(t, syscall.Kill(n.IngressPid(t), syscall.SIGKILL))
	c.StartAgent(n)
	c.Eventually("the saved certificate to be served", func() error {
		if got, err := serial(n); got != one {
			return fmt.Errorf("got %q (%w)", got, err)
		}
		return nil
	})
}

func TestLocalAndCustomCertificates(t *testing.T) {
	t.Parallel()
	c := cluster.StartWithIngress(t, 1, 1)
	trusting := func(pem string) *cluster.Browser {
		roots := x509.NewCertPool()
		roots.AppendCertsFromPEM([]byte(pem))
		return c.Browser(c.Nodes[0], &tls.Config{RootCAs: roots})
	}
	certificate := read(t, c.WriteCertificate("site", "*.example.com").File)
	c.Deploy("site", `
services:
  web:
    image: app:1
    x-tug:
      ingress:
        - {host: web.localhost, port: 80}
        - {host: "*.example.com", port: 80, tls: custom, cert: cert, key: key}
secrets:
  cert: {file: cert.pem}
  key: {file: key.pem}
`)
	local := trusting(read(t, filepath.Join(c.ControllerDir, "local-ca.crt")))
	must(t, local.Expect(http.MethodGet, "https://web.localhost/", "", http.StatusOK, "web.localhost"))
	must(t, local.Expect(http.MethodGet, "http://web.localhost/", "", http.StatusOK, "web.localhost"))
	must(t, trusting(certificate).Expect(http.MethodGet, "https://any.example.com/", "", http.StatusOK, "any.example.com"))
}
