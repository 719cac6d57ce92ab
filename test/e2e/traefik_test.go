package e2e

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tugctl/tug/test/internal/cluster"
)

// No host has Traefik's image, or its network. The password is "opensesame".
const labelledForTraefik = `
x-tug: {traefik: true}
services:
  traefik:
    image: traefik:v3.3
    command: [--providers.docker, "--entrypoints.web.address=:80", "--entrypoints.websecure.address=:443"]
    ports: ["80:80", "443:443"]
    networks: [proxy]
  web:
    image: app:1
    environment: {NAME: web}
    depends_on: [traefik]
    networks: [proxy]
    labels:
      traefik.http.routers.web.rule: Host("shop.localhost", "www.shop.localhost")
      traefik.http.routers.web.tls: true
      traefik.http.routers.web.middlewares: no-www
      traefik.http.middlewares.no-www.redirectregex.regex: ^https://www\.(.+)
      traefik.http.middlewares.no-www.redirectregex.replacement: https://$${1}
  api:
    image: app:1
    environment: {NAME: api}
    networks: [proxy]
    labels:
      traefik.http.routers.api.rule: Host("shop.localhost") && PathPrefix("/api")
      traefik.http.routers.api.priority: 100
      traefik.http.routers.api.tls: true
      traefik.http.routers.api.middlewares: staff,strip
      traefik.http.middlewares.staff.basicauth.users: admin:$$apr1$$k3Yq8ZpL$$.BkbpWOayP21xiU2x56pt0
      traefik.http.middlewares.strip.stripprefix.prefixes: /api
networks:
  proxy: {external: true}
`

func TestTraefiksLabelsAreServed(t *testing.T) {
	t.Parallel()
	c := cluster.StartWithIngress(t, 1, 1)
	deployed := c.Deploy("shop", labelledForTraefik)
	c.Says(deployed.Stdout+deployed.Stderr, "traefik: left out", "Routes:\n  add ")

	ca, err := os.ReadFile(filepath.Join(c.ControllerDir, "local-ca.crt"))
	must(t, err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(ca)
	browser := c.Browser(c.Nodes[0], &tls.Config{RootCAs: roots})
	as := func(login string) *cluster.Browser {
		return browser.With("Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(login)))
	}
	const shop = "https://shop.localhost/"
	c.Eventually(shop, func() error { return browser.Expect(http.MethodGet, shop, "", http.StatusOK, `"name":"web"`) })
	var moved cluster.Answer
	c.Eventually("a certificate for www", func() (err error) {
		moved, err = browser.Do(http.MethodGet, "https://www.shop.localhost/cart?item=1", "")
		return err
	})
	if to := moved.Header.Get("Location"); moved.StatusCode != http.StatusPermanentRedirect || to != shop+"cart?item=1" {
		t.Errorf("www answers %s, to %q", moved.Status, to)
	}
	must(t, browser.Expect(http.MethodGet, shop+"api/orders", "", http.StatusUnauthorized, ""))
	must(t, browser.Expect(http.MethodGet, shop+"apiary", "", http.StatusUnauthorized, ""))
	must(t, as("admin:wrong").Expect(http.MethodGet, shop+"api/orders", "", http.StatusUnauthorized, ""))
	must(t, as("admin:opensesame").Expect(http.MethodGet, shop+"api/orders", "", http.StatusOK, `"path":"/orders"`))

	runs := c.Runs("shop")
	changed := c.Deploy("shop", edit(labelledForTraefik, "users: admin:", "users: owner:"))
	if plans := deployed.Stdout + deployed.Stderr + changed.Stdout + changed.Stderr; strings.Contains(plans, "k3Yq8ZpL") {
		t.Errorf("a plan shows the hash:\n%s", plans)
	}
	must(t, as("admin:opensesame").Expect(http.MethodGet, shop+"api/orders", "", http.StatusUnauthorized, ""))
	must(t, as("owner:opensesame").Expect(http.MethodGet, shop+"api/orders", "", http.StatusOK, `"name":"api"`))
	c.Restarted("shop", runs)
}
