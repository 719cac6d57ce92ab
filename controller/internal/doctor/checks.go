package doctor

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/docker/go-units"

	"github.com/tugctl/tug/controller/internal/reach"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/compat"
	"github.com/tugctl/tug/internal/disk"
	"github.com/tugctl/tug/internal/english"
	"github.com/tugctl/tug/internal/model"
)

const (
	// A clock that is off by warnSkew misorders log lines. By brokenSkew, tokens and registries' logins are at risk.
	warnSkew   = 2 * time.Second
	brokenSkew = time.Minute

	// A disk is full below fullBytes or fullInodes.
	fullBytes  = 256 << 20
	fullInodes = 1000
)

func checkControllers(e *Evidence, r *report) string {
	var voters, up int
	for _, c := range e.Controllers {
		switch c.State {
		case tugv1.ControllerState_CONTROLLER_STATE_JOINING:
			r.warn(c.Name+" has begun to join, and has no vote yet",
				fmt.Sprintf("see its log, or give up with `tugctl controller rm %s`", c.Name))
		case tugv1.ControllerState_CONTROLLER_STATE_DOWN:
			voters++
		default:
			voters, up = voters+1, up+1
		}
	}
	spare := up - (voters/2 + 1)
	if e.ExternalEtcd {
		spare = up - 1
	}
	margin := fmt.Sprintf("the cluster can lose %d and still elect a leader", spare)
	if spare <= 0 {
		margin = "the loss of one more stops deploys, though apps keep serving"
	}
	for _, c := range e.Controllers {
		if c.State == tugv1.ControllerState_CONTROLLER_STATE_DOWN {
			r.broken(fmt.Sprintf("%s at %s is down; %s", c.Name, list(c.Addresses), margin),
				fmt.Sprintf("start tugd there, and let the controllers reach each other, "+
					"or run `tugctl controller rm %s` if it is gone for good", c.Name))
		}
	}
	if voters%2 == 0 && !e.ExternalEtcd {
		r.warn(fmt.Sprintf("%d controllers survive no more losses than %d would", voters, voters-1),
			"add one with `tugctl controller token`")
	}
	if voters == 1 {
		return "the only controller leads"
	}
	return fmt.Sprintf("all %d are up; %s", voters, margin)
}

func checkNodes(e *Evidence, r *report) string {
	if len(e.Nodes) == 0 {
		r.warn("there are no nodes", "add one with `tugctl node token`")
	}
	for _, n := range e.Nodes {
		switch {
		case !n.Online && n.Draining:
			r.warn(n.Name+" is drained and offline", fmt.Sprintf("start its agent, or run `tugctl node rm %s`", n.Name))
		case model.Silent(n.Node):
			r.broken("the agent of "+n.Name+" is silent, though other nodes reach the node",
				"see that tugd runs there and reaches a controller")
		case !n.Online:
			r.broken(n.Name+" is offline",
				fmt.Sprintf("see that tugd and Docker run there and reach a controller, "+
					"or run `tugctl node rm %s` if it is gone for good", n.Name))
		case n.machine == nil:
			r.broken(n.Name+" is online but did not answer, so it was not examined",
				"see its load and its agent's log; upgrade an agent that is older than the controller")
		case n.machine.Problem != "":
			r.addForNode(tugv1.Severity_SEVERITY_BROKEN, n.Name, func(nodes string) (text, fix string) {
				return "Docker does not answer on " + nodes + ": " + n.machine.Problem, "start Docker there, or see its log"
			})
		case n.machine.DockerChainsMissing:
			r.addForNode(tugv1.Severity_SEVERITY_BROKEN, n.Name, func(nodes string) (text, fix string) {
				return "Docker's iptables chains are gone on " + nodes + ", as after `nft flush ruleset`, " +
						"so Docker cannot publish ports or create networks",
					"run `systemctl restart docker` there"
			})
		}
		if model.LostAddress(n.Node) {
			r.broken(n.Name+" has lost its address, "+n.Address+", so nothing reaches it there",
				"put the address back, or restart its agent with the new --address")
		}
		if n.Online && n.ServiceAddressProblem != "" {
			r.addForNode(tugv1.Severity_SEVERITY_WARNING, n.Name, func(nodes string) (text, fix string) {
				return "there are no service addresses on " + nodes + ", so callers there can lose a service that rolls: " +
					n.ServiceAddressProblem, "fix that on " + nodes + ", and restart its agent"
			})
		}
		if n.Online && n.IngressProblem != "" {
			r.addForNode(tugv1.Severity_SEVERITY_BROKEN, n.Name, func(nodes string) (text, fix string) {
				return "the ingress of " + nodes + " does not serve: " + n.IngressProblem,
					"fix that on " + nodes + "; the agent tries again by itself"
			})
		}
		if n.Online && n.IngressUpgradeProblem != "" {
			r.addForNode(tugv1.Severity_SEVERITY_WARNING, n.Name, func(nodes string) (text, fix string) {
				return "the ingress of " + nodes + " still serves with its earlier version or flags: " + n.IngressUpgradeProblem,
					"fix that on " + nodes + "; the agent tries again by itself"
			})
		}
	}
	var blocked []*tugv1.BlockedPath
	for _, project := range e.Projects {
		blocked = append(blocked, project.BlockedPaths...)
	}
	for _, sentence := range reach.Describe(blocked) {
		r.broken(sentence, "open that port both ways, in the nodes' firewalls and the provider's, or drain the broken node")
	}
	return english.Plural(len(e.Nodes), "node") + " online, with Docker answering"
}

