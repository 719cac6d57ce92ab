package leader

import (
	"maps"
	"slices"

	"github.com/tugctl/tug/controller/internal/events"
	"github.com/tugctl/tug/controller/internal/nodes"
	"github.com/tugctl/tug/controller/internal/restore"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// Restore describes and confirms a restored state. Package restore has the rules.
type Restore struct {
	term      *term
	projects  *projectTable
	nodes     *nodes.Registry
	holds     *restore.Holds
	drafts    *drafter
	stepper   *stepper
	holdEnder *holdEnder
}

// Held describes what is left as the nodes run it.
func (r *Restore) Held() ([]*tugv1.Held, error) {
	return locked(r.term, func() ([]*tugv1.Held, error) { return describeHolds(r.holds, r.projects), nil })
}

func describeHolds(holds *restore.Holds, projects *projectTable) (held []*tugv1.Held) {
	if !holds.Unconfirmed() {
		return nil
	}
	for _, name := range holds.Names(projects.records()) {
		held = append(held, &tugv1.Held{Project: name, Reason: holds.Difference(projects.getOrNew(name).expected())})
	}
	return held
}

func (p *project) expected() restore.Expected {
	return restore.Expected{
		Name: p.State.Name, Release: p.State.Release, Plans: p.plans, Involves: p.involves,
		Deleting: p.State.RemoveVolumes || slices.ContainsFunc(p.State.Kept, (*tugv1.KeptCopy).GetDeleting) ||
			slices.ContainsFunc(p.State.Pins, (*tugv1.Pin).GetDeleting),
		Transferring: p.Transfer() != nil,
	}
}

// Confirm puts the whole state in force. The data that the nodes have beyond it stays pinned.
func (r *Restore) Confirm(author string) error {
	return r.term.locked(func() error {
		if !r.holds.Unconfirmed() {
			return nil
		}
		if err := r.nodes.CheckAllSeen(); err != nil {
			return err
		}
		held := r.holds.Names(r.projects.records())
		for _, name := range held {
			if p := r.projects.get(name); p != nil && !r.holds.Paused(&p.Project) {
				continue
			}
			p := r.projects.getOrNew(name)
			draft := r.drafts.of(p)
			r.drafts.mergeSaved(draft)
			p.needsPlacement = true
			if err := r.stepper.apply(p, draft); err != nil {
				return err
			}
		}
		all := slices.AppendSeq(held, maps.Keys(r.projects.byName))
		return r.holdEnder.save(nil, all, events.OfConfirmation(author))
	})
}

// holdEnder ends the holds of projects, and sends their real plans.
type holdEnder struct {
	term      *term
	holds     *restore.Holds
	nodes     *nodes.Registry
	projects  *projectTable
	queue     *workQueue
	publisher *publisher
}

// endMatching ends the holds of the projects that run just as the state says.
func (h *holdEnder) endMatching() error {
	if !h.holds.Gathered() {
		return nil
	}
	var matching []string
	for _, p := range h.projects.all() {
		if h.holds.Paused(&p.Project) && h.holds.Difference(p.expected()) == "" {
			matching = append(matching, p.State.Name)
		}
	}
	return h.end(matching...)
}

// endPrepared ends the holds of those projects whose deploys have come to their first launch.
func (h *holdEnder) endPrepared(stepped []*project) error {
	var prepared []string
	for _, p := range stepped {
		if h.holds.Held(p.State.Name) && !h.holds.Paused(&p.Project) && p.Prepared() {
			prepared = append(prepared, p.State.Name)
		}
	}
	return h.end(prepared...)
}

func (h *holdEnder) end(projects ...string) error {
	if len(projects) == 0 {
		return nil
	}
	return h.save(h.holds.Without(projects), projects)
}

// save stores what is left of the restore, and sends the plans of the projects that it no longer holds.
func (h *holdEnder) save(left *tugv1.RestoreRecord, projects []string, list ...*tugv1.Event) error {
	batch := h.term.newBatch()
	batch.PutRestore(left)
	if err := h.term.commit(batch, list...); err != nil {
		return err
	}
	wasHeld := map[string]bool{}
	for _, name := range projects {
		wasHeld[name] = h.holds.Held(name)
	}
	h.holds.SetRecord(left)
	for _, name := range projects {
		p := h.projects.get(name)
		for node := range h.nodes.All() {
			toldToHold := h.holds.HasSaved(node.Name, name) || wasHeld[name] && p.involves(node.Name)
			if !toldToHold {
				continue
			}
			h.holds.ForgetSaved(node.Name, name)
			h.publisher.send(node.Name, name)
			if p != nil {
				// What the node said while it held is no answer to this plan.
				delete(p.reportedIn, node.Name)
			}
		}
		if p != nil {
			h.queue.invalidate(p)
		}
	}
	return nil
}
