package scale

import (
	"fmt"
	"net"
	"slices"
	"testing"
	"time"

	"google.golang.org/grpc"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/test/hosts"
	"github.com/tugctl/tug/test/internal/figures"
)

// verdict is longer than a leader takes to give up a node that it has heard, and hears no more.
const verdict = 7 * time.Second

// leader waits until every controller is up, and returns the one that leads, with its index.
func (c *cluster) leader() (index int, leader *tugv1.Controller) {
	c.t.Helper()
	hosts.Eventually(c.t, patience, "every controller to be up", func() error {
		list, err := tugv1.NewControllerServiceClient(c.conn).ListControllers(c.life, &tugv1.ListControllersRequest{}, grpc.WaitForReady(true))
		for _, listed := range list.GetControllers() {
			if listed.State == tugv1.ControllerState_CONTROLLER_STATE_LEADER {
				leader = listed
			} else if listed.State != tugv1.ControllerState_CONTROLLER_STATE_STANDBY {
				return fmt.Errorf("%s is %v", listed.Name, listed.State)
			}
		}
		return err
	})
	return slices.IndexFunc(c.controllers, func(ctl *controller) bool { return slices.Contains(leader.Addresses, ctl.address()) }), leader
}

// checkServing fails unless the leader has heard from every replica, and waits for nothing.
func (c *cluster) checkServing() {
	c.t.Helper()
	list, err := c.operator.ListProjects(c.life, &tugv1.ListProjectsRequest{})
	must(c.t, err)
	replicas := 0
	for _, project := range list.Projects {
		if replicas += len(project.Replicas); len(project.WaitingFor) > 0 {
			c.t.Fatalf("%s waits for %q", project.Name, project.WaitingFor)
		}
	}
	if want := len(c.agents) * replicasPerNode; replicas != want {
		c.t.Fatalf("the leader lists %d replicas, want %d", replicas, want)
	}
}

// BenchmarkLeaderChange kills the leader of three controllers in a full cluster, and starts it again after each round.
func BenchmarkLeaderChange(b *testing.B) {
	c := start(b, 3)
	c.join(*nodeCount)
	c.fill()
	first, all, settled := figures.Times("The first agent is back"), figures.Times("All are back"), figures.Times("All plans are acknowledged")
	before := c.total()
	for range rounds {
		i, leader := c.leader()
		killedAt := time.Now()
		c.controllers[i].kill()
		last := c.awaitSessions(killedAt)
		earliest := slices.MinFunc(c.agents, func(a, b *agent) int { return a.now().syncedAt.Compare(b.now().syncedAt) })
		first.AddTime(earliest.now().syncedAt.Sub(killedAt))
		all.AddTime(last.Sub(killedAt))
		time.Sleep(verdict)
		settled.AddTime(c.rest().Sub(killedAt))
		c.checkServing()

		_, peerPort, err := net.SplitHostPort(leader.PeerAddress)
		must(b, err)
		c.controllers[i] = startController(b, c.controllers[i].dir, "--listen", c.controllers[i].address(), "--peer-port", peerPort)
	}
	figures.Print(b, fmt.Sprint(*nodeCount, " agents in a full cluster, from the leader's death"), first, all, settled)
	after := c.total()
	fmt.Printf("Containers started: %d; stopped: %d; target: none\n", after.started-before.started, after.stopped-before.stopped)
	if after.started != before.started || after.stopped != before.stopped {
		b.Error("a change of leader has restarted or moved containers")
	}
	c.checkNoneOffline()
	// With a thousand handshakes at once, an agent can run out of patience just as its session opens.
	fmt.Printf("Agents that had to connect a second time: %d of %d\n", after.sessions-before.sessions-rounds*len(c.agents), rounds*len(c.agents))
}
