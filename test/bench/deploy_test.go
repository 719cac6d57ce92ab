package bench

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/docker/docker/api/types/events"

	"github.com/tugctl/tug/test/internal/cluster"
	"github.com/tugctl/tug/test/internal/figures"
)

const (
	services     = 12
	deployRounds = 9
	// A change is so brief that it takes more of them to see past the noise.
	changesPerRound = 3
	// project is the name of the app under every subject.
	project = "twelve"
)

// A deployer is a way to run twelve services on one network.
type deployer interface {
	name() string
	// deploy gives the first service this version, and leaves the rest at 1.
	deploy(version int)
	// remove returns once the containers and the network are gone.
	remove()
}

// deployFigures are one deployer's.
type deployFigures struct {
	first, firstReturn, changed, changedReturn, unchanged *figures.Series
	// cpu is what a first deploy costs the machine, and tugdCPU how much of that Tug's daemons use.
	cpu, tugdCPU *figures.Series
}

// BenchmarkOneHost compares Tug with Docker Compose.
func BenchmarkOneHost(b *testing.B) {
	c := cluster.Start(b, 1)
	all := race(b, c, tugDeployer{c}, newComposeDeployer(b, c.Nodes[0]), engineDeployer{b, c.Nodes})
	tug, compose, engine := all[0], all[1], all[2]

	figures.Print(b, "12 services on 1 host, until all run", tug.first, compose.first, engine.first, tug.firstReturn)
	figures.AtMost(b, tug.first, compose.first, 0.8)
	figures.Ratio(tug.first, engine.first)
	figures.Print(b, "One of them changed, until it runs", tug.changed, compose.changed, tug.changedReturn)
	figures.AtMost(b, tug.changed, compose.changed, 1)
	figures.Print(b, "Nothing changed, until the command ends", tug.unchanged, compose.unchanged)
	figures.AtMost(b, tug.unchanged, compose.unchanged, 1.5)
}

// BenchmarkThreeHosts compares Tug with Swarm, and with the least that Docker needs.
func BenchmarkThreeHosts(b *testing.B) {
	c := cluster.Start(b, 3)
	all := race(b, c, tugDeployer{c}, stackDeployer{startSwarm(b, c)}, engineDeployer{b, c.Nodes})
	tug, swarm, engine := all[0], all[1], all[2]

	figures.Print(b, "12 services on 3 hosts, until all run", tug.first, swarm.first, engine.first, tug.firstReturn)
	figures.AtMost(b, tug.first, engine.first, 1.15)
	figures.AtMost(b, tug.first, swarm.first, 0.75)
	figures.Ratio(engine.first, swarm.first)
	figures.Print(b, "The CPU time of that", tug.cpu, tug.tugdCPU, swarm.cpu, engine.cpu)
	figures.Print(b, "One of them changed, until it runs", tug.changed, swarm.changed, tug.changedReturn)
	figures.AtMost(b, tug.changed, swarm.changed, 0.2)
}

// race has the deployers take turns on the same hosts. Another goes first in each round.
func race(t testing.TB, c *cluster.Cluster, deployers ...deployer) (all []deployFigures) {
	for _, d := range deployers {
		name, returns := d.name(), d.name()+", until the command ends"
		all = append(all, deployFigures{
			first: figures.Times(name), firstReturn: figures.Times(returns), changed: figures.Times(name), changedReturn: figures.Times(returns),
			unchanged: figures.Times(name), cpu: figures.Times(name), tugdCPU: figures.Times(name + ", in the controller and agents"),
		})
	}
	for round := range deployRounds {
		for turn := range deployers {
			i := (round + turn) % len(deployers)
			all[i].measure(t, c, deployers[i])
		}
	}
	return all
}

func (f deployFigures) measure(t testing.TB, c *cluster.Cluster, d deployer) {
	defer d.remove()
	tugd, err := daemons(c)
	must(t, err)
	quieten()
	cpu, tugdCPU := machineCPU(t), processCPU(t, tugd)
	until, returned := timeUntil(t, c.Nodes, events.ActionStart, services, func() { d.deploy(1) })
	f.cpu.Add(machineCPU(t) - cpu)
	f.tugdCPU.Add(processCPU(t, tugd) - tugdCPU)
	f.first.AddTime(until)
	f.firstReturn.AddTime(returned)
	for _, n := range c.Nodes {
		if have := len(running(t, n)); have != services/len(c.Nodes) {
			t.Fatalf("%s runs %d of the %d containers on %s", d.name(), have, services, n.Name)
		}
	}
	if _, bare := d.(engineDeployer); bare {
		return
	}
	for version := 1; version <= changesPerRound; version++ {
		quieten()
		_, returned = timeUntil(t, c.Nodes, events.ActionStart, 0, func() { d.deploy(version) })
		f.unchanged.AddTime(returned)
		until, returned = timeUntil(t, c.Nodes, events.ActionStart, 1, func() { d.deploy(version + 1) })
		f.changed.AddTime(until)
		f.changedReturn.AddTime(returned)
	}
}

// composeFile is for Tug and Compose, which ignores x-tug. It deals the services out among the nodes.
func composeFile(nodes []*cluster.Node, version int) string {
	var file strings.Builder
	fmt.Fprintf(&file, "name: %s\nservices:\n", project)
	for i := range services {
		fmt.Fprintf(&file, "  %s:\n    image: %s\n    environment: [%s]\n", serviceName(i), cluster.Image, environment(i, version))
		if len(nodes) > 1 {
			fmt.Fprintf(&file, "    x-tug: {placement: {nodes: [%s]}}\n", nodes[i%len(nodes)].Name)
		}
	}
	return file.String()
}

func serviceName(i int) string { return "s" + strconv.Itoa(i) }

func environment(service, version int) string {
	if service > 0 {
		version = 1
	}
	return fmt.Sprint("VERSION=", version)
}
