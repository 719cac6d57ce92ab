package state

import (
	"slices"

	"google.golang.org/protobuf/proto"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/placement"
)

// NeedsNewGuards reports whether a node has earlier routes, while the release under way adds or changes a guard.
// Until such a node has its new plan, it lets in clients that the release shuts out.
func (p *Project) NeedsNewGuards(node *tugv1.Node) bool {
	if !p.Deploying() {
		return false
	}
	// After a failed release, the node may have the routes of either.
	now := p.Definitions[p.State.Release]
	return gainsGuards(node, p.Definitions[p.State.LastGood], now) || gainsGuards(node, p.Running(), now)
}

func gainsGuards(node *tugv1.Node, was, now *tugv1.Project) bool {
	serves, old := false, map[string]*tugv1.Route{}
	for route := range model.Routes(was) {
		serves = serves || Serves(node, route)
		for _, host := range route.Hosts {
			old[host+route.Path] = route
		}
	}
	if !serves {
		return false
	}
	for route := range model.Routes(now) {
		differs := func(host string) bool {
			before := old[host+route.Path]
			return !slices.Equal(before.GetAllow(), route.Allow) || before.GetTextPrefix() != route.TextPrefix ||
				!proto.Equal(model.Secret(was, before.GetBasicAuth().GetSecret()), model.Secret(now, route.BasicAuth.GetSecret()))
		}
		if model.Guarded(route) && slices.ContainsFunc(route.Hosts, differs) {
			return true
		}
	}
	// An open route that goes may leave its requests to a guarded one. Going back would remove that guard.
	return len(placement.RemovedGuards([]*tugv1.Project{now}, was)) > 0
}
