package release

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/tugctl/tug/controller/internal/reconcile"
	"github.com/tugctl/tug/controller/internal/state"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/english"
	"github.com/tugctl/tug/internal/model"
)

// mostNamed is how many services a message lists.
const mostNamed = 10

// Stop stops the named services, or with no names all, and those that live in their namespaces. It makes no release.
// covered has all of these, and changed those that were not stopped before.
func Stop(d *state.Draft, names []string) (covered, changed []string, err error) {
	guests := map[string][]string{}
	for name := range d.State.Services {
		for _, host := range model.SharesWith(d.GoalService(name).GetContainer()) {
			guests[host] = append(guests[host], name)
		}
	}
	if covered, err = stoppable(d, names, guests); err != nil {
		return nil, nil, err
	}
	changed = slices.DeleteFunc(slices.Clone(covered), d.StaysStopped)
	d.State.Stopped = state.Union(d.State.Stopped, changed)
	return covered, changed, nil
}

// Start is the reverse of Stop. It covers what the named services need, too.
func Start(d *state.Draft, names []string) (covered, changed []string, err error) {
	needs := map[string][]string{}
	for name := range d.State.Services {
		needs[name] = model.Needs(d.GoalService(name))
	}
	if covered, err = stoppable(d, names, needs); err != nil {
		return nil, nil, err
	}
	changed = slices.DeleteFunc(slices.Clone(covered), func(name string) bool { return !d.Stopped(name) })
	d.State.Stopped = slices.DeleteFunc(d.State.Stopped, func(name string) bool { return slices.Contains(changed, name) })
	existing := map[state.ContainerID]bool{}
	for _, c := range d.State.Containers {
		existing[state.IDOf(c.Replica)] = true
	}
	for _, t := range d.State.Targets {
		if !slices.Contains(changed, model.SlotOwner(d.DefinitionOf(t))) {
			continue
		}
		if model.OnlyInDeploys(d.DefinitionOf(t)) {
			if existing[state.IDOf(t.Replica)] {
				continue
			}
			t.Due = true
		}
		t.ChangedAt = timestamppb.New(d.World.Now)
		// Its node is asked for the same image again, which it may have cleaned up meanwhile.
		if !existing[state.IDOf(t.Replica)] {
			t.Replica.ConfigHash = ""
		}
	}
	if len(changed) > 0 {
		d.State.Attempt++
	}
	return covered, changed, nil
}

// stoppable returns, in name order, the named services or else all, with those that go along with them.
// It leaves out the jobs that only a deploy runs.
func stoppable(d *state.Draft, names []string, along map[string][]string) ([]string, error) {
	runsInDeploy := func(name string) bool {
		s := d.GoalService(name)
		return model.IsJob(s) && !model.IsTriggered(s)
	}
	var problems []error
	for _, name := range names {
		if d.GoalService(name) == nil {
			problems = append(problems, noService(d.Current(), name))
		} else if runsInDeploy(name) {
			problems = append(problems, fmt.Errorf("%s runs to its end in a deploy, so it is neither stopped nor started", name))
		}
	}
	if len(names) == 0 {
		names = slices.Collect(maps.Keys(d.State.Services))
	}
	chosen := map[string]bool{}
	for _, name := range names {
		chosen[name] = true
	}
	all := slices.DeleteFunc(slices.Sorted(maps.Keys(reachable(chosen, along))), func(name string) bool {
		return d.GoalService(name) == nil || runsInDeploy(name)
	})
	if len(all) == 0 && len(problems) == 0 {
		return nil, fmt.Errorf("%s has only jobs that a deploy runs", d.State.Name)
	}
	return all, errors.Join(problems...)
}

// StopWaits says what is left of some services that are being stopped, a line each.
func StopWaits(d *state.Draft, services []string) (lines []string, err error) {
	for _, name := range services {
		if !d.Stopped(name) {
			return nil, fmt.Errorf("%s was started again, or removed, before it had stopped", name)
		}
	}
	for _, c := range d.State.Containers {
		if r := c.Replica; slices.Contains(services, r.Service) && reconcile.OutlivesStop(d, c) {
			lines = append(lines, r.Service+": "+stopWait(d, c))
		}
	}
	return shortened(lines), nil
}

