package release

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/tugctl/tug/controller/internal/calls"
	"github.com/tugctl/tug/controller/internal/reconcile"
	"github.com/tugctl/tug/controller/internal/state"
	"github.com/tugctl/tug/controller/internal/transfer"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/internal/targets"
	"github.com/tugctl/tug/internal/volume"
)

// maxWaits keeps the list of a large project readable.
const maxWaits = 20

// Progress compares a project's containers with its goal, as both were when it was measured. It only reads.
type Progress struct {
	d         *state.Draft
	goal      *tugv1.Layout
	byService map[string][]*tugv1.Replica
	inService map[state.ContainerID]*tugv1.Container
	calls     *calls.Graph
}

// Measure returns a project's progress, whether or not a release is under way.
func Measure(d *state.Draft) *Progress {
	goal := d.Goal()
	return &Progress{d: d, goal: goal, byService: targets.ByService(goal.Replicas), inService: d.InService(), calls: calls.Of(d)}
}

// Serving reports whether the newest release has succeeded, and is still serving in full.
func (p *Progress) Serving() bool {
	s := p.d.State
	return s.LastGood == s.Release && !s.Removed && p.allReady() && len(p.lagging()) == 0
}

// allReady reports whether every replica of the goal is serving now, has finished, or is meant to be stopped.
func (p *Progress) allReady() bool {
	return len(p.d.State.Active.GetPending()) == 0 &&
		!slices.ContainsFunc(p.goal.Replicas, func(r *tugv1.Replica) bool { return !p.ready(r) })
}

// servicesReady is allReady without the jobs that have triggers.
func (p *Progress) servicesReady() bool {
	isService := func(name string) bool { return !model.IsTriggered(p.d.GoalService(name)) }
	return !slices.ContainsFunc(p.d.State.Active.GetPending(), isService) &&
		!slices.ContainsFunc(p.goal.Replicas, func(r *tugv1.Replica) bool { return !p.ready(r) && isService(r.Service) })
}

func (p *Progress) ready(r *tugv1.Replica) bool {
	if p.d.NeedsNoContainer(p.d.GoalService(r.Service)) {
		return true
	}
	c := p.inService[state.IDOf(r)]
	return c.GetRelease() == p.goal.Releases[r.Service] && p.d.Ready(c)
}

// unmetDependency returns a dependency for which the release has yet to reach a service, or nil.
func (p *Progress) unmetDependency(name string) *tugv1.Dependency {
	if !p.d.Deploying() || p.d.State.Services[name] == p.d.State.Release {
		return nil
	}
	service := p.d.GoalService(name)
	if model.IsTriggered(service) {
		return nil // Its runs wait for them.
	}
	for _, dependency := range service.DependsOn {
		// Its containers may be unchanged and ready, while it waits for a dependency of its own.
		if slices.Contains(p.d.State.Active.Pending, dependency.Service) {
			return dependency
		}
		if p.d.NeedsNoContainer(p.d.GoalService(dependency.Service)) {
			continue
		}
		for _, r := range p.byService[dependency.Service] {
			c := p.inService[state.IDOf(r)]
			// A silent node would not learn the way back to the new addresses that a roll gives its callers.
			frozen := service.Rollout.GetRolling() && p.d.World.Silent(r.Node) && c.GetPhase() != tugv1.Phase_PHASE_DONE
			if frozen || !p.d.Meets(c, dependency.Condition) {
				return dependency
			}
		}
	}
	return nil
}

// lagging says what keeps the project's routes and names from being in force, a line each.
func (p *Progress) lagging() (lines []string) {
	world := p.d.World
	plans := world.Plans(&p.d.Project)
	for _, node := range world.Unconfirmed(plans) {
		lines = append(lines, node+" has not confirmed its routes and hosts entries")
	}
	for _, node := range p.withOldGuards(plans) {
		lines = append(lines, node+" has not confirmed the new guards of its routes")
	}
	served := map[string]bool{}
	for node, plan := range plans {
		for _, route := range plan.Routes {
			at := route.Route.Hosts[0] + route.Route.Path
			served[at] = served[at] || (!route.Closed && world.Online(node) && p.d.Reports[node].GetIngressProblem() == "")
		}
	}
	for _, at := range slices.Sorted(maps.Keys(served)) {
		if !served[at] {
			lines = append(lines, "no ingress node for "+at+" is up")
		}
	}
	return lines
}

// withOldGuards returns the ingress nodes that are known to run, and may lack the guards of the release under way,
// though nothing else waits for them: their agent is silent, or they are to serve nothing of the project any more.
func (p *Progress) withOldGuards(plans map[string]*tugv1.NodePlan) (nodes []string) {
	world := p.d.World
	nodes = slices.DeleteFunc(world.Behind(plans), func(node string) bool { return !world.Silent(node) })
	for node := range p.d.Reports {
		if plans[node] == nil && (world.Online(node) || world.Silent(node)) {
			nodes = append(nodes, node)
		}
	}
	slices.Sort(nodes)
	return slices.DeleteFunc(nodes, func(node string) bool { return !p.d.NeedsNewGuards(world.Node(node)) })
}

