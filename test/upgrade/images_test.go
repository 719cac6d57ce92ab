package upgrade

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/image"
	dockerregistry "github.com/docker/docker/api/types/registry"
	"github.com/docker/docker/pkg/jsonmessage"
	"github.com/google/go-containerregistry/pkg/registry"

	"github.com/tugctl/tug/test/hosts"
	"github.com/tugctl/tug/test/internal/cluster"
)

const privateRegistry, nodePassword = "10.77.0.1:5000", "from-the-helper"

// makeImage makes an image on a node, whose app gives the version.
func makeImage(t *testing.T, n *cluster.Node, ref, version string) {
	t.Helper()
	created, err := n.Docker.ContainerCreate(t.Context(), &container.Config{Image: cluster.Image}, nil, nil, nil, "")
	must(t, err)
	_, err = n.Docker.ContainerCommit(t.Context(), created.ID, container.CommitOptions{Reference: ref, Changes: []string{"ENV VERSION=" + version}})
	must(t, err)
	must(t, n.Docker.ContainerRemove(t.Context(), created.ID, container.RemoveOptions{}))
}

// servePrivateImage starts a registry on a node, and returns an image that only the registry has.
func servePrivateImage(t *testing.T, n *cluster.Node) string {
	t.Helper()
	listener, err := n.Listen("tcp", privateRegistry)
	must(t, err)
	images := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password == nodePassword {
			images.ServeHTTP(w, r)
			return
		}
		w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
		w.WriteHeader(http.StatusUnauthorized)
	})}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { _ = server.Close() })

	const ref = privateRegistry + "/private:1"
	makeImage(t, n, ref, "private")
	auth, err := dockerregistry.EncodeAuthConfig(dockerregistry.AuthConfig{Username: "node", Password: nodePassword})
	must(t, err)
	progress, err := n.Docker.ImagePush(t.Context(), ref, image.PushOptions{RegistryAuth: auth})
	must(t, err)
	defer progress.Close()
	must(t, jsonmessage.DisplayJSONMessagesStream(progress, io.Discard, 0, false, nil))
	_, err = n.Docker.ImageRemove(t.Context(), ref, image.RemoveOptions{})
	must(t, err)
	return ref
}

// The first release pins an image that was made on a node with the containerd store to a digest that no registry has.
func TestImagesOnMixedStores(t *testing.T) {
	helpers := t.TempDir()
	t.Setenv("PATH", helpers+":"+os.Getenv("PATH"))
	oldDir := build(t, releases[0], "./cmd/tugd", "./cmd/tugctl")
	c := cluster.On(t, hosts.StartWith(t, hosts.Machine, hosts.Current, hosts.Current))
	classic, current, doomed := c.Nodes[0], c.Nodes[1], c.Nodes[2]
	for _, n := range c.Nodes {
		makeImage(t, n, "mine", n.Name)
	}
	file := func(ref string, port int, nodes string) string {
		return fmt.Sprintf("services: {web: {image: %q, ports: ['%d:80'], x-tug: {placement: {nodes: [%s]}}}}", ref, port, nodes)
	}
	serves := func(n *cluster.Node, port int, version string) {
		t.Helper()
		c.AwaitAnswer(fmt.Sprintf("http://%s:%d/", n.Address, port), `"version":"`+version+`"`)
	}

	c.ProgramDir = oldDir
	c.StartController()
	c.Join(doomed)
	makeImage(t, doomed, "lone", doomed.Name)
	c.Deploy("lone", "services: {web: {image: lone, ports: ['8081:80']}}")
	c.Join(current)
	c.Deploy("app", file("mine", 8080, "host2"))
	runs := c.Runs("app")

	t.Log("one node is lost before it is upgraded")
	doomed.Agent.Stop()
	current.Agent.Stop()
	c.Controller.Stop()
	c.ProgramDir = ""
	must(t, os.WriteFile(filepath.Join(helpers, "config.json"), []byte(`{"credHelpers": {"`+privateRegistry+`": "node"}}`), 0o600))
	helper := `#!/bin/sh` + "\n" + `echo '{"Username": "node", "Secret": "` + nodePassword + `"}'`
	must(t, os.WriteFile(filepath.Join(helpers, "docker-credential-node"), []byte(helper), 0o700))
	classic.Flags, current.Flags = []string{"--docker-config", helpers}, []string{"--docker-config", helpers}
	makeImage(t, current, "lone", current.Name)
	c.StartController("--node-grace", "15s")
	c.StartAgent(current)
	serves(current, 8081, current.Name)
	c.Join(classic)

	t.Log("another project's credential cannot run the image")
	credential := filepath.Join(helpers, "credential")
	must(t, os.WriteFile(credential, []byte(c.Run("credential", "create", "ci", "--role", "deploy", "--project", "other").Stdout), 0o600))
	c.Fails(c.TryDeploy("other", "services: {web: {image: mine}}", "--config", credential), "--allow image=mine")

	t.Log("a second node runs its own image of that name")
	c.Deploy("app", file("mine", 8080, "host2"))
	c.Deploy("app", file("mine", 8080, "host1, host2"))
	serves(classic, 8080, classic.Name)
	if now := c.Runs("app"); !strings.Contains(now["web"], runs["web"]) {
		t.Errorf("%s has restarted: %s", runs["web"], now["web"])
	}

	t.Log("both stores pull with the node's helper, after an expired login")
	private := servePrivateImage(t, classic)
	must(t, c.TryWith("expired", "registry", "login", privateRegistry, "--username", "ci").Err())
	c.Deploy("app", file(private, 8080, "host1, host2"))
	serves(classic, 8080, "private")
	serves(current, 8080, "private")

	t.Log("a rollback returns to the images that the nodes had, wherever their tags are now")
	makeImage(t, current, "mine", "moved")
	c.Run("rollback", "-p", "app")
	serves(classic, 8080, classic.Name)
	serves(current, 8080, current.Name)
	c.Says(c.Run("run", "-p", "app", "web", "exit", "0", "ran once").Stdout, "ran once")
}