func stopWait(d *state.Draft, c *tugv1.Container) string {
	switch node := c.Replica.Node; {
	case !d.World.Online(node):
		return node + " is offline, and may run it until it is back"
	case c.Phase == tugv1.Phase_PHASE_DRAINING:
		return "draining on " + node
	case c.Phase == tugv1.Phase_PHASE_STOPPING:
		return "stopping on " + node
	}
	return "waits for the services that need it to stop"
}

// StartWaits says what keeps some services from serving, a line each. It fails once one of their containers has.
func StartWaits(d *state.Draft, services []string) (lines []string, err error) {
	for _, name := range services {
		if d.Stopped(name) || d.GoalService(name) == nil {
			return nil, fmt.Errorf("%s was stopped again, or removed, before it was serving", name)
		}
	}
	p, held := Measure(d), reconcile.Waits(d)
	if err := p.failedHook(services); err != nil {
		return nil, err
	}
	for _, r := range p.goal.Replicas {
		if !slices.Contains(services, r.Service) || model.IsJob(d.GoalService(r.Service)) || p.ready(r) {
			continue
		}
		wait := "waits for its turn"
		switch c := p.inService[state.IDOf(r)]; {
		case !d.World.Online(r.Node):
			wait = p.absence(r)
		case !state.Prepared(r) && d.Preparation(r.Node).GetProblem() != "":
			wait = d.Preparation(r.Node).Problem
		case !state.Prepared(r):
			wait = r.Node + " is checking its image"
		case c != nil:
			if diagnosis, mayPass := (judge{Progress: p}).diagnose(c); diagnosis != nil && !mayPass {
				return nil, fmt.Errorf("%s on %s does not serve: %s", r.Service, r.Node, diagnosis.Message)
			}
			wait = p.containerWait(c)
		case held[state.SlotOf(r)] != "":
			wait = held[state.SlotOf(r)]
		}
		lines = append(lines, r.Service+": "+wait)
	}
	if len(lines) > 0 {
		return shortened(lines), nil
	}
	if gap := p.calls.Unserved(services); gap.Exists() {
		return []string{gap.Service + ": " + gap.Describe(d.World)}, nil
	}
	return p.lagging(), nil
}

// failedHook returns the failure of a hook that has waited for the start of one of some services, or nil.
func (p *Progress) failedHook(services []string) error {
	for _, t := range p.d.State.Targets {
		c := p.inService[state.IDOf(t.Replica)]
		if !t.Due || c == nil || !slices.Contains(services, model.SlotOwner(p.d.DefinitionOf(t))) {
			continue
		}
		if diagnosis, mayPass := (judge{Progress: p}).diagnose(c); diagnosis != nil && !mayPass {
			return fmt.Errorf("%s on %s has failed: %s; `tugctl deploy` runs it again", t.Replica.Service, t.Replica.Node, diagnosis.Message)
		}
	}
	return nil
}

// Starts returns the stopped services that a release of a request would start. Only a deploy starts any.
func Starts(p *state.Project, request Request) []string {
	if request.KeepImages || request.RollbackTo != 0 {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(p.State.Stopped), func(name string) bool {
		return model.Service(request.Project, name) == nil || !request.covers(name)
	})
}

// stoppedNotices names the services that the release under way leaves stopped.
func stoppedNotices(d *state.Draft) []string {
	names := slices.DeleteFunc(slices.Clone(d.State.Stopped), func(name string) bool {
		return !d.StaysStopped(name) || d.GoalService(name) == nil
	})
	if len(names) == 0 {
		return nil
	}
	return []string{"this leaves " + english.List(names, mostNamed) + " stopped, until `tugctl start`"}
}

// settleStopped forgets the stops of the services that an ending release has started for good, or removed.
func settleStopped(d *state.Draft) {
	d.State.Stopped = slices.DeleteFunc(d.StoppedServices(), func(name string) bool { return d.State.Services[name] == 0 })
}
