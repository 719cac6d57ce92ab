package admission

import (
	"cmp"
	"errors"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/tugctl/tug/controller/internal/errdefs"
	"github.com/tugctl/tug/controller/internal/state"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/compat"
	"github.com/tugctl/tug/internal/model"
)

// checkLevels refuses a release that has a rule which one of its nodes is too old to enforce.
//
// It checks the release's parts, because its first plans have no containers yet.
// nodes.CheckPlan guards the later plans, since a replica can move to an older node at any time.
func (c *Checker) checkLevels(
	project *tugv1.Project, release *tugv1.Release, layout *tugv1.Layout, plans func() map[string]*tugv1.NodePlan,
) error {
	var outdated []string
	for node := range c.Nodes.All() {
		if compat.Outdated(node) {
			outdated = append(outdated, node.Name)
		}
	}
	slices.Sort(outdated)
	var problems []error
	kind := errdefs.Refused
	for _, name := range outdated {
		node := c.Nodes.Node(name)
		err := cmp.Or(
			checkRouteLevels(node, project),
			checkServiceLevels(node, project, release, layout),
			compat.CheckAgent(node, plans()[name].GetPreparation(), &tugv1.NodePlan{PreviewId: plans()[name].GetPreviewId()}),
		)
		problems = append(problems, err)
		// Schema 1 stores no levels, so until the agent has reached this leader the call is worth repeating.
		if err != nil && !c.Nodes.Seen(name) {
			kind = errdefs.Unavailable
		}
	}
	return kind.Wrap(errors.Join(problems...))
}

// checkRouteLevels checks a node against the routes that it serves, and the guarded ones that they could lie around.
func checkRouteLevels(node *tugv1.Node, project *tugv1.Project) error {
	served := map[string]bool{}
	for route := range model.Routes(project) {
		for _, host := range route.Hosts {
			served[host] = served[host] || state.Serves(node, route)
		}
	}
	isServed := func(host string) bool { return served[host] || served[model.WildcardOver(host)] }
	for route := range model.Routes(project) {
		if state.Serves(node, route) || model.Guarded(route) && slices.ContainsFunc(route.Hosts, isServed) {
			if err := compat.CheckIngress(node, route); err != nil {
				return err
			}
		}
	}
	return nil
}

// checkServiceLevels checks a node against the services that it runs and, if it runs any, the rest of the release.
func checkServiceLevels(node *tugv1.Node, project *tugv1.Project, release *tugv1.Release, layout *tugv1.Layout) error {
	runs := map[string]bool{}
	for _, r := range layout.Replicas {
		if r.Node == node.Name {
			runs[r.Service] = true
		}
	}
	if len(runs) == 0 {
		return nil
	}
	share := proto.CloneOf(project)
	share.Services = slices.DeleteFunc(share.Services, func(s *tugv1.Service) bool { return !runs[s.Name] })
	return compat.CheckAgent(node, share, release, layout)
}
