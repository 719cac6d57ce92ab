package leader

import (
	"maps"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tugctl/tug/controller/internal/adopt"
	"github.com/tugctl/tug/controller/internal/rollout"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// Inventory takes in what Docker Compose has on a session's node.
func (l *Leader) Inventory(s *Session, inventory *tugv1.ComposeInventory) {
	_ = l.locked(func() error {
		if l.sessionOf(s.node) == s {
			l.nodes[s.node].compose = inventory
		}
		return nil
	})
}

// composeProjects returns Docker Compose's projects of a name, by node. An
// agent that has not yet connected to this leader could have one, so until it
// does or its node goes offline, the call is to be repeated.
func (l *Leader) composeProjects(name string) (map[string]*tugv1.ComposeProject, error) {
	found := map[string]*tugv1.ComposeProject{}
	if err := l.awaitNodes(); err != nil {
		return nil, err
	}
	for nodeName, n := range l.nodes {
		for _, project := range n.compose.GetProjects() {
			if project.Name == name {
				found[nodeName] = project
			}
		}
	}
	return found, nil
}

// toAdopt returns the one Compose project that --adopt stands for, and its node.
func (l *Leader) toAdopt(name string) (node string, project *tugv1.ComposeProject, err error) {
	found, err := l.composeProjects(name)
	switch nodes := slices.Sorted(maps.Keys(found)); {
	case err != nil:
		return "", nil, err
	case len(nodes) == 0:
		return "", nil, status.Errorf(codes.FailedPrecondition,
			"there is nothing to adopt: no node has Docker Compose containers or volumes of a project %q; -p sets the name", name)
	case len(nodes) > 1:
		return "", nil, status.Errorf(codes.FailedPrecondition,
			"Docker Compose has a project %q on each of %s, and only one can be adopted; remove the others, or stop their agents", name, strings.Join(nodes, ", "))
	default:
		return nodes[0], found[nodes[0]], nil
	}
}

// meetCompose settles what a deploy does about a Compose project of its name.
// That is a question only while nothing of the project runs.
func (l *Leader) meetCompose(p *project, request *rollout.Request, options Options) error {
	name, adoption := p.State.Name, p.State.Adoption
	if !adoption.GetBegun() {
		adoption = nil
	}
	switch {
	case options.Fresh && adoption != nil:
		return status.Errorf(codes.FailedPrecondition, "%s uses the data that it adopted on %s; `tugctl rm --volumes` lets go of it", name, adoption.Node)
	case options.Adopt && (p.Pristine() || (adoption != nil && p.Dormant())):
		return l.adopt(request)
	case options.Adopt && adoption == nil:
		return status.Errorf(codes.FailedPrecondition, "%s already runs or has data here, so it cannot adopt; `tugctl rm --volumes` clears it", name)
	case !options.Fresh && (p.Pristine() || (adoption != nil && p.Dormant())):
		found, err := l.composeProjects(name)
		if err != nil {
			return err
		}
		// After a removal, Compose may have taken the adopted data back.
		if adoption != nil && len(found[adoption.Node].GetContainers()) > 0 {
			return status.Errorf(codes.FailedPrecondition, "Docker Compose has containers of %q on %s; deploy with --adopt to stop them again", name, adoption.Node)
		} else if adoption == nil && len(found) > 0 {
			return status.Errorf(codes.FailedPrecondition, "Docker Compose has containers or volumes of a project %q on %s; "+
				"deploy with --adopt to stop them and use their data, or with --fresh to start without it", name, strings.Join(slices.Sorted(maps.Keys(found)), ", "))
		}
	}
	request.Project = adopt.Apply(request.Project, adoption)
	return nil
}

func (l *Leader) adopt(request *rollout.Request) error {
	node, found, err := l.toAdopt(request.Project.Name)
	if err != nil {
		return err
	}
	request.Adoption = adopt.Of(node, found)
	request.Project = adopt.Apply(request.Project, request.Adoption)
	request.AdoptedPins = adopt.Pins(request.Project, node, found)
	if service, path := adopt.Unlocated(request.Project, found); path != "" {
		return status.Errorf(codes.FailedPrecondition, "%s: Docker Compose has no container of it on %s, so its path %s cannot be found; "+
			"run `docker compose create` there, or if the path is new, give its kind in x-tug.paths", service, node, path)
	}
	return nil
}
