package e2e

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/tugctl/tug/test/internal/cluster"
)

func TestANodeBesideItsControllerThroughRemovalAndRestore(t *testing.T) {
	t.Parallel()
	c := cluster.New(t, 1)
	node, file := c.Nodes[0], filepath.Join(c.Nodes[0].Dir, "tug.backup")
	restore := func() {
		t.Helper()
		process := c.Tugd(node, "restore", file, "--data-dir", c.ControllerDir)
		if <-process.Done(); process.ExitCode() != 0 {
			t.Fatal(process.Output())
		}
	}
	c.StartController("--agent", "--address", node.Address.String())
	c.AwaitNode(node, true)
	c.Deploy("site", "services: {web: {image: 'app:1'}}")
	c.Run("controller", "backup", "--unencrypted", "-o", file)
	runs := c.Runs("site")

	t.Log("only the agent's folder survives: no new cluster is founded, and a restore restarts nothing")
	c.Controller.Kill()
	entries, err := os.ReadDir(c.ControllerDir)
	must(t, err)
	for _, entry := range entries {
		if entry.Name() != "agent" {
			must(t, os.RemoveAll(filepath.Join(c.ControllerDir, entry.Name())))
		}
	}
	c.Controller = c.Tugd(node, "controller", "--data-dir", c.ControllerDir, "--listen", c.Address(), "--agent")
	c.AwaitText(c.Controller.Output, "run `tugd restore` first")
	restore()
	c.StartController()
	c.AwaitText(c.Controller.Output, "connected to a controller")
	c.Run("controller", "confirm")
	c.Restarted("site", runs)

	t.Log("nothing survives: the controller stays up, so that the node's old name can be freed")
	c.Controller.Kill()
	must(t, os.RemoveAll(c.ControllerDir))
	restore()
	c.StartController()
	c.AwaitText(c.Controller.Output, "its controller goes on")
	c.Run("node", "rm", "--force", node.Name)
	c.Controller.Stop()
	c.StartController()
	c.AwaitNode(node, true)

	t.Log("a restart does not undo a removal, and a token does")
	c.Run("node", "rm", "--force", node.Name)
	token := c.Token()
	c.Controller.Stop()
	c.StartController()
	c.AwaitText(c.Controller.Output, "no longer a member")
	c.Controller.Stop()
	c.StartController("--agent-join", token)
	c.AwaitNode(node, true)
}
