package scale

import (
	"context"
	"flag"
	"fmt"
	"net/netip"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/compat"
	"github.com/tugctl/tug/internal/link"
	"github.com/tugctl/tug/internal/pki"
	"github.com/tugctl/tug/test/hosts"
)

var nodeCount = flag.Int("nodes", 1000, "the size of the large cluster; the targets are for the default")

const (
	// patience bounds every wait.
	patience = 90 * time.Second

	ingressNodes  = 2
	joiningAtOnce = 20
)

// cluster is controllers, simulated nodes and an operator.
type cluster struct {
	t           testing.TB
	controllers []*controller
	agents      []*agent
	conn        *grpc.ClientConn
	operator    tugv1.OperatorServiceClient
	// stop ends it all before the test does.
	stop func()

	life    context.Context
	running sync.WaitGroup
}

// start returns a cluster without nodes.
func start(t testing.TB, controllers int) *cluster {
	t.Helper()
	c := &cluster{t: t}
	for i := range controllers {
		// No client's port is on these addresses, so a controller that restarts finds its own still free.
		flags := []string{"--listen", fmt.Sprintf("127.0.0.%d:0", 2+i)}
		if i > 0 {
			token, err := tugv1.NewControllerServiceClient(c.conn).CreateControllerToken(t.Context(), &tugv1.CreateControllerTokenRequest{})
			must(t, err)
			flags = append(flags, "--join", token.Token)
			must(t, c.conn.Close())
		}
		newest := startController(t, t.TempDir(), flags...)
		conn, err := link.Dial(newest.admin)
		must(t, err)
		c.controllers, c.conn, c.operator = append(c.controllers, newest), conn, tugv1.NewOperatorServiceClient(conn)
	}
	life, end := context.WithCancel(t.Context())
	c.life, c.stop = life, func() {
		end()
		for _, ctl := range c.controllers {
			ctl.stop()
		}
		c.running.Wait()
		_ = c.conn.Close()
	}
	t.Cleanup(c.stop)
	return c
}

// hello describes the node of that number. The first few run the ingress, and every tenth can take a database.
func hello(number int) *tugv1.Node {
	address := netip.AddrFrom4([4]byte{10, 1, byte(number / 250), byte(1 + number%250)}).String()
	node := &tugv1.Node{
		Name: fmt.Sprintf("node%04d", number), Address: address, Addresses: []string{address}, RoutedPrefixes: []string{"10.1.0.0/16", "172.17.0.0/16"},
		Labels: []string{fmt.Sprint("zone=", number%3)}, Version: "simulated", DockerVersion: "28.5.2", Architecture: "amd64", Mtu: 1500,
		Level: compat.Level, IngressLevel: compat.Level,
		Capacity: &tugv1.Capacity{Millicores: 8000, Memory: 32 << 30},
	}
	if number < ingressNodes {
		node.Ingress, node.HttpListen, node.HttpsListen = true, "0.0.0.0:80", "0.0.0.0:443"
	}
	if number%10 == 9 {
		node.Labels = append(node.Labels, "ssd")
	}
	return node
}

// join adds nodes, and returns when each has its session.
func (c *cluster) join(nodes int) {
	c.t.Helper()
	created, err := c.operator.CreateNodeToken(c.life, &tugv1.CreateNodeTokenRequest{})
	must(c.t, err)
	token, err := pki.ParseToken(created.Token)
	must(c.t, err)
	var joining errgroup.Group
	joining.SetLimit(joiningAtOnce)
	added := make([]*agent, nodes)
	for i := range added {
		joining.Go(func() (err error) {
			if added[i], err = join(c.life, token, hello(len(c.agents)+i)); err == nil {
				c.running.Go(func() { added[i].stayConnected(c.life) })
			}
			return err
		})
	}
	must(c.t, joining.Wait())
	c.agents = append(c.agents, added...)
	c.awaitSessions(time.Time{})
}

// awaitSessions waits until every agent has had its first plans after some time, and returns when the last did.
func (c *cluster) awaitSessions(after time.Time) time.Time {
	c.t.Helper()
	hosts.Eventually(c.t, patience, "every agent to connect", func() error {
		for _, a := range c.agents {
			if !a.now().syncedAt.After(after) {
				return fmt.Errorf("%s has not", a.hello.Name)
			}
		}
		return nil
	})
	return c.total().syncedAt
}

// total adds up the agents' counts, and has the latest of their times.
func (c *cluster) total() (sum tally) {
	for _, a := range c.agents {
		one := a.now()
		sum = tally{
			sessions: sum.sessions + one.sessions, syncedAt: later(sum.syncedAt, one.syncedAt),
			plans: sum.plans + one.plans, answeredAt: later(sum.answeredAt, one.answeredAt),
			started: sum.started + one.started, stopped: sum.stopped + one.stopped,
		}
	}
	return sum
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
