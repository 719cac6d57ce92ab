package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"strconv"
	"testing"

	"github.com/docker/docker/api/types/container"
	"google.golang.org/protobuf/encoding/protojson"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/test/internal/cluster"
)

func TestStatsAgreeWithDocker(t *testing.T) {
	t.Parallel()
	const compose = `
services:
  busy:
    image: app:1
    command: [strain, /data/file, "http://web/bytes?n=20000"]
    cpus: 0.1
    mem_limit: 256m
    volumes: [data:/data]
  sidecar:
    image: app:1
    command: [sleep]
    network_mode: service:web
  web:
    image: app:1
volumes:
  data:
`
	c := cluster.New(t, 1)
	n := c.Nodes[0]
	n.Flags = []string{"--metrics-listen", "127.0.0.1:9101"}
	c.StartController()
	c.Join(n)
	c.Deploy("shop", compose)

	stats := &tugv1.GetStatsResponse{}
	await := func(what string, holds func() bool, flags ...string) {
		t.Helper()
		c.Eventually(what, func() error {
			result := c.Try(append([]string{"stats", "--json"}, flags...)...)
			if result.Err() != nil || protojson.Unmarshal([]byte(result.Stdout), stats) != nil || !holds() {
				return fmt.Errorf("got %s", result)
			}
			return nil
		})
	}
	await("the figures of a busy container", func() bool {
		if len(stats.Services) != 3 || len(stats.Volumes) != 1 || len(stats.Nodes) != 1 {
			return false
		}
		busy, sidecar, web, machine := stats.Services[0], stats.Services[1], stats.Services[2], stats.Nodes[0]
		return busy.Usage.Cpu > 0.05 && busy.Usage.Cpu < 0.15 && busy.Limits.Cpu == 0.1 &&
			busy.Usage.Memory > 48<<20 && busy.Usage.Memory < 128<<20 && busy.Limits.Memory == 256<<20 &&
			busy.Usage.Received > busy.Usage.Sent && web.Usage.Sent > web.Usage.Received && web.Limits.Memory == 0 &&
			sidecar.Replicas[0].SharesNetwork && sidecar.Usage.Sent == 0 &&
			stats.Volumes[0].Size>>20 == 8 && machine.Usage.Cpu > 0 && machine.Usage.Memory > busy.Usage.Memory && len(machine.Disks) > 0
	})
	t.Log(c.Try("stats", "-p", "shop").Stdout)

	// A scrape lies between two of Docker's own readings.
	id := c.Container(n, "shop", "busy").ID
	fromDocker := func() map[string]float64 {
		response, err := n.Docker.ContainerStatsOneShot(t.Context(), id)
		must(t, err)
		defer response.Body.Close()
		var s container.StatsResponse
		must(t, json.NewDecoder(response.Body).Decode(&s))
		return map[string]float64{
			"cpu_seconds_total":            float64(s.CPUStats.CPUUsage.TotalUsage) / 1e9,
			"network_received_bytes_total": float64(s.Networks["eth0"].RxBytes),
			"network_sent_bytes_total":     float64(s.Networks["eth0"].TxBytes),
			"memory_bytes":                 float64(s.MemoryStats.Usage - s.MemoryStats.Stats["inactive_file"]),
		}
	}
	c.Eventually("the metrics to agree with Docker", func() error {
		before := fromDocker()
		scrape, err := c.Request(n, http.MethodGet, "http://127.0.0.1:9101/metrics", "")
		must(t, err)
		for name, after := range fromDocker() {
			match := regexp.MustCompile(`tug_container_` + name + `\{.*replica="busy-1".*\} (\S+)`).FindStringSubmatch(scrape)
			if match == nil {
				return fmt.Errorf("no %s in %s", name, scrape)
			}
			if got, _ := strconv.ParseFloat(match[1], 64); got < 0.99*before[name] || got > 1.01*after {
				return fmt.Errorf("%s is %v, and Docker's went from %v to %v", name, got, before[name], after)
			}
		}
		c.Says(scrape, `tug_volume_size_bytes{project="shop",volume="tug_shop_data"} 8.`, "tug_node_cpu_seconds_total ")
		return nil
	})

	credential := func(project string) string {
		return c.Write("credentials", project, c.Run("credential", "create", project, "--role", "read", "--project", project).Stdout)
	}
	await("a project's own figures", func() bool { return len(stats.Services) == 3 && len(stats.Nodes) == 0 }, "--config", credential("shop"))
	await("no other's", func() bool { return len(stats.Services)+len(stats.Volumes)+len(stats.Nodes) == 0 }, "--config", credential("other"))
	c.Eventually("the history", func() error { return c.Try("stats", "--since", "24h").Err() })

	n.Agent.Stop()
	c.AwaitNode(n, false)
	c.Fails(c.Try("stats", "-p", "shop"), "host1 is not connected")
}
