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
	// plans is what each node has been sent, or gets when it connects.
	plans map[string]*tugv1.NodePlan
	// heard holds the session in which each node last reported.
	heard map[string]*Session
	// outdated means that the nodes have changed since its layout was made.
	outdated bool
	// alarm marks the project when its rollout asked to be stepped again.
	alarm *time.Timer
	// changed is closed, and replaced, whenever its status may have changed.
	changed chan struct{}
}

func newProject(known *rollout.Project) *project {
	return &project{Project: *known, heard: map[string]*Session{}, changed: make(chan struct{})}
}

// involves reports whether a node has, or may still have, something of the project.
func (p *project) involves(node string) bool {
	return p.plans[node] != nil || p.Reports[node] != nil ||
		slices.ContainsFunc(p.State.Containers, func(c *tugv1.Container) bool { return c.Replica.Node == node })
}

func (l *Leader) world(p *project) rollout.World {
	return rollout.World{
		Now:    time.Now(),
		Online: func(name string) bool { return l.nodes[name] != nil && l.nodes[name].record.Node.Online },
		Heard:  func(name string) bool { return p.heard[name] != nil && p.heard[name] == l.nodes[name].session },
		Hash: func(spec *tugv1.ContainerSpec, r *tugv1.Replica) string {
			return confighash.Of(l.term.Key, spec, r)
		},
	}
}

// step advances a draft of p, makes it the project, and adds what changed to the batch.
func (l *Leader) step(batch *store.Batch, p *project, draft *rollout.Draft) {
	again := draft.Step()
	if p.outdated && !draft.Deploying() {
		p.outdated = false
		if len(draft.State.Settled.GetReleases()) > 0 {
			draft.Follow(placement.Follow(l.cluster, draft.Running(), draft.State))
			again = draft.Step()
		}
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
	var releases []*tugv1.Release
	for _, number := range slices.Sorted(maps.Keys(p.Releases)) {
		if release := p.Releases[number]; release != before.Releases[number] {
			if before.Releases[number] == nil {
				batch.PutDefinition(number, p.Definitions[number])
			}
			releases = append(releases, release)
			l.log.Info("release", "project", name, "number", number, "state", release.State)
		}
	}
	if !proto.Equal(p.State, before.State) {
		batch.PutState(p.State, releases)
		l.cluster.SetProject(p.State)
	}
	for number := range before.Releases {
		if p.Releases[number] == nil {
			batch.DeleteRelease(name, number)
		}
	}
}

func (l *Leader) forget(batch *store.Batch, p *project) {
	name := p.State.Name
	batch.DeleteProject(name)
	delete(l.projects, name)
	delete(l.marked, p)
	l.cluster.RemoveProject(name)
	l.log.Info("project removed", "project", name)
}

func (l *Leader) setAlarm(p *project, at time.Time) {
	if p.alarm != nil {
		p.alarm.Stop()
	}
	if at.IsZero() {
		return
	}
	p.alarm = time.AfterFunc(time.Until(at), func() {
		_ = l.locked(func() error {
			if l.projects[p.State.Name] == p {
				l.mark(p)
			}
			return nil
		})
	})
}

// publish sends the plans that changed and wakes the project's watchers. Its state must have been stored.
func (l *Leader) publish(p *project) {
	plans := placement.Plans(l.cluster, p.State, p.Definitions, p.Reports)
	for name, plan := range plans {
		if !proto.Equal(plan, p.plans[name]) {
			l.sessionOf(name).setPlan(p.State.Name, plan)
		}
	}
	for name := range p.plans {
		if plans[name] == nil {
			l.sessionOf(name).setPlan(p.State.Name, nil)
		}
	}
	p.plans = plans
	close(p.changed)
	p.changed = make(chan struct{})
}
