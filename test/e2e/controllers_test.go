package e2e

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/pki"
	"github.com/tugctl/tug/test/internal/cluster"
)

// gated is a release that stays half done until its gate has the file /open.
const gated = `
services:
  gate:
    image: app:1
    environment: {VERSION: v1}
    ports: ["8080:80"]
    x-tug:
      placement: {nodes: [host2]}
      health: {type: http, path: "/file?path=/open", interval: 200ms, start_period: 90s}
  web:
    image: app:1
    environment: {VERSION: v1}
    ports: ["8081:80"]
    depends_on: {gate: {condition: service_healthy}}
    x-tug:
      placement: {nodes: [host3]}
`

func TestAnotherControllerFinishesTheReleaseOfAKilledOrFrozenLeader(t *testing.T) {
	t.Parallel()
	c := cluster.Start(t, 3)
	// The nodes and this copy of the credential know only the first controller, and must learn the others.
	laptop := c.Write("operator", "admin.yaml", "")
	credential, err := pki.LoadCredential(c.Admin())
	must(t, err)
	must(t, os.Remove(laptop))
	must(t, credential.Save(laptop))
	all := c.Grow(c.Nodes[1:]...)
	c.Says(c.Run("controller", "ls", "--config", laptop).Stdout, "host1  leader", "host2  standby", "host3  standby")
	gate, web := fmt.Sprintf("http://%s:8080/", c.Nodes[1].Address), fmt.Sprintf("http://%s:8081/", c.Nodes[2].Address)

	releaseThrough := func(version string, leader *cluster.Controller, signal syscall.Signal) {
		t.Helper()
		deploy := c.Background(c.DeployArgs("gated", strings.ReplaceAll(gated, "v1", version), "--config", laptop)...)
		c.AwaitAnswer(gate, `"version":"`+version+`"`)
		leader.Process.Signal(signal)
		struck := time.Now()
		c.Run("node", "ls", "--config", laptop)
		t.Logf("with the leader %v, a command was answered after %v", signal, time.Since(struck).Round(100*time.Millisecond))
		c.Put(gate+"file?path=/open", "")
		if code := deploy.ExitCode(); code != 0 {
			t.Fatalf("deploy exited with %d:\n%s", code, deploy.Output())
		}
		c.Answers(web, `"version":"`+version+`"`)
	}

	releaseThrough("v1", all[0], syscall.SIGKILL)
	c.Says(c.Run("controller", "ls").String(), "host1  down", "2 of 3 controllers are up")
	c.Restart(all[0])

	// The operator's first address is now a standby's, so this deploy watches through a relay.
	frozen := c.AwaitControllers(all...)
	releaseThrough("v2", frozen, syscall.SIGSTOP)
	runs, history := c.Runs("gated"), &tugv1.ListReleasesResponse{}
	c.JSON(history, "history", "-p", "gated")
	successor := c.AwaitControllers(slices.DeleteFunc(slices.Clone(all), func(ctl *cluster.Controller) bool { return ctl == frozen })...)

	// It wakes in the belief that release 2 is under way, and that every node has fallen silent.
	frozen.Process.Signal(syscall.SIGCONT)
	if leader := c.AwaitControllers(all...); leader != successor {
		t.Errorf("%s leads, and should have left that to %s", leader.Node.Name, successor.Node.Name)
	}
	c.Restarted("gated", runs)
	after := &tugv1.ListReleasesResponse{}
	if c.JSON(after, "history", "-p", "gated"); !proto.Equal(history, after) || len(after.Releases) != 2 {
		t.Errorf("the history went from %v to %v", history, after)
	}
}
