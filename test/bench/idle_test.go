package bench

import (
	"net/http"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/prometheus/procfs"

	"github.com/tugctl/tug/test/internal/cluster"
	"github.com/tugctl/tug/test/internal/figures"
)

const (
	idleSettling = 5 * time.Second
	// idleWindow holds one of the agent's checks of every project.
	idleWindow  = time.Minute
	idleSamples = 6

	idleMegabytes = 120
	idlePercent   = 1
)

const idleProject = `
services:
  web:
    image: app:1
    x-tug:
      replicas: 2
      ingress: {host: site.example.com, port: 80, tls: "off"}
  db:
    image: app:1
`

// An idleServer is a whole cluster on one host.
type idleServer struct {
	name      string
	processes []procfs.Proc
}

// BenchmarkIdle measures every tugd process of a server that has a small project
// and no traffic: one whose agent is in its controller's process, and one where it is apart.
func BenchmarkIdle(b *testing.B) {
	servers := []idleServer{startIdleServer(b, "Agent in the controller", false), startIdleServer(b, "Agent apart", true)}
	time.Sleep(idleSettling)

	start := time.Now()
	before, peak := make([]float64, len(servers)), make([]float64, len(servers))
	for i, s := range servers {
		before[i] = processCPU(b, s.processes)
	}
	for range idleSamples {
		time.Sleep(idleWindow / idleSamples)
		for i, s := range servers {
			peak[i] = max(peak[i], processMegabytes(b, s.processes))
		}
	}
	var memory, cpu []*figures.Series
	for i, s := range servers {
		share := (processCPU(b, s.processes) - before[i]) / time.Since(start).Seconds()
		memory = append(memory, &figures.Series{Name: s.name, Unit: "MB", Values: []float64{peak[i]}})
		cpu = append(cpu, &figures.Series{Name: s.name, Unit: "% of a core", Values: []float64{100 * share}})
	}
	figures.Print(b, "Idle: the most memory (PSS) in a minute", memory...)
	for _, s := range memory {
		figures.Within(b, s, idleMegabytes)
	}
	figures.Print(b, "Idle: CPU time in that minute", cpu...)
	for _, s := range cpu {
		figures.Within(b, s, idlePercent)
	}
}

func startIdleServer(t testing.TB, name string, agentApart bool) idleServer {
	t.Helper()
	c := cluster.New(t, 1)
	n := c.Nodes[0]
	// With a file of its own, a server shares no pages with another's processes.
	tugd := filepath.Join(n.Dir, "tugd")
	program, err := os.ReadFile(cluster.TugdPath(t))
	must(t, err)
	must(t, os.WriteFile(tugd, program, 0o755))

	controller := []string{"controller", "--data-dir", c.ControllerDir, "--listen", c.Address()}
	node := []string{"--address", n.Address.String(), "--ingress"}
	// Besides the daemon, there are the ingress and the resolver.
	want := 3
	if !agentApart {
		controller = append(append(controller, "--agent"), node...)
	}
	n.Spawn(t, tugd, controller...)
	c.Eventually("the controller to answer", func() error { return c.Try("node", "ls").Err() })
	if agentApart {
		n.Spawn(t, tugd, append([]string{"agent", "--data-dir", n.AgentDir, "--join", c.Token()}, node...)...)
		want++
	}
	c.AwaitNode(n, true)
	c.Deploy("site", idleProject)
	browser := c.Browser(n, nil)
	must(t, browser.Expect(http.MethodGet, "http://site.example.com/", "", http.StatusOK, `"hostname"`))
	browser.Close()

	all, err := procfs.AllProcs()
	must(t, err)
	s := idleServer{name: name}
	for _, p := range all {
		if program, _ := p.Executable(); program == tugd {
			s.processes = append(s.processes, p)
		}
	}
	if len(s.processes) < want {
		t.Fatalf("%s: %d processes run tugd, want at least %d", name, len(s.processes), want)
	}
	return s
}
