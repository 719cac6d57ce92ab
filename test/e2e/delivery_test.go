package e2e

import (
	"encoding/base64"
	"io"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/docker/docker/api/types/image"
	"github.com/docker/docker/pkg/jsonmessage"

	"github.com/tugctl/tug/test/hosts"
	"github.com/tugctl/tug/test/internal/cluster"
)

// deployFrom deploys with another host's Docker.
func deployFrom(t *testing.T, c *cluster.Cluster, from *cluster.Node, project, file string) string {
	t.Helper()
	cmd := c.Command(t.Context(), c.DeployArgs(project, file)...)
	cmd.Args = slices.Insert(cmd.Args, slices.Index(cmd.Args, "TUG_CONFIG="+c.Admin()), "DOCKER_HOST="+from.DockerHost)
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	return string(output)
}

// The laptop is host1, a second machine with the other image store is host3, and everything runs on host2.
func TestTheImageThatWasMeantRuns(t *testing.T) {
	t.Parallel()
	c := cluster.On(t, hosts.StartWith(t, hosts.Current, hosts.Current, hosts.Machine))
	laptop, second := c.Nodes[0], c.Nodes[2]
	c.StartController()
	c.Join(c.Nodes[1])
	startRegistry(t, c)
	dockerLogin(c, "wrong")
	serving := func(version string) {
		t.Helper()
		c.Answers("http://10.77.0.2:8080/", `"version":"`+version+`"`)
	}

	t.Log("a push that cannot work is refused before the build")
	const maker = "services: {web: {build: ., image: 'made:latest', scale: 0}}"
	c.Write("maker", "Dockerfile", "not a Dockerfile")
	c.Fails(c.TryDeploy("maker", maker, "--registry", registryHost), "docker login "+registryHost)
	c.Fails(c.TryDeploy("maker", maker, "--registry", "docker.io/a/b/c"), "ACCOUNT/REPOSITORY")
	dockerLogin(c, registryPassword)
	const mine = registryHost + "/mine:latest"
	build := func(version string) (pushed string) {
		t.Helper()
		c.Write("maker", "version", version)
		c.Write("maker", "Dockerfile", "FROM app:1\nCOPY version /\nENV VERSION="+version)
		c.Deploy("maker", maker, "--registry", registryHost)
		return c.Status("maker").GetRelease().GetImages()["web"]
	}

	t.Log("an image that only the laptop has is sent, and a machine with none or an older one leaves it")
	first := build("one")
	must(t, laptop.Docker.ImageTag(t.Context(), "made", mine))
	file := "services: {web: {image: " + mine + ", ports: ['8080:80']}}"
	c.Says(c.Deploy("app", file).Stderr, "sent from this machine")
	c.Says(deployFrom(t, c, second, "app", file), "nothing changed")
	second.LoadApp(t, mine)
	c.Says(deployFrom(t, c, second, "app", file), "nothing changed", "is older")
	serving("one")

	t.Log("a delivery gives way to the registry under pull_policy: always")
	moveTag(t, c, build("two"), mine)
	c.Deploy("app", edit(file, "ports:", "pull_policy: always, ports:"))
	serving("two")

	t.Log("a copy from a registry never stands in for it")
	const gone = registryHost + "/gone:latest"
	moveTag(t, c, first, gone)
	auth := base64.URLEncoding.EncodeToString([]byte(`{"username": "ci", "password": "` + registryPassword + `"}`))
	pull, err := laptop.Docker.ImagePull(t.Context(), gone, image.PullOptions{RegistryAuth: auth})
	must(t, err)
	must(t, jsonmessage.DisplayJSONMessagesStream(pull, io.Discard, 0, false, nil))
	must(t, pull.Close())
	c.Write(".docker", "config.json", "{}")
	c.Fails(c.TryDeploy("app", edit(file, mine, gone)), "is not sent in its place")
	serving("two")

	t.Log("a built service runs and scales from no replicas, and one behind a profile runs")
	c.Write("jobs", "Dockerfile", "FROM app:1\nENV VERSION=built")
	c.Write("jobs", "note.txt", "shipped")
	const jobs = `
services:
  idle: {build: ., scale: 0, ports: ["8082:80"]}
  web: {image: "app:1"}
  tools:
    build: {dockerfile_inline: "FROM app:1\nENV VERSION=tools"}
    profiles: [ops]
    depends_on: [web]
    volumes: ["./note.txt:/note.txt:ro"]
`
	c.Deploy("jobs", jobs)
	c.Says(c.Run("run", "-p", "jobs", "idle", "--", "exit", "0", "idle ran").String(), "idle ran")
	compose := c.Write("jobs", "compose.yaml", jobs)
	c.Says(c.Run("run", "-f", compose, "tools", "--", "probe", "http://web/").String(), "building for")
	c.Fails(c.Try("run", "-f", compose, "absent"), `has no service "absent"`)
	c.Run("scale", "-p", "jobs", "idle=1")
	c.Answers("http://10.77.0.2:8082/", `"version":"built"`)
}

func limitRate(t *testing.T, n *cluster.Node, rate string) {
	t.Helper()
	output, err := n.Command(t.Context(), "tc", "qdisc", "replace", "dev", "eth0", "root", "tbf", "rate", rate, "burst", "32kb", "latency", "400ms").CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %s", err, output)
	}
}

// One file goes from host2 to the controller and back to host2's agent, each time over a link that slows on the way.
func TestATransferOutlastsALinkThatSlows(t *testing.T) {
	t.Parallel()
	c := cluster.New(t, 2)
	controller, far := c.Nodes[0], c.Nodes[1]
	c.StartController()
	c.Join(far)
	const size, slowPart = 24 * megabyte, 3 * megabyte / 2
	c.Write("app", "large", noise(size))
	limitRate(t, far, "100mbit")
	limitRate(t, controller, "100mbit")
	before := received(far)
	deploy := c.TugctlFrom(t.Context(), far, c.DeployArgs("app", "services: {web: {image: 'app:1', volumes: ['./large:/large:ro']}}")...)
	var output strings.Builder
	deploy.Stdout, deploy.Stderr = &output, &output
	must(t, deploy.Start())
	ended := make(chan error, 1)
	go func() { ended <- deploy.Wait() }()

	arriving := func() int64 { return folderSize(filepath.Join(c.ControllerDir, "blobs")) }
	for _, hop := range []struct {
		sender  *cluster.Node
		arrived func() int64
	}{{far, arriving}, {controller, func() int64 { return int64(received(far) - before) }}} {
		for hop.arrived() < size-slowPart && len(ended) == 0 {
			time.Sleep(5 * time.Millisecond)
		}
		limitRate(t, hop.sender, "1mbit")
	}
	if err := <-ended; err != nil {
		t.Fatalf("%v: %s", err, &output)
	}
	if log := far.Agent.Output(); strings.Contains(log, "no controller") {
		t.Errorf("the agent lost its session:\n%s", log)
	}
}
