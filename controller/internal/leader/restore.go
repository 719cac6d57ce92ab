package leader

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/tugctl/tug/controller/internal/rollout"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/internal/validate"
)

// A restored state may be older than what the nodes run. So each project is held:
// its nodes are told to go on with the plans that they have. The hold ends when
// they turn out to run just what the state says, when a deploy of the project is
// ready to launch, or when an operator confirms the state.

// gathering is how long a restored leader waits for nodes that its state does not know of.
const gathering = 12 * time.Second

func (l *Leader) held(project string) bool {
	return l.restore != nil && !slices.Contains(l.restore.InForce, project)
}

// frozen reports whether a project is held, and no one has deployed it since the restore.
func (l *Leader) frozen(p *project) bool {
	return l.held(p.State.Name) && !(p.Deploying() && p.Newest().CreatedAt.AsTime().After(l.restore.TakenAt.AsTime()))
}

func errFrozen(p *project) error {
	return status.Errorf(codes.FailedPrecondition, "%s may be newer than the restored state; deploy it, or run `tugctl controller confirm`, first", p.State.Name)
}

// noteSaved keeps those of a node's saved plans that the state must not touch.
func (l *Leader) noteSaved(n *node, plans []*tugv1.SavedPlan) {
	n.saved = map[string]*tugv1.SavedPlan{}
	for _, saved := range plans {
		p := l.projects[saved.Project]
		unknown := p == nil || !p.involves(n.record.Node.Name)
		if l.restore != nil && (l.held(saved.Project) || unknown) && validate.ProjectName(saved.Project) == nil {
			n.saved[saved.Project] = saved
		}
	}
}

// awaitNodes refuses a decision that a node which has yet to connect could prove wrong.
func (l *Leader) awaitNodes() error {
	for _, name := range slices.Sorted(maps.Keys(l.nodes)) {
		if n := l.nodes[name]; n.record.Node.Online && !n.seen {
			return status.Errorf(codes.Unavailable, "the controller has just started, and has not yet heard from %s", name)
		}
	}
	return nil
}

// difference says why a project cannot yet be known to run as the state says, or "".
func (l *Leader) difference(project string) string {
	var plans map[string]*tugv1.NodePlan
	var release uint64
	p := l.projects[project]
	if p != nil {
		plans, release = p.plans, p.State.Release
	}
	for _, name := range slices.Sorted(maps.Keys(l.nodes)) {
		n, plan := l.nodes[name], plans[name]
		saved := n.saved[project]
		sameKey := func(a *tugv1.ContainerKey, b *tugv1.ContainerPlan) bool { return proto.Equal(a, b.Key) }
		// When a node that the project does not involve connects, it is told to hold all the same.
		awaited := !n.seen && p != nil && p.involves(name)
		switch {
		case saved == nil && (!l.held(project) || (len(plan.GetContainers()) == 0 && !awaited)):
		case !n.seen:
			return name + " has not connected"
		case release == 0:
			return name + " runs it, though the restored state has no such project"
		case saved.GetRelease() > release:
			return fmt.Sprintf("%s runs release %d, and the restored state ends at %d", name, saved.Release, release)
		case !slices.EqualFunc(saved.GetContainers(), plan.GetContainers(), sameKey):
			return name + " runs other containers than the restored state has for it"
		}
	}
	if l.age < gathering || l.outage {
		return "its nodes are still being compared with the restored state"
	}
	return ""
}

// releaseMatching ends the hold of the projects that run just as the state says.
func (l *Leader) releaseMatching() error {
	if l.restore == nil || l.age < gathering {
		return nil
	}
	var matching []string
	for name, p := range l.projects {
		if l.frozen(p) && l.difference(name) == "" {
			matching = append(matching, name)
		}
	}
	return l.letGo(matching...)
}

// releasePrepared ends the hold of the projects whose deploys have come to their first launch.
func (l *Leader) releasePrepared(stepped ...*project) error {
	var prepared []string
	for _, p := range stepped {
		if name := p.State.Name; l.held(name) && !l.frozen(p) && p.Prepared() {
			prepared = append(prepared, name)
		}
	}
	return l.letGo(prepared...)
}

func (l *Leader) letGo(projects ...string) error {
	if len(projects) == 0 {
		return nil
	}
	record := proto.CloneOf(l.restore)
	record.InForce = slices.Sorted(slices.Values(append(record.InForce, projects...)))
	return l.endHolds(record, projects)
}

