package bench

import (
	"fmt"
	"testing"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/filters"
	"github.com/docker/docker/api/types/network"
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
	version string
	imageID string
}

func (s *swarmCluster) name() string { return "Swarm " + s.version }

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
	image, err := s.manager.Docker.ImageInspect(t.Context(), cluster.Image)
	must(t, err)
	s.version, s.imageID = version.Version, image.ID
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

// service is replicas of the test app. It names the image by ID, or Swarm
// would wait for a pull, and asks for no virtual IP, which would need IPVS.
func (s *swarmCluster) service(name string, replicas uint64) swarm.ServiceSpec {
	return swarm.ServiceSpec{
		Annotations:  swarm.Annotations{Name: name},
		TaskTemplate: swarm.TaskSpec{ContainerSpec: &swarm.ContainerSpec{Image: s.imageID}},
		Mode:         swarm.ServiceMode{Replicated: &swarm.ReplicatedService{Replicas: &replicas}},
		EndpointSpec: &swarm.EndpointSpec{Mode: swarm.ResolutionModeDNSRR},
	}
}

// create does not wait for the containers, and nor does update.
func (s *swarmCluster) create(spec swarm.ServiceSpec) {
	s.t.Helper()
	_, err := s.manager.Docker.ServiceCreate(s.t.Context(), spec, swarm.ServiceCreateOptions{})
	must(s.t, err)
}

func (s *swarmCluster) update(spec swarm.ServiceSpec) {
	s.t.Helper()
	service, _, err := s.manager.Docker.ServiceInspectWithRaw(s.t.Context(), spec.Name, swarm.ServiceInspectOptions{})
	must(s.t, err)
	_, err = s.manager.Docker.ServiceUpdate(s.t.Context(), service.ID, service.Version, spec, swarm.ServiceUpdateOptions{})
	must(s.t, err)
}

// createNetwork makes an overlay, as a stack has by default.
func (s *swarmCluster) createNetwork(name string) {
	s.t.Helper()
	_, err := s.manager.Docker.NetworkCreate(s.t.Context(), name, network.CreateOptions{Driver: "overlay"})
	must(s.t, err)
}

// removeNetwork follows the removal of the services, and waits until no host has a trace of either.
func (s *swarmCluster) removeNetwork(name string) {
	s.t.Helper()
	ctx := s.t.Context()
	s.c.Eventually("Swarm to let go of a network", func() error { return s.manager.Docker.NetworkRemove(ctx, name) })
	for _, n := range s.c.Nodes {
		s.c.Eventually("Swarm to clear "+n.Name, func() error {
			containers, err := n.Docker.ContainerList(ctx, container.ListOptions{All: true})
			must(s.t, err)
			networks, err := n.Docker.NetworkList(ctx, network.ListOptions{Filters: filters.NewArgs(filters.Arg("name", name))})
			must(s.t, err)
			if len(containers)+len(networks) > 0 {
				return fmt.Errorf("it has %d containers and %d networks", len(containers), len(networks))
			}
			return nil
		})
	}
}
