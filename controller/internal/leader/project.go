package leader

import (
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/tugctl/tug/controller/internal/confighash"
	"github.com/tugctl/tug/controller/internal/rollout"
	"github.com/tugctl/tug/controller/internal/store"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/placement"
)

// project is a stored project and what the leader keeps beside it.
type project struct {
	rollout.Project
	// plans is what each node has been sent, or gets when it connects. Sessions share them, so none is ever changed.
	plans map[string]*tugv1.NodePlan
	// stale means that something has changed which they are made from.
	stale bool
	// nodes holds those of which it is a tenant.
	nodes map[string]bool
	// heard holds the session in which each node last reported.
	heard map[string]*Session
	// presents holds, by node, the hosts whose certificates its ingress has taken.
	presents map[string]map[string]bool
	// outdated means that the nodes have changed since its layout was made.
	outdated bool
	// retryAt is when to repeat a fetch that has failed, or zero.
	retryAt time.Time
	// changed is closed, and replaced, whenever its status may have changed.
	changed chan struct{}
}

func newProject(known *rollout.Project) *project {
	return &project{
		Project: *known, stale: true, changed: make(chan struct{}),
		heard: map[string]*Session{}, presents: map[string]map[string]bool{},
	}
}

// involves reports whether a node has, or may still have, something of the project.
func (p *project) involves(node string) bool {
	return p.plans[node] != nil || p.Reports[node] != nil ||
		slices.ContainsFunc(p.State.Containers, func(c *tugv1.Container) bool { return c.Replica.Node == node })
}

// current returns the project that runs, or is about to. It is nil if there is none.
func (p *project) current() *tugv1.Project {
	switch {
	case p == nil || p.State.Removed:
		return nil
	case p.Deploying() || p.State.LastGood == p.State.Release:
		return p.Definitions[p.State.Release]
	}
	releases := slices.Collect(maps.Values(p.State.Settled.GetReleases()))
	switch {
	case len(releases) == 0:
		return nil
	// Nothing of a good release is left, and what runs may be only the part that a failed one reached.
	case slices.Min(releases) > p.State.LastGood:
		return p.Definitions[slices.Max(releases)]
	}
	return p.Running()
}

func (l *Leader) world(p *project) rollout.World {
	return rollout.World{
		Now:  time.Now(),
		Node: l.facts,
		Heard: func(name string) bool {
			// A session outlasts a partition's start by a while.
			return p.heard[name] != nil && p.heard[name] == l.sessionOf(name) && l.facts(name).GetOnline()
		},
		Plans: func(draft *rollout.Project) map[string]*tugv1.NodePlan {
			if !p.stale && proto.Equal(draft.State, p.State) {
				return p.plans
			}
			return l.plansOf(draft, p.plans)
		},
		InForce: func(name string, plan *tugv1.NodePlan) bool {
			return p.acknowledged(name) && proto.Equal(plan, p.plans[name])
		},
		Place: func(project *tugv1.Project, state *tugv1.ProjectState, open placement.OpenPorts) (*tugv1.Layout, error) {
			layout, _, err := l.place(project, state, open)
			return layout, err
		},
		Follow: func(project *tugv1.Project, state *tugv1.ProjectState) *tugv1.Layout {
			return placement.Follow(l.cluster, project, state)
		},
		LimitOverlap: func(state *tugv1.ProjectState) { placement.LimitOverlap(l.cluster, state) },
		Hash: func(spec *tugv1.ContainerSpec, r *tugv1.Replica) string {
			return confighash.Of(l.term.Key, spec, r)
		},
	}
}

// step advances a draft of p, makes it the project, and adds what changed to the batch.
func (l *Leader) step(batch *store.Batch, p *project, draft *rollout.Draft) {
	for node := range p.Reports {
		if l.nodes[node] == nil {
			delete(p.Reports, node)
			batch.DeleteReport(p.State.Name, node)
			p.stale = true
		}
	}
	again := draft.Step()
	// Its own containers make room too, by going.
	p.outdated = p.outdated || l.stranded[p] && len(draft.State.Containers) < len(p.State.Containers)
	// A release follows the nodes only in part, and holds on to what its failure would need, so its end calls for more.
	if p.outdated || draft.State.LastGood != p.State.LastGood || (p.Deploying() && !draft.Deploying()) {
		p.outdated = false
		draft.Follow()
		again = draft.Step()
	}
	if retry := p.retryFetch(draft); !retry.IsZero() && (again.IsZero() || retry.Before(again)) {
		again = retry
	}
	l.setAlarm(p, again)

	before := p.Project
	p.Project = draft.Project
	name := p.State.Name
	if p.Vacated() && len(p.State.Settled.Pins) == 0 {
		l.forget(batch, p)
		return
	}
	l.projects[name] = p
	if delete(l.stranded, p); p.waitsForRoom() {
		l.stranded[p] = true
	}
	var releases []*tugv1.Release
	for _, number := range slices.Sorted(maps.Keys(p.Releases)) {
		if release := p.Releases[number]; release != before.Releases[number] {
			if before.Releases[number] == nil {
				batch.PutDefinition(number, p.Definitions[number])
			}
			releases = append(releases, release)
			l.countOutcome(before.Releases[number], release)
			l.log.Info("release", "project", name, "number", number, "state", release.State)
		}
	}
	if len(releases) > 0 || !proto.Equal(p.State, before.State) {
		p.stale = true
		batch.PutState(p.State, releases)
		l.record(batch, releaseEvents(&before, releases)...)
		l.record(batch, l.evictionEvents(before.State, p.State)...)
		l.cluster.SetProject(p.State)
		l.offerRoom(p)
	}
	for number := range before.Releases {
		if p.Releases[number] == nil {
			batch.DeleteRelease(name, number)
		}
	}
}

// retryEvery is the pause before a node fetches again for a replica that has moved to it.
const retryEvery = 15 * time.Second

// retryFetch repeats a failed fetch if that is due, and otherwise returns when it will be, or the zero time.
func (p *project) retryFetch(draft *rollout.Draft) time.Time {
	switch now := time.Now(); {
	case !draft.FetchFailed():
		p.retryAt = time.Time{}
	case p.retryAt.IsZero():
		p.retryAt = now.Add(retryEvery)
	case !now.Before(p.retryAt):
		p.retryAt = time.Time{}
		draft.FetchAgain()
	}
	return p.retryAt
}

func (l *Leader) forget(batch *store.Batch, p *project) {
	name := p.State.Name
	batch.DeleteProject(name)
	delete(l.projects, name)
	delete(l.marked, p)
	delete(l.alarms, p)
	l.cluster.RemoveProject(name)
	delete(l.stranded, p)
	p.stale = true
	l.offerRoom(p)
	l.log.Info("project removed", "project", name)
}

func (l *Leader) setAlarm(p *project, at time.Time) {
	if at.IsZero() {
		delete(l.alarms, p)
	} else if !at.Equal(l.alarms[p]) {
		l.alarms[p] = at
		l.inbox.ring() // The loop sets its clock.
	}
}
