package e2e

import (
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/tugctl/tug/test/internal/cluster"
)

func TestTheAccessLogMergesIngressNodes(t *testing.T) {
	t.Parallel()
	const compose = `
services:
  web:
    image: app:1
    x-tug:
      placement: {nodes: [host1]}
      ingress: {host: site.example.com, port: 80, tls: "off"}
`
	c := cluster.New(t, 2)
	one, two := c.Nodes[0], c.Nodes[1]
	one.Flags, two.Flags = []string{"--ingress"}, []string{"--ingress", "--metrics-listen", "127.0.0.1:9101"}
	c.StartController()
	c.Join(one, two)
	c.Deploy("site", compose)
	visit := func(ingress *cluster.Node, path string) {
		t.Helper()
		must(t, c.Browser(ingress, nil).Expect(http.MethodGet, siteURL+path, "", http.StatusOK, ""))
	}
	// shows waits for the nodes and paths of the whole log.
	entry := regexp.MustCompile(`(?m)^\S+Z (host\d) 10\.77\.0\.2 GET site\.example\.com (\S+) 200 [\d.]+ms \d+B web-1$`)
	shows := func(want string, flags ...string) {
		t.Helper()
		c.Eventually("the access log", func() error {
			result := c.Try(append([]string{"logs", "--access", "-p", "site"}, flags...)...)
			if got := strings.Fields(entry.ReplaceAllString(result.Stdout, "$1$2")); strings.Join(got, " ") != want {
				return fmt.Errorf("want %q, got %s", want, result)
			}
			return result.Err()
		})
	}

	visit(one, "a?token=secret")
	shows("host1/a?token=")
	visit(two, "b")
	shows("host1/a?token= host2/b")
	follower := c.Background("logs", "--access", "-p", "site", "-f", "--tail", "1")
	c.AwaitText(follower.Output, " /b ")
	visit(one, "c")
	shows("host2/b host1/c", "--tail", "2", "web")
	scrape, err := c.Request(two, http.MethodGet, "http://127.0.0.1:9101/metrics", "")
	must(t, err)
	c.Says(scrape, `tug_ingress_requests_total{host="site.example.com",path="/",project="site",service="web",status="2xx"} 1`)

	credential := func(project string) string {
		token := c.Run("credential", "create", project, "--role", "read", "--project", project).Stdout
		return c.Write("credentials", project, token)
	}
	shows("host1/c", "--tail", "1", "--config", credential("site"))
	c.Fails(c.Try("logs", "--access", "-p", "site", "--config", credential("other")), "refused the credential")

	two.Agent.Stop()
	c.AwaitNode(two, false)
	visit(two, "d")
	c.Fails(c.Try("logs", "--access", "-p", "site"), "Cannot read the access log on host2")
	c.StartAgent(two)
	c.AwaitText(follower.Output, " /d ")
	if got := len(entry.FindAllString(follower.Output(), -1)); got != 3 {
		t.Errorf("the follower printed %d entries:\n%s", got, follower.Output())
	}

	c.Run("rm", "-p", "site", "--yes")
	// The follower ends with the project, and recalls the node's absence.
	c.AwaitText(follower.Output, "some of the output could not be read")
	c.Deploy("site", compose)
	visit(two, "e")
	shows("host2/e")
}
