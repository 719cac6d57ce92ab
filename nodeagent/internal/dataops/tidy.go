package dataops

import (
	"context"
	"errors"
	"maps"
	"slices"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/wait"
	"github.com/tugctl/tug/nodeagent/internal/engine"
)

// Sweep says that these are all the projects that have a plan, so the staged copies of any other can go.
// It also has whatever could not be deleted tried again.
func (r *Runner) Sweep(planned []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.planned = map[string]bool{}
	for _, name := range planned {
		r.planned[name] = true
	}
	wait.Notify(r.tidy)
}

// runTidying deletes and measures spare copies, which can take long. Nothing else waits for it.
func (r *Runner) runTidying(ctx context.Context) {
	var problem string
	for {
		dropped := r.dropped()
		for _, p := range r.all() {
			r.deleteKept(p)
		}
		err := errors.Join(r.copies.Tidy(ctx, r.needs), r.copies.Measure(ctx))
		if err != nil && ctx.Err() == nil && !errors.Is(err, engine.ErrUnavailable) && err.Error() != problem {
			problem = err.Error()
			r.log.Warn("cannot tidy the spare copies of data", "error", err)
		}
		r.forget(dropped)
		select {
		case <-ctx.Done():
			return
		case <-r.tidy:
		}
	}
}

func (r *Runner) all() []*project {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Values(r.projects))
}

func (p *project) isOver() bool { return p.Plan == nil && len(p.fills) == 0 }

func (r *Runner) dropped() []*project {
	all := r.all()
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.DeleteFunc(all, func(p *project) bool { return !p.isOver() })
}

// forget ends the entries of dropped projects, whose staged copies have been dealt with.
func (r *Runner) forget(dropped []*project) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, p := range dropped {
		if p.isOver() {
			delete(r.projects, p.name)
		}
	}
}

func (r *Runner) deleteKept(p *project) {
	r.mu.Lock()
	a := p.Assignment
	r.mu.Unlock()
	if !a.current() || len(a.data().GetDelete()) == 0 {
		return
	}
	var problem string
	for _, spare := range a.data().GetDelete() {
		if err := r.copies.Delete(p.name, spare); err != nil {
			problem = err.Error()
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	p.deleteProblem = problem
	r.announce(p.name)
}

// needs is a copies.Needs.
func (r *Runner) needs(name string) (named []*tugv1.Spare, known bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	p := r.projects[name]
	if p == nil {
		return nil, r.planned != nil && !r.planned[name]
	}
	for _, fill := range p.data().GetFills() {
		named = append(named, sparesOf(fill)...)
	}
	// A cancelled fill may still be writing.
	for _, run := range p.fills {
		named = append(named, sparesOf(run.fill)...)
	}
	for _, swap := range p.data().GetSwaps() {
		for _, id := range []string{swap.GetTake(), swap.GetKeepAs()} {
			named = append(named, &tugv1.Spare{Id: id, Place: swap.GetPlace()})
		}
	}
	return named, p.current()
}
