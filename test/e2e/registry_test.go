package e2e

import (
	"encoding/base64"
	"fmt"
	"io"
	"log"
	"net/http"
	"testing"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"github.com/tugctl/tug/test/internal/cluster"
)

const (
	registryHost = "10.77.0.1:5000"
	// Its length needs padding in base64, and its bytes differ between the two alphabets.
	registryPassword = "hunter2???>>>"
)

// startRegistry runs a registry behind a password on the first host.
func startRegistry(t *testing.T, c *cluster.Cluster) *http.Server {
	t.Helper()
	listener, err := c.Nodes[0].Listen("tcp", registryHost)
	must(t, err)
	quiet := log.New(io.Discard, "", 0)
	images := registry.New(registry.Logger(quiet))
	server := &http.Server{ErrorLog: quiet, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if user, password, _ := r.BasicAuth(); user != "ci" || password != registryPassword {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			http.Error(w, `{"errors":[{"code":"UNAUTHORIZED","message":"wrong password"}]}`, http.StatusUnauthorized)
			return
		}
		images.ServeHTTP(w, r)
	})}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { _ = server.Close() })
	return server
}

func dockerLogin(c *cluster.Cluster, password string) {
	c.Write(".docker", "config.json", fmt.Sprintf(`{"auths": {%q: {"auth": %q}}}`, registryHost, base64.StdEncoding.EncodeToString([]byte("ci:"+password))))
}

// moveTag points a tag in the registry at an image that is there.
func moveTag(t *testing.T, c *cluster.Cluster, from, to string) {
	t.Helper()
	options := []remote.Option{
		remote.WithTransport(c.Nodes[0].HTTPClient().Transport), remote.WithAuth(&authn.Basic{Username: "ci", Password: registryPassword}),
	}
	source, err := name.ParseReference(from, name.Insecure)
	must(t, err)
	target, err := name.NewTag(to, name.Insecure)
	must(t, err)
	image, err := remote.Image(source, options...)
	must(t, err)
	must(t, remote.Write(target, image, options...))
}

func TestAPrivateImageIsPinnedToItsDigest(t *testing.T) {
	t.Parallel()
	c := cluster.Start(t, 3)
	server := startRegistry(t, c)
	dockerLogin(c, registryPassword)
	// Two builds go through the registry, to be the images that the tag moves between.
	pushed := map[string]string{}
	for _, version := range []string{"one", "two"} {
		c.Write("maker", "Dockerfile", "FROM app:1\nENV VERSION="+version)
		c.Deploy("maker", "services: {web: {build: ., ports: ['8081:80'], x-tug: {placement: {nodes: [host1]}}}}", "--registry", registryHost)
		c.Answers("http://10.77.0.1:8081/", `"version":"`+version+`"`)
		pushed[version] = c.Status("maker").GetRelease().GetImages()["web"]
	}
	const latest = registryHost + "/app:latest"
	moveTag(t, c, pushed["one"], latest)

	file := edit(built, "build: .", "image: "+latest, "host2, host3", "host2")
	c.Deploy("app", file)
	c.Answers("http://10.77.0.2:8080/", `"version":"one"`)
	if holds(t, c.ControllerDir, "hunter2") || holds(t, c.Nodes[2].AgentDir, "hunter2") {
		t.Error("the password is readable on the controller, or on a node that pulls nothing")
	}
	runs := c.Runs("app")

	moveTag(t, c, pushed["two"], latest)
	c.Deploy("app", file)
	dockerLogin(c, "wrong")
	c.Fails(c.TryDeploy("app", file, "--pull"), latest, "unauthorized")
	c.Restarted("app", runs)

	// A later replica gets the pinned image too, here with the cluster's own login.
	c.Write(".docker", "config.json", "{}")
	must(t, c.TryWith(registryPassword, "registry", "login", registryHost, "--username", "ci").Err())
	file = edit(file, "host2", "host2, host3")
	serving := func(version string) {
		t.Helper()
		c.Answers("http://10.77.0.2:8080/", `"version":"`+version+`"`)
		c.Answers("http://10.77.0.3:8080/", `"version":"`+version+`"`)
	}
	c.Deploy("app", file)
	serving("one")
	c.Deploy("app", file, "--pull")
	serving("two")

	must(t, server.Close())
	c.Run("rollback", "-p", "app")
	serving("one")
	c.Deploy("app", edit(file, "    ports:", "    environment: {NAME: offline}\n    ports:"))
	serving("one")
}
