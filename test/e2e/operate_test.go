package e2e

import (
	"testing"

	"github.com/tugctl/tug/test/internal/cluster"
)

const operated = `
services:
  migrate:
    image: app:1
    command: [exit, "0"]
  web:
    image: app:1
    depends_on: {migrate: {condition: service_completed_successfully}}
    x-tug:
      placement: {nodes: [host1]}
      ingress: {host: site.example.com, port: 80, tls: "off"}
      health: {type: http, path: /healthz, interval: 500ms, retries: 3, start_period: 20s}
      rollout: {strategy: rolling}
`

func TestScaleRestartAndTheirEvents(t *testing.T) {
	t.Parallel()
	c := cluster.StartWithIngress(t, 1, 1)
	node := c.Nodes[0]
	c.Deploy("site", operated)
	events, status := c.Background("events", "--all", "--follow"), c.Background("status", "-p", "site", "--watch")

	runs := c.Runs("site")
	stop := c.Load(siteURL, node)
	c.Run("restart", "-p", "site")
	stop()
	runs = c.Restarted("site", runs, "web")
	c.Says(c.Deploy("site", operated).Stdout, "nothing changed")
	c.Says(c.Run("scale", "-p", "site", "web=1").Stdout, "nothing changed")
	c.Fails(c.Try("scale", "-p", "site", "migrate=2"), "runs once")

	c.Says(c.Run("scale", "-p", "site", "web=2").Stderr, "next deploy")
	c.AwaitText(status.Output, "2/2")
	c.Run("scale", "-p", "site", "web=0")
	if left := c.Containers(node, "site"); len(left) != 1 || c.Runs("site")["migrate"] != runs["migrate"] {
		t.Errorf("%d containers are left, and the runs are %v after %v", len(left), c.Runs("site"), runs)
	}
	c.Says(c.Run("history", "-p", "site").Stdout, "restart web", "scale web=2", "scale web=0")
	c.Deploy("site", operated)

	must(t, node.Docker.ContainerKill(t.Context(), c.Container(node, "site", "web").ID, "KILL"))
	c.AwaitText(events.Output, "web-1 on host1 crashed: exit code 137")
	c.Says(events.Output(), "host1 joined", "admin began release 2, a restart of web", "admin began release 4, scaling to web=0", "release 5 succeeded")
}
