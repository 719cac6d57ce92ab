package leader

import (
	"errors"
	"maps"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/compat"
)

// checkLevels refuses a release that has a rule which one of its nodes would ignore.
// plans returns those with which it would begin, by node, and is called only if a node is outdated.
func (l *Leader) checkLevels(project *tugv1.Project, release *tugv1.Release, layout *tugv1.Layout, plans func() map[string]*tugv1.NodePlan) error {
	var outdated []string
	for name, n := range l.nodes {
		if compat.Outdated(n.record.Node) {
			outdated = append(outdated, name)
		}
	}
	var problems []error
	code := codes.FailedPrecondition
	for _, name := range slices.Sorted(slices.Values(outdated)) {
		err := checkLevel(l.facts(name), project, release, layout)
		if err == nil {
			err = compat.CheckAgent(l.facts(name), plans()[name].GetPreparation())
		}
		problems = append(problems, err)
		// Schema 1 stores no levels, so until the agent has reached this leader the call is worth repeating.
		if err != nil && !l.nodes[name].seen {
			code = codes.Unavailable
		}
	}
	if err := errors.Join(problems...); err != nil {
		return status.Error(code, err.Error())
	}
	return nil
}

// checkLevel checks a node against the routes that it serves, the services that it runs and, if it runs any, the rest of the release.
func checkLevel(node *tugv1.Node, project *tugv1.Project, release *tugv1.Release, layout *tugv1.Layout) error {
	runs := map[string]bool{}
	for _, r := range layout.Replicas {
		if r.Node == node.Name {
			runs[r.Service] = true
		}
	}
	for _, service := range project.Services {
		for _, route := range service.Routes {
			serves := node.Ingress && (len(route.Nodes) == 0 || slices.Contains(route.Nodes, node.Name))
			if err := compat.CheckIngress(node, route); serves && err != nil {
				return err
			}
		}
	}
	if len(runs) == 0 {
		return nil
	}
	share := proto.CloneOf(project)
	share.Services = slices.DeleteFunc(share.Services, func(s *tugv1.Service) bool { return !runs[s.Name] })
	return compat.CheckAgent(node, share, release, layout)
}

// checkPlanLevel returns an error if a node would ignore a rule in its plan, as when a replica fails over to an older agent.
func checkPlanLevel(node *tugv1.Node, plan *tugv1.NodePlan) error {
	if plan == nil || node == nil || !compat.Outdated(node) {
		return nil
	}
	if err := compat.CheckAgent(node, plan); err != nil || len(plan.Routes) == 0 {
		return err
	}
	return compat.CheckIngress(node, plan)
}

// awaitedUpgrades says which of a project's plans are held back, and why.
func (l *Leader) awaitedUpgrades(p *project) (waits []string) {
	for _, name := range slices.Sorted(maps.Keys(p.plans)) {
		if err := checkPlanLevel(l.facts(name), p.plans[name]); err != nil {
			waits = append(waits, err.Error())
		}
	}
	return waits
}

// resendPlans follows a change in a node's levels.
func (l *Leader) resendPlans(name string) {
	for p := range l.tenants[name] {
		if p.plans[name] != nil {
			l.send(name, p.State.Name)
		}
	}
}
