package e2e

import (
	"os"
	"testing"

	"github.com/docker/docker/api/types/volume"

	"github.com/tugctl/tug/test/internal/cluster"
)

// TestDataMovesByHand follows the manual's steps for data that Tug does not move.
func TestDataMovesByHand(t *testing.T) {
	t.Parallel()
	const name = "tug_shop_data"
	c := cluster.Start(t, 3)
	c.Deploy("shop", shop)
	c.Put(dbFile, "row 1")
	moved := edit(shop, "[host2]", "[host3]")
	c.Fails(c.TryDeploy("shop", moved), "cannot leave the volume", "tugctl deploy --move-data")

	c.Run("scale", "-p", "shop", "db=0")
	old, err := c.Nodes[1].Docker.VolumeInspect(t.Context(), name)
	must(t, err)
	created, err := c.Nodes[2].Docker.VolumeCreate(t.Context(), volume.CreateOptions{Name: name})
	must(t, err)
	must(t, os.CopyFS(created.Mountpoint, os.DirFS(old.Mountpoint)))
	c.Run("volume", "rm", "--forget", name)
	c.Deploy("shop", moved)

	c.Container(c.Nodes[2], "shop", "db")
	c.AwaitAnswer(edit(dbFile, c.Nodes[1].Address.String(), c.Nodes[2].Address.String()), "row 1")
	if entries, err := os.ReadDir(old.Mountpoint); len(entries) == 0 {
		t.Errorf("the old copy is gone: %v", err)
	}
}
