package e2e

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/tugctl/tug/test/internal/cluster"
)

func TestTheLogOfACrashOutlivesTheNextDeploy(t *testing.T) {
	t.Parallel()
	const (
		broken = "services:\n  web:\n    image: app:1\n    command: [exit, \"3\", out of luck]\n"
		fixed  = "services:\n  web:\n    image: app:1\n    command: [sleep]\n"
	)
	c := cluster.New(t, 1)
	node := c.Nodes[0]
	c.StartController()
	c.Join(node)
	prints := func(want string, flags ...string) {
		t.Helper()
		c.Eventually("the logs", func() error {
			result := c.Try(append([]string{"logs", "-p", "shop"}, flags...)...)
			if result.Stdout != want {
				return fmt.Errorf("want %q, got %s", want, result)
			}
			return result.Err()
		})
	}
	const crash, sleep = "web-1 | out of luck\n", "web-1 | app sleeping\n"

	c.Fails(c.TryDeploy("shop", broken), "out of luck")
	c.Deploy("shop", fixed)
	prints(crash+sleep, "--tail", "2")
	prints(sleep, "--release", "2")
	prints(crash, "--search", "LUCK", "--tail", "1", "web")

	c.Run("rm", "-p", "shop")
	prints(crash+sleep, "--tail", "2")
	c.Deploy("shop", fixed)
	prints(sleep)
	c.Run("rm", "-p", "shop")

	folders := func() []string {
		found, _ := filepath.Glob(filepath.Join(node.AgentDir, "logs", "shop@*"))
		return found
	}
	node.Agent.Stop()
	c.AwaitNode(node, false)
	c.Fails(c.Try("logs", "-p", "shop"), "Cannot list the logs on host1")
	c.Run("rm", "-p", "shop", "--volumes", "--yes")
	if len(folders()) != 2 {
		t.Errorf("the node that is down has %q", folders())
	}
	c.StartAgent(node)
	c.Eventually("the logs to be deleted", func() error {
		if left := folders(); len(left) > 0 {
			return fmt.Errorf("%q are left", left)
		}
		return nil
	})
	c.Fails(c.Try("logs", "-p", "shop"), "there is no project")
}
