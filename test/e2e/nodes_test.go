package e2e

import (
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/filters"
	"github.com/docker/docker/api/types/volume"

	"github.com/tugctl/tug/test/internal/cluster"
)

const twoTiers = `
services:
  web:
    image: app:1
    x-tug:
      placement: {nodes: [host2, host3]}
      ingress: {host: shop.test, port: 80, tls: "off"}
  db:
    image: app:1
    volumes: [data:/data]
    ports: ["5432:80"]
    x-tug: {placement: {labels: [disk]}}
volumes: {data: {}}
`

// awaitServices waits until a node runs just these services of the project shop, one for each container.
func awaitServices(c *cluster.Cluster, n *cluster.Node, want ...string) {
	c.Eventually(fmt.Sprintf("%s to run %v", n.Name, want), func() error {
		var have []string
		for _, r := range c.Status("shop").Replicas {
			if r.Node == n.Name && r.Status.StartedAt != nil {
				have = append(have, r.Service)
			}
		}
		if found := len(c.Containers(n, "shop")); !slices.Equal(have, want) || found != len(want) {
			return fmt.Errorf("the controller has %v there, and Docker has %d containers", have, found)
		}
		return nil
	})
}

func mentions(words ...string) func(string) bool {
	return func(line string) bool {
		return !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(line, word) })
	}
}

// wipeDocker leaves a node's Docker with only its images.
func wipeDocker(t *testing.T, c *cluster.Cluster, n *cluster.Node) {
	for _, found := range c.Containers(n, "shop") {
		must(t, n.Docker.ContainerRemove(t.Context(), found.ID, container.RemoveOptions{Force: true}))
	}
	_, err := n.Docker.NetworksPrune(t.Context(), filters.Args{})
	must(t, err)
	must(t, n.Docker.VolumeRemove(t.Context(), "tug_shop_data", false))
}

func TestANodeIsLostDrainedRemovedAndReinstalled(t *testing.T) {
	t.Parallel()
	c := cluster.StartWithIngress(t, 3, 1)
	second, third := c.Nodes[1], c.Nodes[2]
	c.Says(c.Run("node", "label", "host2", "disk", "zone=a").Stdout, "disk, zone=a")
	c.Deploy("shop", twoTiers)
	browser := c.Browser(c.Nodes[0], nil)
	const rows = "http://shop.test/get?url=http://db/file%3Fpath=/data/rows"
	c.Put("http://"+second.Address.String()+":5432/file?path=/data/rows", "42 orders")

	// The replica without data moves while every request is answered, and the one with data waits.
	second.Partition(t)
	for len(c.Containers(third, "shop")) < 2 {
		must(t, browser.Expect(http.MethodGet, "http://shop.test/", "", http.StatusOK, ""))
	}
	awaitServices(c, third, "web", "web")
	c.Says(c.Run("status", "-p", "shop").Stdout, `db: host2 is offline, and the volume "data" is there`)
	c.Says(c.Run("node", "ls").Stdout, "lost")
	second.Heal(t)
	awaitServices(c, second, "db")

	// A drain loses no request, and says what stays.
	stop := c.Load("http://shop.test/", c.Nodes[0])
	c.Says(c.Run("node", "drain", "host3").Stdout, "host3: drained")
	stop()
	awaitServices(c, third)
	c.Says(c.Run("node", "drain", "host2").Stdout, `shop/db: the volume "data" is there`, "shop/web: no other node")
	c.Run("node", "resume", "host2")
	c.Run("node", "resume", "host3")
	c.Eventually("the data", func() error { return browser.Expect(http.MethodGet, rows, "", http.StatusOK, "42 orders") })
	c.Fails(c.Try("volume", "rm", "tug_shop_data"), "mounted by db")
	c.Fails(c.Try("node", "rm", "host2"), "node drain")

	// The machine is reinstalled under its old name, and its database does not start on an empty volume.
	second.Agent.Kill()
	c.Says(c.Run("node", "rm", "--force", "host2").Stdout, "tug_shop_data")
	wipeDocker(t, c, second)
	must(t, os.RemoveAll(second.AgentDir))
	second.Flags = []string{"--label", "disk", "--memory", "1g", "--gpu", "nvidia:a100:80g@GPU-test"}
	c.Join(second)
	c.Eventually("the missing volume to be named", func() error {
		if waits := c.Status("shop").WaitingFor; !slices.ContainsFunc(waits, mentions("--forget", "tug_shop_data")) || slices.ContainsFunc(waits, mentions("offline")) {
			return fmt.Errorf("it waits for %q", waits)
		}
		return nil
	})
	if volumes, err := second.Docker.VolumeList(t.Context(), volume.ListOptions{}); err != nil || len(volumes.Volumes) > 0 {
		t.Fatalf("the reinstalled node has the volumes %v, %v", volumes.Volumes, err)
	}
	c.Run("volume", "rm", "--forget", "tug_shop_data")
	awaitServices(c, second, "db")

	checkReservations(t, c, second)

	c.Run("rm", "-p", "shop")
	c.Says(c.Run("volume", "ls").Stdout, "tug_shop_data", "host2")
	c.Run("volume", "rm", "tug_shop_data")
	if volumes, err := second.Docker.VolumeList(t.Context(), volume.ListOptions{}); err != nil || len(volumes.Volumes) > 0 {
		t.Fatalf("after `volume rm` there are the volumes %v, %v", volumes.Volumes, err)
	}
}

// checkReservations needs a node with 1 GiB and one GPU, for which its Docker has no driver.
func checkReservations(t *testing.T, c *cluster.Cluster, n *cluster.Node) {
	const model = "services: {model: {image: 'app:1', mem_reservation: %s, gpus: [{driver: nvidia, count: 1}]}}"
	c.Fails(c.TryDeploy("ml", fmt.Sprintf(model, "2g")), "host1 has no nvidia GPU", "host2 has 1 GiB free of the 2 GiB reserved")
	c.Fails(c.TryDeploy("ml", fmt.Sprintf(model, "256m")), `could not select device driver "nvidia"`)
	requests := c.Container(n, "ml", "model").HostConfig.DeviceRequests
	if len(requests) != 1 || requests[0].Count != 0 || !slices.Equal(requests[0].DeviceIDs, []string{"GPU-test"}) {
		t.Errorf("Docker has the device requests %+v", requests)
	}
	c.Says(c.Run("node", "ls").Stdout, "256MiB/1GiB", "1/1 a100")
	c.Fails(c.TryDeploy("llm", fmt.Sprintf(model, "256m")), "host2 has no free nvidia GPU", "`count: all`")
}
