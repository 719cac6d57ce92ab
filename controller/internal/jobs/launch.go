package jobs

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/tugctl/tug/controller/internal/reconcile"
	"github.com/tugctl/tug/controller/internal/state"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/internal/targets"
)

// firstLevel is the protocol level of the first agents that start a run at most once.
const firstLevel = 2

// launch launches the run that is first in line, if nothing is in its way.
func (j *job) launch() {
	if len(j.Runs) == 0 || j.launched() != nil {
		return
	}
	open := j.Runs[0]
	if j.obstacle() != "" || j.unmetDependency() != "" && !j.hasWaited(open, DependencyPatience) {
		return
	}
	run, standIn := open.Run, j.standIn()
	order := &tugv1.RunOrder{Id: run.Id, Timeout: j.d.DefinitionOf(standIn).Triggers.Timeout}
	c := reconcile.LaunchRun(j.d, standIn, order, serialOf(run))
	run.State, run.Release, run.Node = running, c.Release, c.Replica.Node
	run.Slot, run.ConfigHash = c.Replica.Slot, c.Replica.ConfigHash
	for _, other := range j.Runs {
		other.WaitingSince = nil
	}
	open.WaitingSince = stamp(j.now())
}

// whyWaits says why a run has not been launched.
func (j *job) whyWaits(open *tugv1.OpenRun) string {
	if ahead := j.Runs[0]; ahead != open {
		return cmp.Or(j.outage(), "the run "+ahead.Run.Id+" has not ended")
	}
	return cmp.Or(j.obstacle(), j.unmetDependency())
}

func (j *job) target() *tugv1.Target {
	for _, t := range j.d.State.Targets {
		if t.Replica.Service == j.Name {
			return t
		}
	}
	return nil
}

// standIn returns the container that holds the job's place where its target is, or nil.
func (j *job) standIn() *tugv1.Container {
	t := j.target()
	for _, c := range j.d.State.Containers {
		if t != nil && state.IDOf(c.Replica) == state.IDOf(t.Replica) && j.d.IsStandIn(c) && !targets.Leaving(c) {
			return c
		}
	}
	return nil
}

// outage says which node keeps the job from running, or from knowing whether it runs, or returns "".
func (j *job) outage() string {
	world := j.d.World
	if c := j.d.RunOf(j.Name); c != nil {
		switch node := c.Replica.Node; {
		case !world.Online(node):
			return fmt.Sprintf("the run %s may still be under way on %[2]s, which is offline; "+
				"bring that node back, or run `tugctl node rm %[2]s` once it is surely off", c.Run.Id, node)
		case !world.Heard(node):
			return node + " has not reported on the run " + c.Run.Id
		}
		return ""
	}
	t := j.target()
	switch node := t.GetReplica().GetNode(); {
	case t == nil:
		return "the job has no node"
	case world.Node(node) == nil:
		return node + " has been removed"
	case !world.Online(node):
		return node + " is offline"
	case world.Node(node).Level < firstLevel:
		return "the agent of " + node + " is too old to run jobs; upgrade it"
	case j.standIn() == nil || !world.Heard(node):
		return node + " is not prepared for the job"
	}
	return ""
}

// obstacle says why no run may be launched now, or returns "".
func (j *job) obstacle() string {
	if outage := j.outage(); outage != "" {
		return outage
	}
	if c := j.d.RunOf(j.Name); c != nil {
		return "the container of the run " + c.Run.Id + " has yet to go"
	}
	standIn := j.standIn()
	for _, c := range j.d.State.Containers {
		if c.Phase != tugv1.Phase_PHASE_DONE && j.d.TakesData(standIn, c) {
			return c.Replica.Service + " still writes to its data"
		}
	}
	if network := j.d.AwaitedNetwork(standIn.Replica); network != "" {
		return "the network " + network + " has not reached " + standIn.Replica.Node
	}
	if doing := j.releaseInTheWay(standIn); doing != "" {
		return fmt.Sprintf("release %d is %s", j.d.State.Release, doing)
	}
	return ""
}

// releaseInTheWay says what the release under way does that a run must not meet, or returns "".
// Through the rest of a release, jobs run as they did before it.
func (j *job) releaseInTheWay(standIn *tugv1.Container) string {
	d := j.d
	if !d.Deploying() {
		return ""
	}
	migrates := func(c *tugv1.Container) bool {
		return c.Phase == tugv1.Phase_PHASE_STARTING && c.Release == d.State.Release && model.IsJob(d.DefinitionOf(c))
	}
	switch {
	case d.InTransfer(j.Name):
		return "moving or restoring its data"
	case d.State.Services[j.Name] == d.State.Release:
		return "about to end"
	case slices.ContainsFunc(d.WithoutRuns(), migrates):
		return "running a job of its own"
	case slices.ContainsFunc(d.Goal().Replicas, func(r *tugv1.Replica) bool { return state.NetworkRemade(standIn.Replica, r) }):
		return "making its network anew"
	case slices.ContainsFunc(d.State.Targets, func(t *tugv1.Target) bool { return d.TakesData(t, standIn) }):
		return "giving its data to another service"
	}
	return ""
}

// unmetDependency names a dependency of which no container meets its condition, or returns "".
func (j *job) unmetDependency() string {
	for _, dependency := range j.definition().GetDependsOn() {
		name := dependency.Service
		meets := func(c *tugv1.Container) bool {
			known := c.Phase == tugv1.Phase_PHASE_DONE || j.d.World.Online(c.Replica.Node) || j.d.World.Silent(c.Replica.Node)
			return c.Replica.Service == name && !targets.Leaving(c) && known && j.d.Meets(c, dependency.Condition)
		}
		expected := slices.ContainsFunc(j.d.State.Targets, func(t *tugv1.Target) bool { return t.Replica.Service == name })
		if expected && !slices.ContainsFunc(j.d.State.Containers, meets) {
			return name + " is not ready"
		}
	}
	return ""
}
