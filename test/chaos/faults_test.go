package chaos

import (
	"slices"
	"syscall"
	"time"

	"github.com/tugctl/tug/test/hosts"
	"github.com/tugctl/tug/test/internal/cluster"
)

// A kind is one way to fail. What it declares of its target is all that the checkers allow for.
type kind struct {
	name   string
	target func(w *world, e *episode) *cluster.Node
	// strike starts the fault, and returns what ends it.
	strike  func(w *world, e *episode) (heal func())
	longest time.Duration
	// changes, if set, are the only ones that go with it.
	changes []change
	// step, if set, is where it strikes an operation on the ledger's data.
	step *step

	// silences: the controller stops hearing from the target's agent, or the agent from Docker.
	silences bool
	// unplugs: no packet reaches the target.
	unplugs bool
	// cutsPaths: the target's containers do not reach those of the episode's other host or, with none, of any.
	cutsPaths bool
	// stopsContainers: the target's containers end.
	stopsContainers bool
	// sparesNodes: it touches only controllers and the client.
	sparesNodes bool
	killsClient bool
}

// breaksCalls reports whether some container stops answering some caller. A silent agent alone does not do that.
func (k *kind) breaksCalls() bool { return k.unplugs || k.cutsPaths || k.stopsContainers }

const (
	briefly = 4 * time.Second
	// pastGrace is long enough for a node to be given up, and for another controller to take over.
	pastGrace = 10 * time.Second
	// pastNotice is long enough for the status to be held to a fault.
	pastNotice = 2 * noticeLimit
)

var kinds = append([]*kind{
	{name: "kill the leader", target: theLeader, strike: killController, longest: briefly, sparesNodes: true},
	{name: "kill the leader and the client", target: theLeader, strike: killController, longest: briefly, sparesNodes: true, killsClient: true, changes: []change{rollWeb}},
	{name: "freeze the leader", target: theLeader, strike: freezeController, longest: pastGrace, sparesNodes: true, changes: []change{rollWeb}},
	{name: "kill a standby", target: aStandby, strike: killController, longest: briefly, sparesNodes: true},
	{name: "freeze a standby", target: aStandby, strike: freezeController, longest: briefly, sparesNodes: true},
	{name: "fill a controller's disk", target: aController, strike: fillControllerDisk, longest: briefly, sparesNodes: true},
	{name: "kill every controller", strike: killControllers, longest: briefly, sparesNodes: true},
	{name: "kill an agent", target: aNode, strike: killAgent, longest: pastGrace, silences: true},
	{name: "freeze an agent", target: aNode, strike: freezeAgent, longest: pastGrace, silences: true},
	{name: "stop an agent", target: aNode, strike: stopAgent, longest: pastNotice, silences: true},
	{name: "drop packets one way", target: aNode, strike: blockOneWay, longest: pastNotice, silences: true, cutsPaths: true},
	{name: "block the overlay's port", target: aNode, strike: blockOverlay, longest: pastNotice, cutsPaths: true},
	{name: "fill an agent's disk", target: aNode, strike: fillAgentDisk, longest: briefly},
	{name: "cut off a host", target: aNode, strike: partition, longest: pastGrace, silences: true, unplugs: true},
	{name: "restart Docker", target: aNode, strike: restartDocker, silences: true, stopsContainers: true},
	{name: "cut a host's power", target: aNode, strike: cutPower, longest: 2 * briefly, silences: true, unplugs: true, stopsContainers: true},
	{name: "reboot with no controller", target: aNode, strike: rebootAlone, unplugs: true, stopsContainers: true, changes: []change{noChange}},
}, dataKinds()...)

func aNode(w *world, e *episode) *cluster.Node { return w.nodes[e.pick%len(w.nodes)] }

func aController(w *world, e *episode) *cluster.Node {
	return w.controllers[e.pick%len(w.controllers)].Node
}

func theLeader(w *world, _ *episode) *cluster.Node { return w.leader.Node }

func aStandby(w *world, e *episode) *cluster.Node {
	standbys := slices.DeleteFunc(slices.Clone(w.controllers), func(ctl *cluster.Controller) bool { return ctl == w.leader })
	return standbys[e.pick%len(standbys)].Node
}

func killController(w *world, e *episode) func() {
	ctl := w.controllerOn(e.target)
	ctl.Process.Kill()
	return func() { w.startController(ctl) }
}

func killControllers(w *world, _ *episode) func() {
	for _, ctl := range w.controllers {
		ctl.Process.Kill()
	}
	return func() {
		for _, ctl := range w.controllers {
			w.startController(ctl)
		}
	}
}

func killAgent(w *world, e *episode) func() {
	e.target.Agent.Kill()
	return func() { w.startAgent(e.target) }
}

func stopAgent(w *world, e *episode) func() {
	e.target.Agent.Stop()
	return func() { w.startAgent(e.target) }
}

func freeze(p *hosts.Process) func() {
	p.Signal(syscall.SIGSTOP)
	return func() { p.Signal(syscall.SIGCONT) }
}

func freezeController(w *world, e *episode) func() { return freeze(w.controllerOn(e.target).Process) }

func freezeAgent(_ *world, e *episode) func() { return freeze(e.target.Agent) }

func fillAgentDisk(w *world, e *episode) func() {
	disk := w.agentDisks[e.target]
	disk.Fill(w.t)
	return func() { disk.Free(w.t) }
}

// etcd ends its process when it cannot write, so this is the one fault after which a
// daemon may have exited. It is then started again, as its service manager would do.
func fillControllerDisk(w *world, e *episode) func() {
	disk, ctl := w.controllerDisks[e.target], w.controllerOn(e.target)
	disk.Fill(w.t)
	return func() {
		disk.Free(w.t)
		if exited(ctl.Process) {
			w.tally["controllers that exited on a full disk"]++
			w.startController(ctl)
		}
	}
}

func partition(w *world, e *episode) func() {
	e.target.Partition(w.t)
	return func() { e.target.Heal(w.t) }
}

func blockOneWay(w *world, e *episode) func() {
	others := slices.DeleteFunc(slices.Clone(w.nodes), func(n *cluster.Node) bool { return n == e.target })
	e.other = others[e.pick%len(others)]
	return e.target.BlockTo(w.t, e.other.Host)
}

func blockOverlay(w *world, e *episode) func() { return e.target.BlockPort(w.t, "udp", 4790) }

func restartDocker(w *world, e *episode) func() {
	e.target.RestartDocker(w.t)
	return func() {}
}

func cutPower(w *world, e *episode) func() {
	e.target.PowerOff(w.t)
	return func() {
		e.target.PowerOn(w.t, nil)
		if ctl := w.controllerOn(e.target); ctl != nil {
			w.startController(ctl)
		}
		w.startAgent(e.target)
	}
}

// rebootAlone holds the controllers back until the host's apps have returned without them.
func rebootAlone(w *world, e *episode) func() {
	startControllers := killControllers(w, e)
	e.target.PowerOff(w.t)
	return func() {
		e.target.PowerOn(w.t, nil)
		w.startAgent(e.target)
		e.notBackAlone = patiently(func() error { return w.serves(w.inspect()) })
		startControllers()
	}
}
