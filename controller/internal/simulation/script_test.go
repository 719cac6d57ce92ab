package simulation

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/proto"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

const (
	// shop is the one project of a scenario.
	shop = "shop"
	// timings is how often each scenario runs, each time with other delays in the agents.
	timings = 4

	releaseTimeout = time.Minute
	// untilHealed outlasts any scenario.
	untilHealed = time.Hour

	ruleScenario = "the scenario"
)

// scenario is a history that is written by hand. Every checker runs all through it.
type scenario struct {
	w *world
	// networkMode is that of the files that are deployed.
	networkMode tugv1.NetworkMode
	invariants  []condition
}

// runScenario runs a script. It then ends all faults, and checks that the cluster converges and can be emptied.
// A failure, or -v, prints the trace without its hashes.
func runScenario(t *testing.T, script func(*scenario)) {
	t.Parallel()
	for seed := uint64(1); seed <= timings; seed++ {
		runTiming(t, seed, script)
	}
}

// runTiming is runScenario for one seed.
func runTiming(t *testing.T, seed uint64, script func(*scenario)) {
	synctest.Test(t, func(t *testing.T) {
		s := &scenario{w: newWorld(t, seed), networkMode: tugv1.NetworkMode_NETWORK_MODE_OVERLAY}
		defer func() {
			for line := range strings.Lines(s.w.trace.String()) {
				if (t.Failed() || testing.Verbose()) && !strings.Contains(line, " is stored: ") && !strings.Contains(line, " gets a plan ") {
					fmt.Fprint(t.Output(), line)
				}
			}
			s.w.control.stopControllers()
		}()
		script(s)
		s.w.endFaults()
		s.w.removeAll()
	})
}

// startNodes starts the nodes a, b, c and so on. Node a has the ingress.
func (s *scenario) startNodes(count int) {
	for range count {
		s.w.addMachine()
	}
	s.wait(3 * time.Second)
}

// startNodesWithMemory starts one node for each amount. Services then reserve what memoryOf says.
func (s *scenario) startNodesWithMemory(amounts ...uint64) {
	s.w.reservations, s.w.generator.reservations = true, true
	for _, memory := range amounts {
		s.w.addMachine().hello.Capacity = &tugv1.Capacity{Memory: memory}
	}
	s.wait(3 * time.Second)
}

// file returns the project with these services.
func (s *scenario) file(services ...*tugv1.Service) *tugv1.Project {
	file := &tugv1.Project{
		Name: shop, NetworkMode: s.networkMode, Networks: []*tugv1.Network{{Name: "tug_" + shop, Key: "default"}},
		Backup: backupPolicy(),
	}
	for _, service := range services {
		file.Services = append(file.Services, s.w.generator.withReservation(service))
		if model.HasData(service) {
			file.Volumes = []*tugv1.Volume{{Name: volumeOf(shop), Key: "data"}}
		}
	}
	slices.SortFunc(file.Services, func(a, b *tugv1.Service) int { return strings.Compare(a.Name, b.Name) })
	model.SetKinds(file)
	return file
}

// startDeploy returns once the leader has accepted the file.
func (s *scenario) startDeploy(file *tugv1.Project) *tugv1.DeployResponse {
	s.w.files[shop] = file
	response := s.w.deployWithin(s.w.leader, file, releaseTimeout)
	if response == nil {
		s.w.fail(ruleScenario, "the deploy is refused")
	}
	return response
}

// deploy returns once the release has succeeded.
func (s *scenario) deploy(file *tugv1.Project) {
	s.waitUntil(releaseSucceeded(s.startDeploy(file).Release.Number))
}

// leaveData adds `--leave-data` to every later deploy.
func (s *scenario) leaveData(services ...string) { s.w.leftData = services }

func (s *scenario) labelSSD(nodes ...string) {
	for _, node := range nodes {
		s.w.toggleLabel(s.w.leader, s.w.machine(node))
	}
}

