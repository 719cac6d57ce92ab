package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tugctl/tug/test/internal/cluster"
)

// alertReceiver keeps the messages that it gets, as "KIND STATUS" and whole.
type alertReceiver struct {
	url string

	mu         sync.Mutex
	got        []string
	bodies     string
	heartbeats int
}

func startAlertReceiver(t *testing.T, on *cluster.Node) *alertReceiver {
	listener, err := on.Listen("tcp", net.JoinHostPort(on.Address.String(), "0"))
	must(t, err)
	r := &alertReceiver{url: "http://" + listener.Addr().String() + "/hunter2"}
	server := &http.Server{Handler: r, ReadHeaderTimeout: time.Minute}
	go func() { _ = server.Serve(listener) }() // It returns once it is closed.
	t.Cleanup(func() { _ = server.Close() })
	return r
}

func (r *alertReceiver) ServeHTTP(_ http.ResponseWriter, request *http.Request) {
	body, _ := io.ReadAll(request.Body)
	var m struct {
		Status string
		Alert  struct{ Kind string }
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if json.Unmarshal(body, &m) != nil {
		r.heartbeats++
		return
	}
	r.got, r.bodies = append(r.got, m.Alert.Kind+" "+m.Status), r.bodies+string(body)+"\n"
}

// await waits until these are all the messages so far, in any order. It returns their bodies.
func (r *alertReceiver) await(c *cluster.Cluster, want ...string) (bodies string) {
	c.Eventually(fmt.Sprint("the messages ", want), func() error {
		r.mu.Lock()
		defer r.mu.Unlock()
		if bodies = r.bodies; r.heartbeats == 0 || !slices.Equal(slices.Sorted(slices.Values(r.got)), slices.Sorted(slices.Values(want))) {
			return fmt.Errorf("got %d heartbeats and\n%s", r.heartbeats, bodies)
		}
		return nil
	})
	return bodies
}

func TestAFullDiskALostNodeAndACrashLoopEachGiveOneAlertAndOneAllClear(t *testing.T) {
	t.Parallel()
	c := cluster.New(t, 3)
	first, lost := c.Nodes[0], c.Nodes[1]
	disk := first.SmallDisk(t, "controller", 256<<20)
	c.StartController()
	c.Join(c.Nodes...)
	receiver := startAlertReceiver(t, first)
	must(t, c.TryWith(receiver.url+"\r\n", "alert", "add", "ops", "-").Err())
	c.Run("alert", "add", "monitor", receiver.url, "--heartbeat")
	c.Run("alert", "test")

	const projects = 2
	replicas := sized(4, 50)
	for i := range projects {
		c.Deploy(fmt.Sprint("shop", i), fmt.Sprintf(
			"services: {web: {image: 'app:1', x-tug: {replicas: %d, placement: {nodes: [host2]}}}}", replicas/projects))
	}
	c.Deploy("blog", `
services:
  web:
    image: app:1
    restart: always
    x-tug: {replicas: 2, placement: {nodes: [host3]}}
`)
	c.Says(c.Run("status", "--all", "--check").Stdout, "Nothing is wrong")

	// The controller cannot start on its full disk, and tells of that once.
	c.Controller.Kill()
	disk.Fill(t)
	for range 2 {
		p := c.Tugd(first, "controller", "--data-dir", c.ControllerDir, "--listen", c.Address())
		c.AwaitText(p.Output, "no space left")
		p.Kill()
	}
	sent := []string{"test test", "disk firing"}
	receiver.await(c, sent...)
	disk.Free(t)
	c.StartController()
	c.AwaitNode(lost, true)

	lost.Partition(t)
	stopCrashing := keepKilling(t, c, c.Nodes[2], "blog")
	c.Eventually("the crash loop and the lost node to be told", func() error {
		receiver.mu.Lock()
		defer receiver.mu.Unlock()
		if !slices.Contains(receiver.got, "crash firing") || !slices.Contains(receiver.got, "node firing") {
			return fmt.Errorf("got %s", receiver.bodies)
		}
		return nil
	})
	stopCrashing()
	c.Fails(c.Try("status", "-p", "shop0", "--check"))
	c.Says(c.Run("status", "--all").Stdout, "Alerts:", "the node host2 is lost", "web of blog keeps crashing")
	lost.Heal(t)
	c.Run("restart", "-p", "blog")

	bodies := receiver.await(c, append(sent, "disk resolved", "node firing", "node resolved", "crash firing", "crash resolved")...)
	c.Says(bodies, fmt.Sprintf("It ran %d replicas", replicas), "Projects: shop0, shop1", "on host1, ")
	c.Run("status", "--all", "--check")
	if shown := bodies + c.Run("alert", "ls").Stdout + c.Controller.Output(); strings.Contains(shown, "hunter2") {
		t.Errorf("the URL is shown in %s", shown)
	}
}

// keepKilling kills a project's containers on a node whenever they run, until the test ends or stop is called.
func keepKilling(t *testing.T, c *cluster.Cluster, n *cluster.Node, project string) (stop func()) {
	containers := c.Containers(n, project)
	done := make(chan struct{})
	var killing sync.WaitGroup
	killing.Go(func() {
		for tick := time.Tick(time.Second); ; {
			for _, container := range containers {
				_ = n.Docker.ContainerKill(t.Context(), container.ID, "KILL") // It fails for one that is down.
			}
			select {
			case <-tick:
			case <-done:
				return
			}
		}
	})
	stop = sync.OnceFunc(func() {
		close(done)
		killing.Wait()
	})
	t.Cleanup(stop)
	return stop
}
