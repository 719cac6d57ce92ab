package bench

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/network"
	"golang.org/x/sync/errgroup"

	"github.com/tugctl/tug/test/internal/cluster"
)

var composeProgram = flag.String("compose", "", "the `path` of a Docker Compose that was built with optimisations, unlike the tests'")

// tugDeployer runs tugctl.
type tugDeployer struct{ c *cluster.Cluster }

func (d tugDeployer) name() string       { return "Tug" }
func (d tugDeployer) deploy(version int) { d.c.Deploy(project, composeFile(d.c.Nodes, version)) }
func (d tugDeployer) remove()            { d.c.Run("rm", "-p", project) }

// composeDeployer runs Docker Compose directly, which spares it the start of the docker command.
type composeDeployer struct {
	t    testing.TB
	node *cluster.Node
}

func newComposeDeployer(t testing.TB, node *cluster.Node) composeDeployer {
	if *composeProgram == "" {
		t.Fatal("give -compose, as `make bench` does")
	}
	return composeDeployer{t, node}
}

func (d composeDeployer) name() string { return "Compose" }

func (d composeDeployer) deploy(version int) {
	runWithFile(d.t, d.node, composeFile([]*cluster.Node{d.node}, version), *composeProgram, "up", "--detach")
}

func (d composeDeployer) remove() {
	runWithFile(d.t, d.node, composeFile([]*cluster.Node{d.node}, 1), *composeProgram, "down")
}

// stackDeployer runs `docker stack deploy`, which returns before the containers run.
type stackDeployer struct{ *swarmCluster }

func (d stackDeployer) deploy(version int) {
	var file strings.Builder
	file.WriteString("version: '3.8'\nservices:\n")
	for i := range services {
		fmt.Fprintf(&file, "  %s:\n    image: %s\n    environment: [%s]\n", serviceName(i), d.imageID, environment(i, version))
		fmt.Fprintf(&file, "    deploy: {endpoint_mode: dnsrr, placement: {constraints: [node.hostname==%s]}}\n", d.c.Nodes[i%len(d.c.Nodes)].Name)
	}
	runWithFile(d.t, d.manager, file.String(), "docker", "stack", "deploy", "--resolve-image", "never", "--compose-file", "compose.yaml", project)
}

func (d stackDeployer) remove() {
	inParallel(d.t, services, func(i int) error { return d.manager.Docker.ServiceRemove(d.t.Context(), project+"_"+serviceName(i)) })
	d.removeNetwork(project + "_default")
}

// runWithFile runs a program on a node, beside a compose.yaml and with none of the user's Docker settings.
func runWithFile(t testing.TB, node *cluster.Node, file, program string, args ...string) {
	cmd := node.Command(t.Context(), program, args...)
	cmd.Dir = filepath.Join(node.Dir, project)
	must(t, os.MkdirAll(cmd.Dir, 0o755))
	cmd.Env = append(cmd.Env, "DOCKER_CONFIG="+cmd.Dir)
	must(t, os.WriteFile(filepath.Join(cmd.Dir, "compose.yaml"), []byte(file), 0o644))
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%s %s: %v\n%s", program, strings.Join(args, " "), err, output)
	}
}

// engineDeployer is the floor: a bridge on each host, which reaches no other,
// and the containers, all at once and with no program to start.
type engineDeployer struct {
	t     testing.TB
	nodes []*cluster.Node
}

func (d engineDeployer) name() string { return "Engine API" }

func (d engineDeployer) deploy(version int) {
	ctx := d.t.Context()
	inParallel(d.t, len(d.nodes), func(n int) error {
		docker := d.nodes[n].Docker
		if _, err := docker.NetworkCreate(ctx, project, network.CreateOptions{}); err != nil {
			return err
		}
		var containers errgroup.Group
		for i := n; i < services; i += len(d.nodes) {
			containers.Go(func() error {
				config := &container.Config{Image: cluster.Image, Env: []string{environment(i, version)}}
				created, err := docker.ContainerCreate(ctx, config, &container.HostConfig{NetworkMode: project}, nil, nil, serviceName(i))
				if err != nil {
					return err
				}
				return docker.ContainerStart(ctx, created.ID, container.StartOptions{})
			})
		}
		return containers.Wait()
	})
}

func (d engineDeployer) remove() {
	ctx := d.t.Context()
	inParallel(d.t, services, func(i int) error {
		return d.nodes[i%len(d.nodes)].Docker.ContainerRemove(ctx, serviceName(i), container.RemoveOptions{Force: true})
	})
	inParallel(d.t, len(d.nodes), func(n int) error { return d.nodes[n].Docker.NetworkRemove(ctx, project) })
}

func inParallel(t testing.TB, count int, work func(int) error) {
	t.Helper()
	var all errgroup.Group
	for i := range count {
		all.Go(func() error { return work(i) })
	}
	must(t, all.Wait())
}
