package upgrade

import (
	"fmt"
	"slices"
	"testing"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/compat"
	"github.com/tugctl/tug/test/internal/cluster"
)

// fleet is three hosts with a controller and an agent each, any of which may be old or new.
type fleet struct {
	*cluster.Cluster
	t           *testing.T
	controllers []*cluster.Controller
	// upgraded holds the controllers that run this checkout.
	upgraded           map[*cluster.Controller]bool
	oldDir, oldVersion string
}

// startFleet returns a fleet of a release, on which tugctl is that release's too.
func startFleet(t *testing.T, commit string) *fleet {
	t.Helper()
	f := &fleet{Cluster: cluster.New(t, 3), t: t, upgraded: map[*cluster.Controller]bool{}, oldVersion: versionOf(commit)}
	f.oldDir = build(t, commit, "./cmd/tugd", "./cmd/tugctl")
	cluster.TugdPath(t) // No process waits for the compiler in the middle of its upgrade.
	f.ProgramDir = f.oldDir
	f.Nodes[0].Flags, f.Nodes[1].Flags = []string{"--ingress"}, []string{"--ingress"}
	// A busy machine may take longer than the default to start an agent.
	f.StartController("--node-grace", "30s")
	f.controllers = f.Grow(f.Nodes[1:]...)
	f.Join(f.Nodes...)
	return f
}

// withNew runs steps in which tugd and tugctl are this checkout's.
func (f *fleet) withNew(steps func()) {
	before := f.ProgramDir
	defer func() { f.ProgramDir = before }()
	f.ProgramDir = ""
	steps()
}

// restartController starts a controller again, as the version that it had, and returns the leader.
func (f *fleet) restartController(ctl *cluster.Controller) *cluster.Controller {
	f.t.Helper()
	ctl.Process.Stop()
	if f.upgraded[ctl] {
		f.withNew(func() { f.Restart(ctl) })
	} else {
		f.Restart(ctl)
	}
	return f.AwaitControllers(f.controllers...)
}

func (f *fleet) upgradeController(ctl *cluster.Controller) {
	f.t.Helper()
	f.upgraded[ctl] = true
	f.restartController(ctl)
}

// handLeadTo restarts the leader until it is an upgraded one, or an old one. The longest standing leads next.
func (f *fleet) handLeadTo(upgraded bool) {
	f.t.Helper()
	leader := f.AwaitControllers(f.controllers...)
	for tries := 0; f.upgraded[leader] != upgraded; tries++ {
		if tries == 2*len(f.controllers) {
			f.t.Fatalf("no controller with upgraded=%t takes the lead", upgraded)
		}
		leader = f.restartController(leader)
	}
}

func (f *fleet) upgradeAgent(n *cluster.Node) {
	f.t.Helper()
	n.Agent.Stop()
	f.withNew(func() { f.StartAgent(n) })
	f.awaitNode(n, "to be back, upgraded", func(node *tugv1.Node) bool { return node.Online && node.Version != f.oldVersion })
}

func (f *fleet) downgradeAgent(n *cluster.Node) {
	f.t.Helper()
	n.Agent.Stop()
	f.StartAgent(n)
	f.awaitNode(n, "to be back, as it was", func(node *tugv1.Node) bool { return node.Online && node.Version == f.oldVersion })
}

// killIngress ends a node's ingress as docs/guide/upgrades.md says.
func (f *fleet) killIngress(n *cluster.Node) {
	f.t.Helper()
	run(f.t, n.AgentDir, "sh", "-c", `kill "$(cat ingress/pid)"`)
}

func (f *fleet) awaitNewIngress(n *cluster.Node) {
	f.t.Helper()
	f.awaitNode(n, "to have a new ingress", func(node *tugv1.Node) bool { return node.IngressLevel == compat.Level })
}

func (f *fleet) awaitNode(n *cluster.Node, what string, holds func(*tugv1.Node) bool) {
	f.t.Helper()
	f.Eventually(n.Name+" "+what, func() error {
		listing := &tugv1.ListNodesResponse{}
		f.JSON(listing, "node", "ls")
		if !slices.ContainsFunc(listing.Nodes, func(node *tugv1.Node) bool { return node.Name == n.Name && holds(node) }) {
			return fmt.Errorf("the nodes are %v", listing.Nodes)
		}
		return nil
	})
}
