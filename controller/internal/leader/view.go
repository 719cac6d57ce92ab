package leader

import (
	"maps"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/compat"
)

// View is a project at one moment. Nothing in it may be changed.
type View struct {
	Status   *tugv1.ProjectStatus
	Releases map[uint64]*tugv1.Release
	// Vacated means that the project has been removed from every node.
	Vacated bool
	// Changed is closed when the view may be out of date.
	Changed <-chan struct{}
}

// View returns a project as it is now.
func (l *Leader) View(name string) (view View, err error) {
	err = l.withProject(name, func(p *project) error {
		view = View{Status: l.status(p), Releases: p.Releases, Vacated: p.Vacated(), Changed: p.changed}
		return nil
	})
	return view, err
}

// Definition returns the project of a release, or nil. Nothing in it may be changed.
func (l *Leader) Definition(name string, release uint64) (definition *tugv1.Project) {
	_ = l.withProject(name, func(p *project) error {
		definition = p.Definitions[release]
		return nil
	})
	return definition
}

// NextChange returns a channel that is closed when the named project may have changed or, if there is no such project, any.
func (l *Leader) NextChange(name string) (changed <-chan struct{}, err error) {
	err = l.locked(func() error {
		if changed = l.changed; l.projects[name] != nil {
			changed = l.projects[name].changed
		}
		return nil
	})
	return changed, err
}

// Projects describes every project, in name order, and what is held at that moment.
func (l *Leader) Projects() (all []*tugv1.ProjectStatus, held []*tugv1.Held, err error) {
	err = l.locked(func() error {
		for _, name := range slices.Sorted(maps.Keys(l.projects)) {
			all = append(all, l.status(l.projects[name]))
		}
		held = l.holds()
		return nil
	})
	return all, held, err
}

func (l *Leader) status(p *project) *tugv1.ProjectStatus {
	status := p.Draft(l.world(p)).Status()
	status.Routes, status.Certificates = l.routeStatuses(p), l.certificateStatuses(p)
	status.WaitingFor = append(status.WaitingFor, l.awaitedUpgrades(p)...)
	if l.frozen(p) {
		status.WaitingFor = []string{"it is left as its nodes run it, because the cluster was restored and " + l.difference(p.State.Name) +
			"; deploy it, or run `tugctl controller confirm`"}
	} else if l.outage && len(l.nodes) > 1 && slices.ContainsFunc(status.Replicas, (*tugv1.ReplicaStatus).GetNodeOffline) {
		status.WaitingFor = append(status.WaitingFor, "most nodes fell silent at once, so none is taken for lost; `tugctl node drain` moves a node's replicas anyway")
	}
	return status
}

// Nodes returns every node, in name order, and what is reserved of it.
func (l *Leader) Nodes() (*tugv1.ListNodesResponse, error) {
	list := &tugv1.ListNodesResponse{Reserved: map[string]*tugv1.Capacity{}}
	return list, l.locked(func() error {
		for _, name := range slices.Sorted(maps.Keys(l.nodes)) {
			list.Nodes, list.Reserved[name] = append(list.Nodes, l.nodes[name].record.Node), l.cluster.Reserved(name)
		}
		return nil
	})
}

// Plan returns a node's current plan for a project, or nil. It must not be changed.
func (l *Leader) Plan(name, node string) (plan *tugv1.NodePlan, err error) {
	err = l.withProject(name, func(p *project) error {
		plan = p.plans[node]
		return nil
	})
	return plan, err
}

// Tell queues a message for a node's agent.
func (l *Leader) Tell(node string, message *tugv1.SessionResponse) error {
	return l.locked(func() error {
		session := l.sessionOf(node)
		if session == nil {
			return status.Errorf(codes.Unavailable, "%s is not connected", node)
		}
		if facts := l.facts(node); compat.Exceeds(message, facts.Level) {
			return status.Errorf(codes.FailedPrecondition, "the agent of %s is tugd %s, which is too old for that; upgrade it", node, facts.Version)
		}
		session.Send(message)
		return nil
	})
}

func (l *Leader) withProject(name string, f func(*project) error) error {
	return l.locked(func() error {
		p := l.projects[name]
		if p == nil {
			return status.Errorf(codes.NotFound, "there is no project %q; `tugctl status --all` lists them", name)
		}
		return f(p)
	})
}
