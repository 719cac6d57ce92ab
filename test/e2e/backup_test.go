package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/docker/docker/api/types/volume"

	"github.com/tugctl/tug/test/internal/cluster"
)

const backedUp = `
services:
  web:
    image: app:1
    ports: ["8080:80"]
    volumes: ["./page:/page:ro"]
    secrets: [KEY]
    x-tug: {placement: {nodes: [host2]}}
secrets:
  KEY: {external: true}
`

const withVolume = `
services:
  db:
    image: app:1
    environment: {VERSION: one}
    volumes: ["rows:/rows"]
    x-tug: {placement: {nodes: [host2]}}
volumes:
  rows:
`

func TestARestoredControllerCarriesOn(t *testing.T) {
	t.Parallel()
	c := cluster.New(t, 2)
	lost, node := c.Nodes[0], c.Nodes[1]
	c.StartController()
	c.Join(node)
	must(t, c.TryWith("hunter2", "secret", "set", "-p", "site", "KEY").Err())
	c.Write("site", "page", "the old page")
	c.Deploy("site", backedUp)
	c.Deploy("shop", withVolume)
	file := filepath.Join(lost.Dir, "tug.backup")
	c.Fails(c.Try("controller", "backup", "-o", file), "tugctl backup key", "--unencrypted")
	key := c.Run("backup", "key").Stdout
	c.Says(c.Run("controller", "backup", "-o", file).Stderr, "Only the recovery key")

	c.Deploy("shop", edit(withVolume, "one", "two"))
	c.Deploy("blog", withVolume)
	runs := map[string]cluster.Runs{"site": c.Runs("site"), "shop": c.Runs("shop"), "blog": c.Runs("blog")}
	admin, err := os.ReadFile(c.Admin())
	must(t, err)
	c.Controller.Kill()
	must(t, os.RemoveAll(c.ControllerDir))

	// The new controller is on the other host. tugctl keeps its old credential, with the new address.
	dir, address := filepath.Join(node.Dir, "restored"), node.Address.String()+":7443"
	restore := node.Spawn(t, "env", "TUG_RECOVERY_KEY="+key, cluster.TugdPath(t), "restore", file, "--data-dir", dir)
	if <-restore.Done(); restore.ExitCode() != 0 {
		t.Fatal(restore.Output())
	}
	c.Says(restore.Output(), "tugd controller --data-dir '"+dir+"'", "tugctl controller confirm")
	must(t, os.Mkdir(c.ControllerDir, 0o700))
	must(t, os.WriteFile(c.Admin(), []byte(edit(string(admin), c.Address(), address)), 0o600))
	c.Tugd(node, "controller", "--data-dir", dir, "--listen", address)
	node.Agent.Stop()
	c.StartAgent(node, "--controller", address)
	c.Eventually("only the newer projects to be held", func() error {
		held := c.Try("controller", "confirm", "--dry-run")
		if !strings.Contains(held.Stdout, "\nshop ") || !strings.Contains(held.Stdout, "\nblog ") || strings.Contains(held.Stdout, "\nsite ") {
			return fmt.Errorf("%s", held)
		}
		return nil
	})
	for project, before := range runs {
		c.Restarted(project, before)
	}

	c.Run("controller", "confirm")
	c.Eventually("the nodes to run what the backup says", func() error {
		shop := c.Containers(node, "shop")
		if len(shop) != 1 || !shop[0].State.Running || !strings.Contains(fmt.Sprint(shop[0].Config.Env), "VERSION=one") || len(c.Runs("blog")) > 0 {
			return fmt.Errorf("shop runs as %v, and blog as %v", c.Runs("shop"), c.Runs("blog"))
		}
		return nil
	})
	c.Restarted("site", runs["site"])
	volumes, err := node.Docker.VolumeList(t.Context(), volume.ListOptions{})
	must(t, err)
	if len(volumes.Volumes) != 2 {
		t.Errorf("%d volumes are left, want those of shop and blog", len(volumes.Volumes))
	}

	// A node that never had the file or the secret can get them only from the restored controller.
	c.Join(lost)
	if moved := c.Deploy("site", edit(backedUp, "host2", "host1")); strings.Contains(moved.Stderr, "Uploaded") {
		t.Errorf("the file was not in the backup: %s", moved)
	}
	c.Answers("http://"+lost.Address.String()+":8080/file?path=/page", "the old page")
	c.Answers("http://"+lost.Address.String()+":8080/file?path=/run/secrets/KEY", "hunter2")
}
