package bench

import (
	"net/http"
	"os"
	"path/filepath"
	"sync/atomic"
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
	// These are for a server that has everything on.
	equippedMegabytes = 130
	equippedPercent   = 1.5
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

// equippedProject adds data to back up, and a nightly job.
const equippedProject = idleProject + `    volumes: [data:/data]
volumes:
  data:
jobs:
  nightly:
    image: app:1
    command: [exit, "0", "the job has run"]
    triggers:
      schedule: [{cron: "0 3 * * *"}]
`

// An idleServer is a whole cluster on one host.
type idleServer struct {
	name      string
	processes []procfs.Proc
	// megabytes and percent are its targets.
	megabytes, percent float64
	// check, if set, fails unless all that was switched on has been at work.
	check func()
}

// BenchmarkIdle measures every tugd process of a server that has a small project
// and no traffic: one whose agent is in its controller's process, and one where it is apart.
// It measures each again with a scheduled job, backups, an alert receiver and a heartbeat.
func BenchmarkIdle(b *testing.B) {
	servers := []idleServer{
		startIdleServer(b, "Agent in the controller", false, false),
		startIdleServer(b, "Agent apart", true, false),
		startIdleServer(b, "Agent in the controller, everything on", false, true),
		startIdleServer(b, "Agent apart, everything on", true, true),
	}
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
	for i, s := range servers {
		figures.Within(b, memory[i], s.megabytes)
	}
	figures.Print(b, "Idle: CPU time in that minute", cpu...)
	for i, s := range servers {
		figures.Within(b, cpu[i], s.percent)
	}
	for _, s := range servers {
		if s.check != nil {
			s.check()
		}
	}
}

// equip switches everything on, and uses it once, so that the server holds what it would after a night.
func equip(t testing.TB, c *cluster.Cluster) (check func()) {
	t.Helper()
	n := c.Nodes[0]
	listener, err := n.Listen("tcp", n.Address.String()+":0")
	must(t, err)
	var heartbeats atomic.Int64
	receiver := &http.Server{Handler: http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/heartbeat" {
			heartbeats.Add(1)
		}
	})}
	go func() { _ = receiver.Serve(listener) }()
	t.Cleanup(func() { _ = receiver.Close() })
	url := "http://" + listener.Addr().String()
	c.Run("alert", "add", "ops", url+"/alerts")
	c.Run("alert", "test", "ops")
	c.Run("alert", "add", "monitor", url+"/heartbeat", "--heartbeat")
	c.InitBackups(filepath.Join(n.Dir, "backups"))
	c.Deploy("site", equippedProject)
	c.Run("backup", "run", "-p", "site")
	c.Run("job", "run", "-p", "site", "nightly")
	return func() {
		c.Says(c.Run("job", "logs", "-p", "site", "nightly").Stdout, "the job has run")
		history := func() string { return c.Run("stats", "-p", "site", "--since", "1h").Stdout }
		c.AwaitText(history, "site.example.com/")
		c.Says(history(), "memory", n.Name)
		if heartbeats.Load() == 0 {
			t.Error("no heartbeat has come")
		}
	}
}

func startIdleServer(t testing.TB, name string, agentApart, equipped bool) idleServer {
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
	s := idleServer{name: name, megabytes: idleMegabytes, percent: idlePercent}
	if equipped {
		s.megabytes, s.percent, s.check = equippedMegabytes, equippedPercent, equip(t, c)
	} else {
		c.Deploy("site", idleProject)
	}
	browser := c.Browser(n, nil)
	must(t, browser.Expect(http.MethodGet, "http://site.example.com/", "", http.StatusOK, `"hostname"`))
	browser.Close()

	all, err := procfs.AllProcs()
	must(t, err)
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
