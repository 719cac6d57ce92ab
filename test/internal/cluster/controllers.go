package cluster

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/test/hosts"
)

// Controller is one of several controllers. It has its host's name.
type Controller struct {
	// Node is its host.
	Node *Node
	// Dir is its data folder.
	Dir string
	// Process is its latest run.
	Process *hosts.Process

	args []string
}

// Address is where it listens.
func (ctl *Controller) Address() string { return ctl.Node.Address.String() + ":7443" }

// Grow adds a controller on each of these hosts, with the flags of the first,
// which must be running. It returns them all, the first one first, once all are up.
func (c *Cluster) Grow(on ...*Node) []*Controller {
	c.t.Helper()
	all := []*Controller{c.newController(c.Nodes[0])}
	all[0].Process = c.Controller
	for _, n := range on {
		// The spent token stays on the command line, as it would in a unit file.
		ctl := c.newController(n, "--join", strings.TrimSpace(c.Run("controller", "token").Stdout))
		c.Restart(ctl)
		all = append(all, ctl)
	}
	c.AwaitControllers(all...)
	return all
}

func (c *Cluster) newController(on *Node, flags ...string) *Controller {
	ctl := &Controller{Node: on, Dir: filepath.Join(on.Dir, "controller")}
	ctl.args = slices.Concat([]string{"controller", "--data-dir", ctl.Dir, "--listen", ctl.Address()}, c.controllerFlags, flags)
	return ctl
}

// Restart starts a controller that is not running, and does not wait.
func (c *Cluster) Restart(ctl *Controller) {
	c.t.Helper()
	ctl.Process = c.Tugd(ctl.Node, ctl.args...)
	if ctl.Node == c.Nodes[0] {
		c.Controller = ctl.Process
	}
}

// AwaitControllers waits until one of these controllers leads and the rest stand by, and returns the one.
func (c *Cluster) AwaitControllers(among ...*Controller) (leader *Controller) {
	c.t.Helper()
	c.Eventually("the controllers to be up, with one leading", func() error {
		listing := &tugv1.ListControllersResponse{}
		if err := c.tryJSON(listing, "controller", "ls"); err != nil {
			return err
		}
		leader = nil
		up := 0
		for _, listed := range listing.Controllers {
			i := slices.IndexFunc(among, func(ctl *Controller) bool { return slices.Contains(listed.Addresses, ctl.Address()) })
			switch {
			case i < 0:
			case listed.State == tugv1.ControllerState_CONTROLLER_STATE_LEADER:
				leader, up = among[i], up+1
			case listed.State == tugv1.ControllerState_CONTROLLER_STATE_STANDBY:
				up++
			}
		}
		if leader == nil || up < len(among) {
			return fmt.Errorf("the controllers are %v", listing.Controllers)
		}
		return nil
	})
	return leader
}
