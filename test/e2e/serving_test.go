package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/test/internal/cluster"
)

const loneWeb = `
services:
  web:
    image: app:1
    x-tug:
      placement: {labels: [near]}
      ingress: {host: shop.test, port: 80, tls: "off"}
`

func TestNeitherABlockedNodeNorAStoppedAgentCostsARequest(t *testing.T) {
	t.Parallel()
	c := cluster.StartWithIngress(t, 3, 1)
	second, third := c.Nodes[1], c.Nodes[2]
	c.Run("node", "label", "host2", "near")
	c.Run("node", "label", "host3", "far")
	c.Deploy("shop", loneWeb)
	runs := c.Runs("shop")
	stop := c.Load("http://shop.test/", c.Nodes[0])

	// A release onto a node that the ingress cannot reach fails before its timeout, and stops nothing.
	heal := third.BlockPort(t, "udp", 4790)
	failed := c.TryDeploy("shop", edit(loneWeb, "near", "far"))
	c.Fails(failed, "host1 cannot reach host3: UDP 4790", "Nothing was changed")
	if strings.Contains(failed.Stderr, "not ready after") {
		t.Errorf("the release ran into its timeout: %s", failed)
	}
	c.Says(c.Run("events", "-p", "shop").Stdout, "cannot reach", "UDP 4790")
	heal()
	// A failure does not wait for the nodes to confirm their plans, and one that falls silent before that is out of date.
	c.Deploy("shop", loneWeb)

	// A replica stays where it is past the grace period, though another node could take it.
	c.Run("node", "label", "host3", "near")
	second.Agent.Stop()
	c.Eventually("the grace period to end", func() error {
		var list tugv1.ListNodesResponse
		c.JSON(&list, "node", "ls")
		if !slices.ContainsFunc(list.Nodes, func(n *tugv1.Node) bool { return n.Lost || n.Silence == tugv1.Silence_SILENCE_PAST_GRACE }) {
			return fmt.Errorf("the nodes are %v", list.Nodes)
		}
		return nil
	})
	c.Says(c.Run("node", "ls").Stdout, "silent")
	c.Says(c.Run("status", "-p", "shop").Stdout, "1/1", "host2 (agent silent)")
	c.Restarted("shop", runs)

	// A release does not wait for that agent, and the old container serves until the new one is ready.
	c.Deploy("shop", edit(loneWeb, "image: app:1", "image: app:1\n    environment: {RELEASE: two}"))
	c.StartAgent(second)
	awaitServices(c, second)
	awaitServices(c, third, "web")
	stop()

	// Nodes that are parted later are named, while both still reach the controller.
	third.BlockPort(t, "udp", 4790)
	c.AwaitText(func() string { return c.Run("status", "-p", "shop").Stdout }, "host1 cannot reach host3: UDP 4790")
	c.Fails(c.Try("doctor", "--skip-overlay"), "host1 cannot reach host3")
}
