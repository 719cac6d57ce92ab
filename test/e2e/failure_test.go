package e2e

import (
	"path/filepath"
	"testing"

	"github.com/tugctl/tug/test/internal/cluster"
)

const single = `
services:
  web:
    image: app:1
    environment: {VERSION: one}
    ports: ["8080:80"]
`

func TestBadInputChangesNothing(t *testing.T) {
	t.Parallel()
	c := cluster.Start(t, 1)
	c.Deploy("app", single)
	runs := c.Runs("app")

	for file, saying := range map[string][]string{
		single + "   oops: [":                                                {"compose.yaml"},
		single + "    imagee: x":                                             {"imagee"},
		single + "    x-tug: {replicaz: 2}":                                  {"replicaz", "replicas"},
		single + "    x-tug: {placement: {nodes: [host9]}}":                  {"host9", "host1"},
		single + "    depends_on: [ghost]":                                   {"ghost"},
		single + "    depends_on: [web]":                                     {"cycle"},
		single + "  twin: {image: 'app:1', ports: ['8080:80']}":              {"8080"},
		edit(single, "app:1", "localhost:1/missing"):                         {"localhost:1/missing", "Nothing was changed"},
		single + "    volumes: [kept:/v]\nvolumes: {kept: {external: true}}": {"external", "Nothing was changed"},
	} {
		c.Fails(c.TryDeploy("app", file), saying...)
	}
	c.Fails(c.TryDeploy("other", single), "8080", "app")
	c.Restarted("app", runs)

	c.Controller.Stop()
	c.Fails(c.TryDeploy("app", edit(single, "one", "two")), "controller", c.Address())
	c.Restarted("app", runs)

	n := c.Nodes[0]
	noDocker := n.Spawn(t, "env", "DOCKER_HOST=unix://"+filepath.Join(n.Dir, "none.sock"), cluster.TugdPath(t), "dev", "--data-dir", filepath.Join(n.Dir, "dev"))
	if noDocker.ExitCode() != 1 {
		t.Errorf("tugd dev without Docker exited with %d", noDocker.ExitCode())
	}
	c.Says(noDocker.Output(), "Docker")
}

func TestFailedReleaseShowsWhyAndBringsTheOldContainerBack(t *testing.T) {
	t.Parallel()
	c := cluster.Start(t, 1)
	c.Deploy("app", single)

	crashing := edit(single, "one", "two") + `    command: [exit, "7", "cannot read config", "giving up"]`
	c.Fails(c.TryDeploy("app", crashing), "web", "7", "cannot read config", "giving up", "goes back to release 1")
	c.AwaitAnswer(web, `"version":"one"`)

	c.Fails(c.TryDeploy("app", single+"    entrypoint: [/nowhere]"), "/nowhere")
	c.AwaitAnswer(web, `"version":"one"`)

	unhealthy := edit(single, "VERSION: one", "UNHEALTHY: 1") +
		`    healthcheck: {test: [CMD, /app, probe, "http://localhost/healthz"], interval: 200ms, retries: 2}`
	c.Fails(c.TryDeploy("app", unhealthy), "503")
	c.AwaitAnswer(web, `"version":"one"`)

	holder, err := c.Nodes[0].Listen("tcp", "10.77.0.1:8081")
	must(t, err)
	c.Fails(c.TryDeploy("app", edit(single, "8080", "8081")), "8081")
	c.AwaitAnswer(web, `"version":"one"`)
	must(t, holder.Close())
	c.Deploy("app", edit(single, "8080", "8081"))
}

func TestDeployDoesNotSucceedForANodeThatIsCutOff(t *testing.T) {
	t.Parallel()
	c := cluster.Start(t, 2)
	file := single + "    x-tug: {placement: {nodes: [host2]}}"
	c.Deploy("app", file)
	runs := c.Runs("app")

	c.Nodes[1].Partition(t)
	c.AwaitNode(c.Nodes[1], false)
	c.Fails(c.TryDeploy("app", file, "--timeout", "1s"), "host2 is offline")
	c.Nodes[1].Heal(t)
	c.Deploy("app", file)
	c.Restarted("app", runs)
}
