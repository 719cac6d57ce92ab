package e2e

import (
	"encoding/base64"
	"net/http"
	"strings"
	"testing"

	"github.com/tugctl/tug/test/internal/cluster"
)

const guardedSite = `
services:
  web:
    image: app:1
    x-tug:
      ingress:
        - {host: site.example.com, port: 80, tls: "off", redirect_from: www.example.com}
        - {host: site.example.com, port: 80, tls: "off", path: /admin, nodes: host1, basic_auth: STAFF}
`

func TestAStoredPasswordFileGuardsAPathOnEveryNode(t *testing.T) {
	t.Parallel()
	c := cluster.New(t, 2)
	for _, n := range c.Nodes {
		n.Flags = []string{"--ingress"}
	}
	c.StartController()
	c.Join(c.Nodes...)
	set := func(lines string) cluster.Result { return c.TryWith(lines, "secret", "set", "-p", "site", "STAFF") }
	answers := func(n *cluster.Node, password string, status int) {
		t.Helper()
		browser := c.Browser(n, nil).With("Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte("ann:"+password)))
		must(t, browser.Expect(http.MethodGet, siteURL+"admin", "", status, ""))
	}
	// Each is the hash of its own name.
	const first, second = "ann:{SHA}4JlqN8E9RMOwYHSTnUP6N1m9MsE=", "ann:{SHA}NS94KaI4SwAcwSsMJhPHVkVKH2o="
	must(t, set(first).Err())
	c.Deploy("site", guardedSite)
	runs := c.Runs("site")
	answers(c.Nodes[0], "first", http.StatusOK)
	answers(c.Nodes[0], "second", http.StatusUnauthorized)
	answers(c.Nodes[1], "first", http.StatusNotFound)

	c.Fails(set("ann:plain"), "line 1")
	changed := set(second)
	must(t, changed.Err())
	c.Says(changed.String(), "with no restart: x-tug.ingress.basic_auth")
	answers(c.Nodes[0], "first", http.StatusUnauthorized)
	answers(c.Nodes[0], "second", http.StatusOK)
	c.Fails(c.Try("secret", "rm", "-p", "site", "STAFF"), "web")

	status := c.Run("status", "-p", "site").Stdout
	c.Says(status, "/admin (password)", "redirects to http://site.example.com")
	if said := changed.String() + status + c.Run("status", "-p", "site", "--json").Stdout; strings.Contains(said, "{SHA}") {
		t.Errorf("a hash is shown: %s", said)
	}

	const removed = "Removes a guard: site.example.com/admin will be served without basic_auth"
	c.Says(c.Deploy("site", edit(guardedSite, ", nodes: host1, basic_auth: STAFF", "")).String(), removed)
	answers(c.Nodes[1], "none", http.StatusOK)
	c.Run("rollback", "-p", "site")
	answers(c.Nodes[0], "none", http.StatusUnauthorized)
	answers(c.Nodes[1], "second", http.StatusNotFound)
	c.Says(c.Run("rollback", "-p", "site").String(), removed)
	c.Restarted("site", runs)
}
