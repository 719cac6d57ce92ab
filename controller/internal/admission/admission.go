// Package admission decides whether a release, or a one-off container, may go ahead. It reads the cluster, and
// changes nothing in it.
//
// A deploy passes three stages: Checker.File for the project as the client sent it, Checker.Confine for the
// caller's credential, and Checker.Placed once its replicas have nodes. Releases with no new file skip the first.
package admission

import (
	"cmp"
	"iter"

	"github.com/tugctl/tug/controller/internal/certs"
	"github.com/tugctl/tug/controller/internal/errdefs"
	"github.com/tugctl/tug/controller/internal/loss"
	"github.com/tugctl/tug/controller/internal/nodes"
	"github.com/tugctl/tug/controller/internal/secrets"
	"github.com/tugctl/tug/controller/internal/state"
	"github.com/tugctl/tug/controller/internal/variables"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/placement"
)

// Checker is what the checks see of the cluster.
type Checker struct {
	Nodes     *nodes.Registry
	Placement *placement.Cluster
	Secrets   *secrets.Store
	Projects  iter.Seq[*state.Project]
	// Certificates knows which hosts can get one.
	Certificates *certs.Provisioner
	// Domain is that of generated hosts.
	Domain string
}

// Options are the flags of tugv1.DeployRequest.
type Options struct {
	DryRun, Adopt, Fresh bool
	Services             []string
	RemoveOrphans        bool
	LeaveData            []string
	Variables            variables.Intent
	// Filled is as in loss.Change.
	Filled []string
}

// Deploy is a validated project on its way to becoming a release.
type Deploy struct {
	Options
	Project *tugv1.Project
	// Source is as in tugv1.DeployRequest.
	Source string
	// Adoption is what the deploy takes over from Docker Compose, and AdoptedPins is where that data is.
	Adoption    *tugv1.Adoption
	AdoptedPins []*tugv1.Pin
	// Selected and Notices are as in tugv1.DeployResponse.
	Selected, Notices []string
}

// File checks a deploy against what the project has now, and adds stored secrets and adopted data to it.
func (c *Checker) File(p *state.Project, d *Deploy) error {
	for _, check := range []func(*state.Project, *Deploy) error{
		mergeSelected,
		c.checkVariables,
		c.bindSecrets,
		checkOthersKeepSecrets,
		c.resolveAdoption,
		checkOrphans,
		checkDataLoss,
	} {
		if err := check(p, d); err != nil {
			return err
		}
	}
	return nil
}

// checkVariables refuses a deploy that has lost a variable which the running project was given.
func (c *Checker) checkVariables(p *state.Project, d *Deploy) error {
	stored := c.Secrets.Of(p.State.Name, p).Current()
	return errdefs.Refused.Wrap(variables.CheckDeploy(p.Current(), d.Project, stored, d.Variables))
}

func (c *Checker) bindSecrets(p *state.Project, d *Deploy) (err error) {
	d.Project, err = c.Secrets.Of(p.State.Name, p).Bind(d.Project)
	return err
}

// checkOrphans refuses a deploy that would, unasked, remove another file's services.
func checkOrphans(p *state.Project, d *Deploy) error {
	if d.Adoption != nil || d.RemoveOrphans {
		return nil
	}
	change := loss.Change{Was: p.Current(), Now: d.Project, Pins: p.State.Pins, Filled: d.Filled}
	return errdefs.Refused.Wrap(change.CheckRemovals(p.Base().GetSource(), d.Source))
}

// checkDataLoss refuses a deploy that would, unasked, leave a service's data behind.
func checkDataLoss(p *state.Project, d *Deploy) error {
	if d.Adoption != nil {
		return nil
	}
	// A project that has been removed runs nothing, and still has its data.
	was := cmp.Or(p.Current(), p.Definitions[p.State.LastGood])
	change := loss.Change{Was: was, Now: d.Project, Pins: p.State.Pins, Filled: d.Filled}
	return errdefs.Refused.Wrap(change.CheckData(d.LeaveData))
}

// CheckRollback refuses a rollback to a definition that would start a service on an empty volume in place of its own.
func CheckRollback(p *state.Project, target *tugv1.Project) error {
	return errdefs.Refused.Wrap(loss.Change{Was: p.Current(), Now: target, Pins: p.State.Pins}.CheckRollback())
}

// Placed checks a project whose newest release has begun, and has yet to be stored.
// plans returns the plans with which that release would begin, by node. It is called only if a node is outdated.
func (c *Checker) Placed(p *state.Project, project *tugv1.Project, plans func() map[string]*tugv1.NodePlan) error {
	if err := placement.CheckOverlap(c.Placement, p.State); err != nil {
		return errdefs.Refused.Wrap(err)
	}
	if err := c.checkBorrowers(p); err != nil {
		return err
	}
	if err := c.checkSilentIngress(p); err != nil {
		return err
	}
	if err := c.checkCertificates(project); err != nil {
		return err
	}
	return c.checkLevels(project, p.Newest(), p.Goal(), plans)
}
