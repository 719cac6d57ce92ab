package reconciler

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/nodeagent/internal/container"
	"github.com/tugctl/tug/nodeagent/internal/engine"
)

// report says how the project stands against its plan. problems are those that the state does not show.
func report(s *state, problems ...string) *tugv1.Report {
	problems = append(problems, projectProblems(s)...)
	slices.Sort(problems)
	r := &tugv1.Report{Problem: engine.Excerpt(strings.Join(slices.Compact(problems), "; ")), PathsDeleted: s.pathsDeleted}
	for _, c := range s.containers.sorted() {
		if c.Plan != nil || c.Docker != nil || c.Busy == container.Create {
			r.Containers = append(r.Containers, status(s, c))
		}
	}
	for _, name := range s.plan.GetDeleteVolumes() {
		switch s.volumes[name] {
		case deleted:
			r.DeletedVolumes = append(r.DeletedVolumes, name)
		case kept:
			r.KeptVolumes = append(r.KeptVolumes, name)
		}
	}
	return r
}

func projectProblems(s *state) (problems []string) {
	for failed, retry := range s.retries {
		c := s.containers[failed.key]
		inStatus := failed.is(container.PostStart) || failed.is(container.ForwardPorts) && (c == nil || c.AwaitsForwards())
		if !inStatus {
			problems = append(problems, failed.failure(retry.err))
		}
	}
	if s.links.retry.err != nil {
		problems = append(problems, s.links.retry.err.Error())
	}
	for _, n := range s.plan.GetNetworks() {
		name := n.GetNetwork().GetName()
		if s.networks.outdated(n) && s.containers.has(func(c *container.Container) bool {
			return c.Plan != nil && c.Docker.Active() && c.Docker.IsOn(name) && !blocksRemaking(s, c)
		}) {
			problems = append(problems, fmt.Sprintf("the network %s has changed, "+
				"and cannot be remade while containers run on it", name))
		}
	}
	return problems
}

// status adds to a container's own status what holds it back in the rest of the project.
func status(s *state, c *container.Container) *tugv1.ContainerStatus {
	result := c.Status()
	if c.Plan == nil {
		return result
	}
	result.DockerAddresses = dockerAddresses(s.plan, c)
	fail := func(message string) {
		result.State = tugv1.ContainerState_CONTAINER_STATE_FAILED
		result.Diagnosis = &tugv1.Diagnosis{Message: engine.Excerpt(message)}
	}
	if err := s.retries[containerStep(container.PostStart, c.Key)].err; isRefusal(err) && c.AwaitsHooks() {
		fail("post_start: " + err.Error())
	}
	if why := forwardFailure(c, s.retries[containerStep(container.ForwardPorts, c.Key)]); why != "" {
		fail(why)
	}
	if result.State != tugv1.ContainerState_CONTAINER_STATE_PENDING {
		return result
	}
	network, compose := step{action: createNetwork, name: missingNetwork(s, c)}, step{action: stopCompose}
	what := s.containers.missingTarget(c)
	if c.Docker != nil {
		what = obstacle(s, c)
	}
	what = cmp.Or(dataObstacle(s, c), what)
	switch {
	case isRefusal(s.retries[network].err):
		fail(network.failure(s.retries[network].err))
	case isRefusal(s.retries[compose].err):
		fail(compose.failure(s.retries[compose].err))
	case s.cutOff(c):
		fail(s.links.retry.err.Error())
	case what != "":
		result.Diagnosis = &tugv1.Diagnosis{Message: "it waits for " + what}
	}
	return result
}