// endHolds stores what is left of the restore, and sends the projects' real plans.
func (l *Leader) endHolds(record *tugv1.RestoreRecord, projects []string, events ...*tugv1.Event) error {
	batch := l.term.NewBatch()
	batch.PutRestore(record)
	l.record(batch, events...)
	if err := l.commit(batch); err != nil {
		return err
	}
	released := l.restore.InForce
	l.restore = record
	for _, project := range projects {
		p := l.projects[project]
		for name, n := range l.nodes {
			if n.saved[project] == nil && (p == nil || !p.involves(name) || slices.Contains(released, project)) {
				continue // It has not been told to hold.
			}
			delete(n.saved, project)
			l.send(name, project)
			if p != nil {
				// What it said while it held is no answer to this plan.
				delete(p.heard, name)
			}
		}
		if p != nil {
			l.outdate(p)
		}
	}
	return nil
}

// reconcile tells a held project's draft what its nodes have.
func (l *Leader) reconcile(draft *rollout.Draft) {
	project := draft.State.Name
	var found []*tugv1.Pin
	for _, name := range slices.Sorted(maps.Keys(l.nodes)) {
		found = append(found, l.nodes[name].savedPins(project)...)
	}
	draft.Reconcile(found, func(c *tugv1.Container) bool {
		n := l.nodes[c.Replica.Node]
		isIt := func(key *tugv1.ContainerKey) bool { return model.KeyOf(key) == model.KeyOf(c.Replica) }
		return n != nil && n.seen && c.Phase != tugv1.Phase_PHASE_DONE && !slices.ContainsFunc(n.saved[project].GetContainers(), isIt)
	})
}

func (n *node) savedPins(project string) (pins []*tugv1.Pin) {
	for _, pin := range n.saved[project].GetPins() {
		pins = append(pins, &tugv1.Pin{
			Node: n.record.Node.Name, Used: true,
			Volume: pin.Volume, External: pin.External, Path: pin.Path, Service: pin.Service, Slot: pin.Slot, Target: pin.Target,
		})
	}
	return pins
}

// pinSaved stores what a node has said of the held projects' data, which would be forgotten with the node or the term.
func (l *Leader) pinSaved(n *node) error {
	batch := l.term.NewBatch()
	for _, name := range slices.Sorted(maps.Keys(n.saved)) {
		p, pins := cmp.Or(l.projects[name], newProject(rollout.New(name))), n.savedPins(name)
		if len(pins) == 0 || !l.frozen(p) {
			continue
		}
		draft := p.Draft(l.world(p))
		if draft.LearnOf(pins); proto.Equal(draft.State, p.State) {
			continue
		}
		p.Project, l.projects[name] = draft.Project, p
		l.cluster.SetProject(p.State)
		l.index(p)
		p.stale = true
		batch.PutState(p.State, nil)
	}
	return l.commit(batch)
}

// heldProjects returns the names of all that is held, known to the state or not, in order.
func (l *Leader) heldProjects() []string {
	names := map[string]bool{}
	for name, p := range l.projects {
		if l.frozen(p) {
			names[name] = true
		}
	}
	for _, n := range l.nodes {
		for name := range n.saved {
			names[name] = true
		}
	}
	return slices.Sorted(maps.Keys(names))
}

// Held describes what is left as the nodes run it.
func (l *Leader) Held() (held []*tugv1.Held, err error) {
	err = l.locked(func() error {
		held = l.holds()
		return nil
	})
	return held, err
}

func (l *Leader) holds() (held []*tugv1.Held) {
	if l.restore != nil {
		for _, name := range l.heldProjects() {
			held = append(held, &tugv1.Held{Project: name, Reason: l.difference(name)})
		}
	}
	return held
}

// ConfirmRestore puts the whole state in force. The data that the nodes have beyond it stays pinned.
func (l *Leader) ConfirmRestore(author string) error {
	return l.locked(func() error {
		if l.restore == nil {
			return nil
		}
		if err := l.awaitNodes(); err != nil {
			return err
		}
		held := l.heldProjects()
		for _, name := range held {
			p := l.projects[name]
			if p == nil {
				p = newProject(rollout.New(name))
			} else if !l.frozen(p) {
				continue
			}
			draft := p.Draft(l.world(p))
			l.reconcile(draft)
			p.outdated = true
			if err := l.apply(p, draft); err != nil {
				return err
			}
		}
		confirmed := &tugv1.Event{Kind: tugv1.EventKind_EVENT_KIND_BACKUP, Author: author, Message: "confirmed the restored state"}
		return l.endHolds(nil, slices.Concat(held, slices.Collect(maps.Keys(l.projects))), confirmed)
	})
}
