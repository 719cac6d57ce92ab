package e2e

import (
	"net/http"
	"strings"
	"testing"

	"github.com/tugctl/tug/test/internal/cluster"
)

const secretive = `
services:
  web:
    image: app:1
    environment: {KEY: "<${KEY}>", REGION: "${REGION}"}
    secrets: [KEY]
    x-tug:
      placement: {nodes: [host2]}
      ingress: {host: site.example.com, port: 80, tls: "off"}
      rollout: {strategy: rolling}
  other:
    image: app:1
    x-tug: {placement: {nodes: [host3]}}
secrets:
  KEY: {external: true}
`

func TestASecretArrivesWholeAndOnlyWhereItIsUsed(t *testing.T) {
	t.Parallel()
	c := cluster.StartWithIngress(t, 3, 1)
	browser := c.Browser(c.Nodes[0], nil)
	var said strings.Builder
	set := func(value string) {
		t.Helper()
		result := c.TryWith(value, "secret", "set", "-p", "site", "KEY")
		must(t, result.Err())
		said.WriteString(result.String())
	}
	has := func(value string) {
		t.Helper()
		for path, want := range map[string]string{"env?name=KEY": "<" + value + ">", "file?path=/run/secrets/KEY": value} {
			if answer, err := browser.Do(http.MethodGet, siteURL+path, ""); err != nil || answer.Text != want {
				t.Fatalf("%s gives %q, %v; want %q", path, answer.Text, err, want)
			}
		}
	}
	const first, second = "hunter2 $HOME ${KEY} $$ \"double\" 'single' \\n\nsecond line: grüße 日本語\n", "hunter2-rotated"
	c.Write("site", ".env", "REGION=north\nKEY=from-the-laptop\n")
	c.Fails(c.TryDeploy("site", secretive), "KEY", "tugctl secret set")
	set(first)
	said.WriteString(c.Deploy("site", secretive).String())
	has(first)

	runs := c.Runs("site")
	set(first)
	c.Restarted("site", runs)
	stop := c.Load(siteURL, c.Nodes[0])
	set(second)
	stop()
	has(second)
	runs = c.Restarted("site", runs, "web")

	c.Fails(c.Try("secret", "rm", "-p", "site", "KEY"), "in use by web")
	crashing := c.TryDeploy("site", edit(secretive, "    secrets: [KEY]", `    command: [exit, "1", "cannot log in with ${KEY}"]`))
	c.Fails(crashing, "cannot log in with")
	c.Write("site", ".env", "")
	c.Fails(c.TryDeploy("site", secretive), "REGION", "running release")
	has(second)

	said.WriteString(crashing.String() + c.Controller.Output())
	for _, args := range [][]string{{"status"}, {"status", "--json"}, {"history", "--json"}, {"secret", "ls", "--json"}} {
		said.WriteString(c.Run(append(args, "-p", "site")...).String())
	}
	for _, n := range c.Nodes {
		said.WriteString(n.Agent.Output())
	}
	if strings.Contains(said.String(), "hunter2") {
		t.Errorf("a value was shown:\n%s", &said)
	}
	// The controller's folder has all that an etcd snapshot has, and etcd's log besides.
	for dir, want := range map[string]bool{c.ControllerDir: false, c.Nodes[0].AgentDir: false, c.Nodes[1].AgentDir: true, c.Nodes[2].AgentDir: false} {
		if got := holds(t, dir, "hunter2"); got != want {
			t.Errorf("a value is in %s: %t", dir, got)
		}
	}
	if got := c.Runs("site")["other"]; got != runs["other"] {
		t.Errorf("the other service now runs as %s", got)
	}
}