// WaitingFor says what keeps the project from its goal, a line each. A line about a service begins with its name and a colon.
func (p *Progress) WaitingFor() []string {
	d := p.d
	preparing, held := !state.AllPrepared(d.State.Active.GetNext()), reconcile.Waits(d)
	lines := transfer.Waits(d)
	switching := len(lines) > 0 && d.Transfer() != nil && d.Transfer().Phase != tugv1.TransferPhase_TRANSFER_PHASE_SWITCHED
	for _, r := range p.goal.Replicas {
		var wait string
		switch c, dependency := p.inService[state.IDOf(r)], p.unmetDependency(r.Service); {
		case p.ready(r) && (state.Prepared(r) || !d.Deploying()), (preparing || switching) && state.Prepared(r):
		case model.IsTriggered(d.GoalService(r.Service)) && state.Prepared(r):
			wait = held[state.SlotOf(r)]
		case !d.World.Online(r.Node):
			wait = p.absence(r)
		case !state.Prepared(r):
			wait = cmp.Or(d.Preparation(r.Node).GetProblem(), r.Node+" is fetching "+d.GoalService(r.Service).Container.Image)
		case dependency != nil && d.Newest().DataOnly && d.Ready(c):
			// It runs on, and the release has nothing to do for it.
		case dependency != nil:
			wait = "waits for " + dependency.Service + " to " + conditionVerbs[dependency.Condition]
		case c != nil:
			wait = p.containerWait(c)
		default:
			wait = held[state.SlotOf(r)]
		}
		if wait != "" {
			lines = append(lines, r.Service+": "+wait)
		}
	}
	lines = slices.Concat(lines, p.gaps(), p.departures())
	if len(lines) == 0 && d.Deploying() {
		if lines = p.lagging(); len(lines) == 0 && d.NeighboursBehind() {
			lines = []string{"another project on its networks has not confirmed its names"}
		}
	}
	for _, node := range slices.Sorted(maps.Keys(d.Reports)) {
		if problem := cmp.Or(d.Reports[node].Problem, d.Reports[node].IngressProblem); problem != "" {
			lines = append(lines, node+": "+problem)
		}
	}
	return shortened(lines)
}

func shortened(lines []string) []string {
	if lines = slices.Compact(lines); len(lines) > maxWaits {
		lines = append(lines[:maxWaits], fmt.Sprintf("and %d more", len(lines)-maxWaits))
	}
	return lines
}

var conditionVerbs = map[tugv1.Condition]string{
	tugv1.Condition_CONDITION_UNSPECIFIED: "start",
	tugv1.Condition_CONDITION_HEALTHY:     "be ready",
	tugv1.Condition_CONDITION_COMPLETED:   "finish",
}

// absence says why a replica waits for a node that is not online.
func (p *Progress) absence(r *tugv1.Replica) string {
	wait := r.Node + " is offline"
	if p.d.World.Node(r.Node) == nil {
		wait = r.Node + " has been removed"
	} else if p.d.World.Silent(r.Node) {
		wait = "the agent of " + r.Node + " is silent"
	}
	for _, s := range p.d.State.Unschedulable {
		if s.Service == r.Service && s.Node == r.Node {
			wait += ", and " + s.Reason
		}
	}
	for _, pin := range p.d.State.Pins {
		if p.d.World.Lost(r.Node) && volume.MountedBy(pin, p.d.GoalService(r.Service), r) {
			return wait + "; bring it back, restore a backup with `tugctl restore --node`, or start without that data: `tugctl volume rm --forget " + volume.Name(pin) + "`"
		}
	}
	return wait
}

func (p *Progress) containerWait(c *tugv1.Container) string {
	status := p.d.Status(c)
	if status == nil || !p.d.World.Heard(c.Replica.Node) {
		return c.Replica.Node + " has not reported on it"
	}
	wait := strings.ToLower(strings.TrimPrefix(status.State.String(), "CONTAINER_STATE_")) + " on " + c.Replica.Node
	if cause := status.Diagnosis.GetMessage(); cause != "" {
		wait += " (" + cause + ")"
	}
	return wait
}

// departures lists what is yet to be removed.
func (p *Progress) departures() (lines []string) {
	d := p.d
	where := func(node string) string {
		if d.World.Online(node) {
			return node
		}
		return node + ", which is offline; if it is gone for good, run `tugctl node rm " + node + "`"
	}
	kept := reconcile.KeptFor(d)
	for _, c := range d.State.Containers {
		if node := kept[c]; node != "" {
			lines = append(lines, c.Replica.Service+": an old container is kept for "+node+", whose agent is silent")
		} else if routine := state.IsRun(c) && !d.Deploying() && !d.State.Removed; targets.Leaving(c) && !d.Gone(c) && !routine {
			doing := strings.ToLower(strings.TrimPrefix(c.Phase.String(), "PHASE_"))
			lines = append(lines, c.Replica.Service+": a container is "+doing+" on "+where(c.Replica.Node))
		}
	}
	switch {
	case !d.State.Removed || len(lines) > 0:
	case d.State.RemoveVolumes:
		for _, pin := range d.State.Pins {
			lines = append(lines, volume.Name(pin)+" is to be deleted on "+where(pin.Node))
		}
	default:
		for _, node := range slices.Sorted(maps.Keys(d.Reports)) {
			lines = append(lines, "networks are to be removed on "+where(node))
		}
	}
	return lines
}
