package bench

import (
	"fmt"
	"testing"
	"time"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/events"
	"github.com/docker/docker/api/types/swarm"

	"github.com/tugctl/tug/test/internal/cluster"
	"github.com/tugctl/tug/test/internal/figures"
)

const (
	rollingReplicas = 6
	rollingRounds   = 3

	// Both checks ask for the same page, once a second.
	dockerCheck = `healthcheck: {test: [CMD, /app, probe, "http://127.0.0.1/"], interval: 1s}`
	tugCheck    = `health: {type: http, interval: 1s}`
)

func rollingSite(version int, ofDocker, ofTug string) string {
	return fmt.Sprintf(`
services:
  web:
    image: app:1
    environment: [VERSION=%d]
    %s
    x-tug:
      replicas: %d
      ingress: {host: site.example.com, port: 80, tls: "off"}
      rollout: {strategy: rolling, parallelism: 1}
      %s
`, version, ofDocker, rollingReplicas, ofTug)
}

// BenchmarkRolling replaces replicas one at a time, each after its successor is healthy, and
// times that until the last old one has ended. Only Tug is under load, and may lose no request.
func BenchmarkRolling(b *testing.B) {
	c := cluster.StartWithIngress(b, 3, 1)
	s := startSwarm(b, c)
	ownCheck, sameCheck, rival := figures.Times("Tug, x-tug.health"), figures.Times("Tug, Docker's check"), figures.Times(s.name())
	returns := figures.Times("Tug, x-tug.health, until the command ends")
	for range rollingRounds {
		until, returned := rollWithTug(b, c, "", tugCheck)
		ownCheck.AddTime(until)
		returns.AddTime(returned)
		until, _ = rollWithTug(b, c, dockerCheck, "")
		sameCheck.AddTime(until)
		rival.AddTime(rollWithSwarm(b, s))
	}
	figures.Print(b, "A rolling release of 6 replicas, with no request lost", ownCheck, sameCheck, rival, returns)
	figures.AtMost(b, ownCheck, rival, 0.33)
	figures.AtMost(b, sameCheck, rival, 0.33)
}

func rollWithTug(t testing.TB, c *cluster.Cluster, ofDocker, ofTug string) (until, returned time.Duration) {
	c.Deploy("site", rollingSite(1, ofDocker, ofTug))
	defer c.Run("rm", "-p", "site")
	defer c.Load("http://site.example.com/", c.Nodes[0])()
	quieten()
	return timeUntil(t, c.Nodes, events.ActionDie, rollingReplicas, func() { c.Deploy("site", rollingSite(2, ofDocker, ofTug)) })
}

func rollWithSwarm(t testing.TB, s *swarmCluster) time.Duration {
	const network = "site"
	s.createNetwork(network)
	spec := s.service("web", rollingReplicas)
	spec.TaskTemplate.Networks = []swarm.NetworkAttachmentConfig{{Target: network}}
	spec.TaskTemplate.ContainerSpec.Healthcheck = &container.HealthConfig{Test: []string{"CMD", "/app", "probe", "http://127.0.0.1/"}, Interval: time.Second}
	spec.UpdateConfig = &swarm.UpdateConfig{Parallelism: 1, Order: swarm.UpdateOrderStartFirst}
	timeUntil(t, s.c.Nodes, events.ActionHealthStatusHealthy, rollingReplicas, func() { s.create(spec) })
	quieten()

	spec.TaskTemplate.ContainerSpec.Env = []string{"VERSION=2"}
	until, _ := timeUntil(t, s.c.Nodes, events.ActionDie, rollingReplicas, func() { s.update(spec) })
	must(t, s.manager.Docker.ServiceRemove(t.Context(), spec.Name))
	s.removeNetwork(network)
	return until
}