func checkVersions(e *Evidence, r *report) string {
	running := map[string][]string{}
	for _, c := range e.Controllers {
		running[c.Version] = append(running[c.Version], "the controller "+c.Name)
	}
	var oldIngresses []string
	for _, n := range e.Nodes {
		running[n.Version] = append(running[n.Version], n.Name)
		if n.Ingress && n.IngressLevel < n.Level {
			oldIngresses = append(oldIngresses, n.Name)
		}
	}
	if len(oldIngresses) > 0 {
		r.warn("the ingress is older than its agent on "+list(oldIngresses), compat.ReplaceIngress)
	}
	delete(running, e.Version)
	for _, version := range slices.Sorted(maps.Keys(running)) {
		r.warn(fmt.Sprintf("tugd is %s on %s, and %s on the leader", version, list(running[version]), e.Version),
			"install one version everywhere, controllers first; restarting tugd restarts no container")
	}
	return "every tugd is " + e.Version
}

func checkClocks(e *Evidence, r *report) string {
	nodes := e.examined()
	if len(nodes) == 0 {
		r.skip("no node answers")
	}
	var worst time.Duration
	for _, n := range nodes {
		worst = max(worst, n.ahead.Abs()+n.uncertainty)
		way := "ahead of"
		if n.ahead < 0 {
			way = "behind"
		}
		text := fmt.Sprintf("the clock of %s is %s %s the leader's", n.Name, n.ahead.Abs().Round(100*time.Millisecond), way)
		const fix = "turn on time synchronisation on both machines: `timedatectl set-ntp true`"
		if certain := n.ahead.Abs() - n.uncertainty; certain >= brokenSkew {
			r.broken(text, fix)
		} else if certain >= warnSkew {
			r.warn(text, fix)
		}
	}
	return fmt.Sprintf("the nodes are within %s of the leader", worst.Truncate(time.Millisecond)+time.Millisecond)
}

func checkDisks(e *Evidence, r *report) string {
	least := ^uint64(0)
	measure := func(where string, d *tugv1.Disk, fix string) {
		if d.Problem != "" {
			r.warn(fmt.Sprintf("cannot measure %s on %s: %s", d.Path, where, d.Problem),
				"let tugd see that folder, or watch it by other means")
			return
		}
		least = min(least, d.Free)
		space := fmt.Sprintf("%s on %s has %s free of %s",
			d.Path, where, units.BytesSize(float64(d.Free)), units.BytesSize(float64(d.Size)))
		files := fmt.Sprintf("%s on %s has %d inodes free of %d", d.Path, where, d.FreeInodes, d.Inodes)
		switch {
		case d.Free < fullBytes:
			r.broken(space, fix)
		case d.Inodes > 0 && d.FreeInodes < fullInodes:
			r.broken(files, fix)
		case d.Free < disk.LowSpace(d):
			r.warn(space, fix)
		case d.FreeInodes < disk.LowInodes(d):
			r.warn(files, fix)
		}
	}
	if e.ExternalEtcd {
		measure("the leader", e.Disk, "free or add space there; uploads fail on a full disk")
	} else {
		measure("the leader", e.Disk, "free or add space there; etcd stops on a full disk")
	}
	for _, n := range e.examined() {
		for _, d := range n.machine.Disks {
			measure(n.Name, d, "free or add space there; `docker system df` and `tugctl volume ls` show what takes it")
		}
	}
	return "the fullest has " + units.BytesSize(float64(least)) + " free"
}
