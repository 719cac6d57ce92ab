package e2e

import (
	"crypto/tls"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tugctl/tug/test/acme"
	"github.com/tugctl/tug/test/internal/bucket"
	"github.com/tugctl/tug/test/internal/cluster"
)

const wholeShop = `
services:
  web:
    image: app:1
    volumes: ["./page:/page:ro", "rows:/rows"]
    secrets: [KEY]
    x-tug:
      ingress: {host: shop.example.com, port: 80}
      placement: {nodes: [host2]}
volumes:
  rows:
secrets:
  KEY: {external: true}
`

// tugdRestore runs `tugd restore` on the first host, with the recovery key on its input.
func tugdRestore(t *testing.T, c *cluster.Cluster, key string, env []string, args ...string) (result cluster.Result) {
	t.Helper()
	var stdout, stderr strings.Builder
	args = append([]string{"restore", "--data-dir", c.ControllerDir}, args...)
	cmd := c.Nodes[0].Command(t.Context(), cluster.TugdPath(t), args...)
	cmd.Env, cmd.Stdin, cmd.Stdout, cmd.Stderr = append(cmd.Env, env...), strings.NewReader(key), &stdout, &stderr
	if err := cmd.Run(); cmd.ProcessState == nil {
		t.Fatal(err)
	}
	return cluster.Result{Args: args, Stdout: stdout.String(), Stderr: stderr.String(), ExitCode: cmd.ProcessState.ExitCode()}
}

// wipe makes a host an empty server with the test app.
func wipe(t *testing.T, n *cluster.Node) {
	t.Helper()
	n.PowerOff(t)
	for _, name := range []string{"docker", "agent", "controller", "laptop"} {
		must(t, os.RemoveAll(filepath.Join(n.Dir, name)))
	}
	n.PowerOn(t, nil)
	n.LoadApp(t, cluster.Image)
}

// The steps are those of "Rebuild everything" in docs/guide/backup.md.
func TestAWipedClusterComesBackFromS3(t *testing.T) {
	t.Parallel()
	c := cluster.New(t, 3)
	first, second, outside := c.Nodes[0], c.Nodes[1], c.Nodes[2]
	s3, pebble := bucket.Start(t, outside.Host), acme.Start(t, acme.Options{Host: outside.Host, HTTPPort: 80})
	pebble.Resolve("shop.example.com", second.Address)
	second.Flags = []string{"--ingress"}
	c.StartController("--agent", "--address", first.Address.String(),
		"--acme-directory", pebble.DirectoryURL, "--acme-ca", pebble.CAFile, "--acme-email", "ops@example.com")
	c.AwaitNode(first, true)
	c.Join(second)
	key := c.InitBackups(s3.Destination, s3.Env...)
	must(t, c.TryWith("hunter2", "secret", "set", "-p", "shop", "KEY").Err())
	c.Write("shop", "page", "the page")
	c.Deploy("shop", wholeShop)
	file := func(method, path, body, want string) error {
		browser := c.Browser(second, &tls.Config{RootCAs: pebble.Roots()})
		defer browser.Close()
		return browser.Expect(method, "https://shop.example.com/file?path="+path, body, http.StatusOK, want)
	}
	must(t, file(http.MethodPut, "/rows/orders", "three orders", ""))
	c.Run("backup", "run", "-p", "shop")

	wipe(t, first)
	wipe(t, second)

	must(t, tugdRestore(t, c, key, s3.Env, "--from", s3.Destination).Err())
	c.StartController()
	c.Run("node", "rm", "--force", first.Name)
	c.Run("node", "rm", "--force", second.Name)
	c.Controller.Stop()
	c.StartController()
	c.AwaitNode(first, true)
	c.Join(second)
	c.Run("controller", "confirm")
	c.Run("restore", "-p", "shop", "--yes")

	for path, want := range map[string]string{"/rows/orders": "three orders", "/page": "the page", "/run/secrets/KEY": "hunter2"} {
		c.Eventually("the shop to serve "+path, func() error { return file(http.MethodGet, path, "", want) })
	}
	if pebble.Issued() != 1 {
		t.Errorf("%d certificates were issued, so the first did not come back", pebble.Issued())
	}
}

func TestOneNodeWithNoAddressStoresItsOwnBackups(t *testing.T) {
	t.Parallel()
	c := cluster.New(t, 1)
	node := c.Nodes[0]
	c.StartController("--agent")
	c.AwaitNode(node, true)
	c.Deploy("shop", `{services: {db: {image: "app:1", volumes: ["rows:/rows"]}}, volumes: {rows: {}}}`)
	key := c.InitBackups("node:" + node.Name)
	c.Run("backup", "run", "-p", "shop")
	c.Says(c.Run("status", "-p", "shop").Stdout, "own node")
	c.Fails(c.Try("node", "rm", node.Name), "stores the backups")

	shown := strings.Fields(c.Run("backup", "password", "-p", "shop").Stdout)
	byHand := node.Command(t.Context(), "restic", "--no-cache", "-r", filepath.Join(c.ControllerDir, "agent", shown[0]), "snapshots")
	byHand.Env = append(byHand.Env, "RESTIC_PASSWORD="+shown[1])
	listing, err := byHand.CombinedOutput()
	must(t, err)
	c.Says(string(listing), "2 snapshots")
	runs := c.Runs("shop")

	c.Controller.Kill()
	entries, err := os.ReadDir(c.ControllerDir)
	must(t, err)
	for _, entry := range entries {
		if entry.Name() != "agent" {
			must(t, os.RemoveAll(filepath.Join(c.ControllerDir, entry.Name())))
		}
	}
	const otherKey = "AGE-SECRET-KEY-1GFPYYSJZGFPYYSJZGFPYYSJZGFPYYSJZGFPYYSJZGFPYYSJZGFPQ4EGAEX"
	c.Fails(tugdRestore(t, c, "", nil, "--from", "node:"+node.Name), "TUG_RECOVERY_KEY")
	c.Fails(tugdRestore(t, c, otherKey, nil, "--from", "node:"+node.Name), "does not open")
	must(t, tugdRestore(t, c, "", []string{"TUG_RECOVERY_KEY=" + key}, "--from", "node:"+node.Name).Err())
	c.StartController()
	c.AwaitText(c.Controller.Output, "connected to a controller")
	c.Run("controller", "confirm")
	c.Restarted("shop", runs)
	c.Run("backup", "run", "-p", "shop")
}
