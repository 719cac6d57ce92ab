package project

import (
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/types/known/timestamppb"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/nodeagent/internal/engine"
)

// report says how the project stands against its plan.
func report(plan *tugv1.NodePlan, o *observed) *tugv1.Report {
	r := &tugv1.Report{Problem: problem(plan, o), PathsDeleted: o.pathsDeleted}
	for _, key := range o.all() {
		if c := o.containers[key]; c.plan != nil || c.docker != nil || c.busy == create {
			r.Containers = append(r.Containers, status(plan, o, key))
		}
	}
	for _, name := range plan.GetDeleteVolumes() {
		switch o.volumes[name] {
		case deleted:
			r.DeletedVolumes = append(r.DeletedVolumes, name)
		case kept:
			r.KeptVolumes = append(r.KeptVolumes, name)
		}
	}
	return r
}

func problem(plan *tugv1.NodePlan, o *observed) string {
	var problems []string
	for s, setback := range o.setbacks {
		// These are in their container's status.
		if c := o.containers[s.key]; s.action != postStart && (s.action != forwardPorts || c != nil && !c.awaitsForwards()) {
			problems = append(problems, s.failure(setback.err))
		}
	}
	if o.links.err != nil {
		problems = append(problems, o.links.err.Error())
	}
	for _, n := range plan.GetNetworks() {
		name := n.GetNetwork().GetName()
		if o.outdated(n) && o.anyContainer(func(_ model.Key, c *container) bool {
			return c.plan != nil && c.docker.Active() && c.isOn(name) && !blocksRemaking(plan, o, c)
		}) {
			problems = append(problems, fmt.Sprintf("the network %s has changed, and cannot be remade while containers run on it", name))
		}
	}
	for _, c := range o.containers {
		if c.plan != nil && c.docker.Active() && c.hostsErr != nil {
			problems = append(problems, c.plan.GetName()+": "+c.hostsErr.Error())
		}
	}
	slices.Sort(problems)
	return engine.Excerpt(strings.Join(slices.Compact(problems), "; "))
}

func (s step) String() string {
	if s.key == (model.Key{}) {
		return strings.TrimSpace(string(s.action) + " " + s.name)
	}
	return fmt.Sprintf("%s %s-%d-%.8s", s.action, s.key.Service, s.key.Slot, s.key.Hash)
}

// failure gives an absent Docker the same words for every step, so that they are said once.
func (s step) failure(err error) string {
	if !isVerdict(err) {
		return engine.ErrUnavailable.Error()
	}
	return fmt.Sprintf("cannot %v: %v", s, err)
}

func status(plan *tugv1.NodePlan, o *observed, key model.Key) *tugv1.ContainerStatus {
	c := o.containers[key]
	s := &tugv1.ContainerStatus{Key: key.Proto(), State: c.state()}
	if c.docker != nil {
		s.Id, s.Ports = c.docker.ID, c.docker.Ports
		if !c.docker.StartedAt.IsZero() {
			s.StartedAt = timestamppb.New(c.docker.StartedAt)
		}
	}
	if c.plan == nil {
		return s
	}
	s.Attempt, s.Crashes, s.Diagnosis = c.plan.GetAttempt(), c.history.Crashes, c.diagnosis(s.State)
	fail := func(message string) {
		s.State, s.Diagnosis = tugv1.ContainerState_CONTAINER_STATE_FAILED, &tugv1.Diagnosis{Message: engine.Excerpt(message)}
	}
	if err := o.setbacks[step{action: postStart, key: key}].err; isVerdict(err) && c.awaitsHooks() {
		fail("post_start: " + err.Error())
	}
	if why := c.forwardFailure(o.setbacks[step{action: forwardPorts, key: key}]); why != "" {
		fail(why)
	}
	if s.State != tugv1.ContainerState_CONTAINER_STATE_PENDING {
		return s
	}
	network, compose := step{action: createNetwork, name: missingNetwork(plan, o, c)}, step{action: stopCompose}
	what := o.missingTarget(c)
	if c.docker != nil {
		what = obstacle(plan, o, key)
	}
	switch {
	case isVerdict(o.setbacks[network].err):
		fail(network.failure(o.setbacks[network].err))
	case isVerdict(o.setbacks[compose].err):
		fail(compose.failure(o.setbacks[compose].err))
	case o.cutOff(c):
		fail(o.links.err.Error())
	case what != "":
		s.Diagnosis = &tugv1.Diagnosis{Message: "it waits for " + what}
	}
	return s
}

func (c *container) state() tugv1.ContainerState {
	switch {
	case c.plan == nil:
		return tugv1.ContainerState_CONTAINER_STATE_STOPPING
	case c.plan.GetDone() || c.history.Final == done:
		return tugv1.ContainerState_CONTAINER_STATE_DONE
	case c.busy == stop || c.busy == remove:
		// It is being replaced, or has come back into the plan on its way out.
		return tugv1.ContainerState_CONTAINER_STATE_PENDING
	case c.lacksCheck():
		return tugv1.ContainerState_CONTAINER_STATE_FAILED
	case c.up():
		return c.readiness()
	case c.history.Final == failed || c.history.Refusal != "":
		return tugv1.ContainerState_CONTAINER_STATE_FAILED
	case c.history.Crashes > 0:
		return tugv1.ContainerState_CONTAINER_STATE_RESTARTING
	default:
		return tugv1.ContainerState_CONTAINER_STATE_PENDING
	}
}

// diagnosis gives the last crash, then what ails the present run.
func (c *container) diagnosis(state tugv1.ContainerState) *tugv1.Diagnosis {
	h := c.history
	switch {
	case state == tugv1.ContainerState_CONTAINER_STATE_READY || state == tugv1.ContainerState_CONTAINER_STATE_DONE:
		return nil
	case c.lacksCheck():
		return &tugv1.Diagnosis{Message: "x-tug.health has the type docker, but neither the service nor its image has a health check; add a healthcheck, or use tcp or http"}
	case h.Refusal != "":
		return &tugv1.Diagnosis{Message: h.Refusal}
	}
	d := &tugv1.Diagnosis{LogLines: h.Lines}
	if h.Exit != nil && (h.Crashes > 0 || h.Final != notFinal) {
		d.Message, d.ExitCode, d.OomKilled = describe(*h.Exit), new(h.Exit.Code), h.Exit.OOM
	}
	if ailment := c.ailment(); ailment != "" {
		d.Message = engine.Excerpt(strings.TrimPrefix(d.Message+"; "+ailment, "; "))
	}
	if d.Message == "" {
		return nil
	}
	return d
}

func describe(x engine.Exit) string {
	switch {
	case x.OOM:
		return "it ran out of memory and was killed"
	case x.Own():
		return fmt.Sprintf("it exited with code %d", x.Code)
	default:
		return fmt.Sprintf("it exited with code %d, after a signal or while the agent was not watching", x.Code)
	}
}
