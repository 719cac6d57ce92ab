package bench

import (
	"fmt"
	"testing"

	"github.com/docker/docker/api/types/swarm"

	"github.com/tugctl/tug/test/internal/cluster"
)

// swarmServiceLabel names a container's service.
const swarmServiceLabel = "com.docker.swarm.service.name"

// swarmCluster is Docker Swarm, with its default settings, on a cluster's hosts. It ends with them.
type swarmCluster struct {
	t       testing.TB
	c       *cluster.Cluster
	manager *cluster.Node
	// name includes the version.
	name string
}

// startSwarm makes the first host the manager, as it is Tug's controller, and the rest workers.
func startSwarm(t testing.TB, c *cluster.Cluster) *swarmCluster {
	t.Helper()
	s := &swarmCluster{t: t, c: c, manager: c.Nodes[0]}
	address := func(n *cluster.Node) string { return n.Address.String() + ":2377" }
	_, err := s.manager.Docker.SwarmInit(t.Context(), swarm.InitRequest{ListenAddr: address(s.manager), AdvertiseAddr: address(s.manager)})
	must(t, err)
	made, err := s.manager.Docker.SwarmInspect(t.Context())
	must(t, err)
	for _, n := range c.Nodes[1:] {
		must(t, n.Docker.SwarmJoin(t.Context(), swarm.JoinRequest{
			ListenAddr: address(n), AdvertiseAddr: address(n), RemoteAddrs: []string{address(s.manager)}, JoinToken: made.JoinTokens.Worker,
		}))
	}
	version, err := s.manager.Docker.ServerVersion(t.Context())
	must(t, err)
	s.name = "Swarm " + version.Version
	s.awaitNodes()
	return s
}

// awaitNodes waits until the manager has every host as ready.
func (s *swarmCluster) awaitNodes() {
	s.t.Helper()
	s.c.Eventually("Swarm's nodes to be ready", func() error {
		nodes, err := s.manager.Docker.NodeList(s.t.Context(), swarm.NodeListOptions{})
		if err != nil {
			return err
		}
		ready := 0
		for _, n := range nodes {
			if n.Status.State == swarm.NodeStateReady {
				ready++
			}
		}
		if ready != len(s.c.Nodes) {
			return fmt.Errorf("%d of %d are", ready, len(s.c.Nodes))
		}
		return nil
	})
}

// createService starts replicas of the test app, and does not wait. It names the image by ID,
// or Swarm would wait for a pull, and asks for no virtual IP, which would need IPVS.
func (s *swarmCluster) createService(name string, replicas uint64) {
	s.t.Helper()
	image, err := s.manager.Docker.ImageInspect(s.t.Context(), cluster.Image)
	must(s.t, err)
	_, err = s.manager.Docker.ServiceCreate(s.t.Context(), swarm.ServiceSpec{
		Annotations:  swarm.Annotations{Name: name},
		TaskTemplate: swarm.TaskSpec{ContainerSpec: &swarm.ContainerSpec{Image: image.ID}},
		Mode:         swarm.ServiceMode{Replicated: &swarm.ReplicatedService{Replicas: &replicas}},
		EndpointSpec: &swarm.EndpointSpec{Mode: swarm.ResolutionModeDNSRR},
	}, swarm.ServiceCreateOptions{})
	must(s.t, err)
}