func (s *scenario) drain(node string) { s.w.setDraining(s.w.leader, s.w.machine(node), true) }

// removeNode is `node rm --force`.
func (s *scenario) removeNode(node string) { s.w.removeNode(s.w.leader, s.w.machine(node), true) }

// cutOff parts nodes from the controllers and from each other, and leaves their containers running. Like every fault, it lasts until heal.
func (s *scenario) cutOff(nodes ...string) {
	for _, node := range nodes {
		s.w.note("%s is cut off", node)
		s.w.machine(node).cutUntil = time.Now().Add(untilHealed)
	}
}

func (s *scenario) powerOff(node string) {
	s.w.note("%s is down", node)
	s.w.machine(node).powerOff(time.Now().Add(untilHealed))
}

// freeze stops a node's agent, and leaves its containers as they are.
func (s *scenario) freeze(node string) {
	s.w.note("%s is frozen", node)
	s.w.machine(node).frozenUntil = time.Now().Add(untilHealed)
}

// blockPort drops the overlay's packets to a node.
func (s *scenario) blockPort(node string) {
	for _, from := range s.w.machines {
		s.blockPath(from.name, node)
	}
}

// blockPath drops the overlay's packets in one direction. Healing the receiver ends that.
func (s *scenario) blockPath(from, to string) {
	s.w.note("%s is deaf to %s", to, from)
	s.w.machine(to).block(s.w.machine(from), time.Now().Add(untilHealed))
}

// lie has a node's agent report that all its peers answer, or that none does.
func (s *scenario) lie(node string, claimsReach bool) {
	s.w.note("%s reports falsely; claims reach: %t", node, claimsReach)
	s.w.machine(node).liesUntil, s.w.machine(node).claimsReach = time.Now().Add(untilHealed), claimsReach
}

// hangStarts keeps the containers that start on a node from getting ready.
func (s *scenario) hangStarts(node string) {
	s.w.note("starts hang on %s", node)
	s.w.machine(node).hangUntil = time.Now().Add(untilHealed)
}

// enableIngress restarts a node's agent with an ingress.
func (s *scenario) enableIngress(node string) {
	s.w.note("%s restarts with an ingress", node)
	m := s.w.machine(node)
	m.hello = proto.CloneOf(m.hello)
	m.hello.Ingress, m.link = true, nil
}

// killLeader leaves the cluster without a leader for some time.
func (s *scenario) killLeader(leaderless time.Duration) {
	s.w.note("%s is killed", s.w.leader.name)
	s.w.control.electAt = time.Now().Add(leaderless)
	s.w.control.call(s.w.leader.kill)
}

// breakRegistry fails every image fetch on these nodes.
func (s *scenario) breakRegistry(nodes ...string) {
	for _, node := range nodes {
		s.w.note("%s is without a registry", node)
		s.w.machine(node).noRegistryUntil = time.Now().Add(untilHealed)
	}
}

func (s *scenario) heal(nodes ...string) {
	for _, node := range nodes {
		s.w.note("the faults of %s end", node)
		s.w.machine(node).endFaults()
	}
}

func (s *scenario) wait(d time.Duration) {
	for range d / tick {
		s.w.run(tick)
		s.expect(s.invariants...)
	}
}

// waitUntil allows enough time for a release to time out.
func (s *scenario) waitUntil(c condition) { s.expectWithin(2*releaseTimeout, c) }

func (s *scenario) expectWithin(d time.Duration, c condition) {
	for deadline := time.Now().Add(d); !c.holds(s.w) && time.Now().Before(deadline); {
		s.wait(tick)
	}
	s.expect(c)
}

func (s *scenario) expect(conditions ...condition) {
	for _, c := range conditions {
		if !c.holds(s.w) {
			s.w.fail(ruleScenario, "expected that %s", c.text)
		}
	}
}

// expectFromNowOn checks a condition at every tick until the script ends.
func (s *scenario) expectFromNowOn(c condition) {
	s.expect(c)
	s.invariants = append(s.invariants, c)
}
