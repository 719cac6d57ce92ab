package e2e

import (
	"crypto/tls"
	"crypto/x509"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/docker/docker/api/types/container"

	"github.com/tugctl/tug/test/hosts"
	"github.com/tugctl/tug/test/internal/cluster"
)

// The files are deployed as they are. No registry is in reach, so test/app stands in
// for each image that they would pull, on that image's port.
func TestTheExamples(t *testing.T) {
	t.Parallel()
	const examples = "../../examples/"
	c := cluster.New(t, 1)
	node := c.Nodes[0]
	node.Flags = []string{"--ingress", "--label", "region=eu-west"}
	c.StartController()
	c.Join(node)
	for image, port := range map[string]string{"nginx:1.27": "80", "ghcr.io/requarks/wiki:2": "3000", "postgres:17": "5432"} {
		created, err := node.Docker.ContainerCreate(t.Context(), &container.Config{Image: cluster.Image, Env: []string{"PORTS=" + port, "NAME=" + image}}, nil, nil, nil, "")
		must(t, err)
		_, err = node.Docker.ContainerCommit(t.Context(), created.ID, container.CommitOptions{Reference: image})
		must(t, err)
	}
	// A copy keeps the compiled program out of the source.
	folder := filepath.Join(node.Dir, "examples")
	must(t, os.CopyFS(folder, os.DirFS(examples)))
	hello, err := os.ReadFile(hosts.Build(t, "./examples/hello"))
	must(t, err)
	must(t, os.WriteFile(filepath.Join(folder, "hello", "hello"), hello, 0o755))

	files, err := filepath.Glob(filepath.Join(folder, "*", "*.yaml"))
	must(t, err)
	var deploys []*hosts.Process
	for _, file := range files {
		deploys = append(deploys, c.Background("deploy", "--timeout", cluster.Patience.String(), "-f", file))
	}
	for i, deploy := range deploys {
		if deploy.ExitCode() != 0 {
			t.Fatalf("%s:\n%s", files[i], deploy.Output())
		}
	}

	ca, err := os.ReadFile(filepath.Join(c.ControllerDir, "local-ca.crt"))
	must(t, err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(ca)
	browser := c.Browser(node, &tls.Config{RootCAs: roots})
	for url, want := range map[string]string{
		"https://hello.localhost/":                            "! You are visitor number",
		"http://web.spheron.localhost/":                       `"name":"nginx:1.27"`,
		"http://wiki.akash.localhost/get?url=http://db:5432/": `"name":"postgres:17"`,
	} {
		c.Eventually(url, func() error { return browser.Expect(http.MethodGet, url, "", http.StatusOK, want) })
	}
	c.AwaitAnswer("http://"+node.Address.String()+":8080/", `"name":"nginx:1.27"`)
}
