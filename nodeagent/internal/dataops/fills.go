package dataops

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/wait"
)

// fillRun is one call of a Filler.
type fillRun struct {
	// fill is as the plan last had it.
	fill      *tugv1.Fill
	final     chan struct{}
	cancel    context.CancelFunc
	cancelled bool
	status    paced[*tugv1.FillStatus]
}

func sparesOf(fill *tugv1.Fill) (spares []*tugv1.Spare) {
	for _, place := range fill.GetPlaces() {
		spares = append(spares, &tugv1.Spare{Id: fill.GetCopy(), Place: place})
	}
	return spares
}

func sharesCopy(a, b *tugv1.Fill) bool {
	return a.GetCopy() == b.GetCopy() && slices.ContainsFunc(a.GetPlaces(), func(place *tugv1.DataPlace) bool { return fills(b, place) })
}

func fills(fill *tugv1.Fill, place *tugv1.DataPlace) bool {
	return slices.ContainsFunc(fill.GetPlaces(), func(own *tugv1.DataPlace) bool { return proto.Equal(own, place) })
}

// isTaken reports whether a plan puts a fill's copies in use. They must then not be touched.
func isTaken(data *tugv1.DataPlan, fill *tugv1.Fill) bool {
	return slices.ContainsFunc(data.GetSwaps(), func(swap *tugv1.Swap) bool {
		return swap.GetTake() == fill.GetCopy() && fills(fill, swap.GetPlace())
	})
}

// follow takes the plan's version of the fill, and reports whether the run can go on with it.
func (run *fillRun) follow(fill *tugv1.Fill) bool {
	if run.fill.GetFinal() && !fill.GetFinal() {
		return false
	}
	// A backup's record may change, as by a verification, while its snapshot does not.
	sameSnapshot := func(a, b *tugv1.Backup) bool { return a.GetSnapshot() == b.GetSnapshot() }
	if !proto.Equal(run.fill.GetFrom(), fill.GetFrom()) || !slices.EqualFunc(run.fill.GetBackups(), fill.GetBackups(), sameSnapshot) {
		return false
	}
	if fill.GetFinal() && !run.fill.GetFinal() {
		close(run.final)
	}
	run.fill = fill
	return true
}

// updateFills starts and cancels a project's fills. The caller holds r.mu.
func (r *Runner) updateFills(p *project) {
	planned := p.data().GetFills()
	for id, run := range p.fills {
		i := slices.IndexFunc(planned, func(fill *tugv1.Fill) bool { return fill.GetId() == id })
		if i < 0 || !run.follow(planned[i]) {
			run.cancelled = true
			run.cancel()
		}
	}
	for _, fill := range planned {
		busy := p.fills[fill.GetId()] != nil
		for _, run := range p.fills {
			busy = busy || sharesCopy(run.fill, fill)
		}
		if p.current() && !busy && p.outcomes.fills[fill.GetId()] == nil && !isTaken(p.data(), fill) {
			r.startFill(p, fill)
		}
	}
}

func (r *Runner) startFill(p *project, fill *tugv1.Fill) {
	ctx, cancel := context.WithCancel(r.session.ctx)
	run, plan := &fillRun{fill: fill, final: make(chan struct{}), cancel: cancel}, p.Plan
	if fill.GetFinal() {
		close(run.final)
	}
	p.fills[fill.GetId()] = run
	r.session.running.Go(func() {
		defer cancel()
		err := r.fill(ctx, plan, fill, run.final, func(status *tugv1.FillStatus) { r.noteProgress(p, run, status) })
		if ctx.Err() == nil {
			r.saveOutcomes(p, &tugv1.DataReport{Fills: []*tugv1.FillStatus{r.fillOutcome(run, err)}})
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		run.status.stop()
		delete(p.fills, fill.GetId())
		if ctx.Err() != nil {
			delete(p.outcomes.fills, fill.GetId())
		}
		if r.session != nil && r.session.ctx.Err() == nil {
			r.reconcile(p)
		}
		r.announce(p.name)
		wait.Notify(r.tidy)
	})
}

// fill returns nil once all the copies are marked whole.
func (r *Runner) fill(
	ctx context.Context, plan *tugv1.NodePlan, fill *tugv1.Fill, final <-chan struct{}, progress func(*tugv1.FillStatus),
) error {
	project, filler := plan.GetProject(), r.Parts.Restorer
	if fill.GetFrom() != nil {
		filler = r.Parts.Mover
	}
	if filler == nil {
		return errors.New("this agent cannot make such a copy; upgrade tugd")
	}
	for _, spare := range sparesOf(fill) {
		if err := r.copies.MarkPartial(project, spare); err != nil {
			return err
		}
	}
	if err := cmp.Or(filler.Fill(ctx, project, plan, fill, final, progress), ctx.Err()); err != nil {
		return err
	}
	for _, spare := range sparesOf(fill) {
		if err := r.copies.MarkWhole(project, spare); err != nil {
			return err
		}
	}
	return nil
}

func (r *Runner) noteProgress(p *project, run *fillRun, status *tugv1.FillStatus) {
	r.mu.Lock()
	defer r.mu.Unlock()
	before := run.status.latest
	status = &tugv1.FillStatus{
		Id: run.fill.GetId(), State: status.GetState(), Done: status.GetDone(), Total: status.GetTotal(), Problem: status.GetProblem(),
	}
	if status.State != tugv1.FillState_FILL_STATE_UNSPECIFIED && status.State != tugv1.FillState_FILL_STATE_CAUGHT_UP {
		// Only the Filler's return ends a fill.
		status.State = before.GetState()
	}
	run.status.set(r, p.name, status, status.State != before.GetState() || (status.Problem == "") != (before.GetProblem() == ""))
}

func (r *Runner) fillOutcome(run *fillRun, err error) *tugv1.FillStatus {
	r.mu.Lock()
	defer r.mu.Unlock()
	last := run.status.latest
	status := &tugv1.FillStatus{Id: run.fill.GetId(), Done: last.GetDone(), Total: last.GetTotal()}
	if status.State = tugv1.FillState_FILL_STATE_WHOLE; err != nil {
		status.State, status.Problem = tugv1.FillState_FILL_STATE_FAILED, strings.ToValidUTF8(err.Error(), "\uFFFD")
	}
	return status
}

func (p *project) fillStatus(fill *tugv1.Fill) *tugv1.FillStatus {
	run := p.fills[fill.GetId()]
	if run != nil && run.cancelled {
		return &tugv1.FillStatus{Id: fill.GetId()}
	} else if ended := p.outcomes.fills[fill.GetId()]; ended != nil {
		return ended
	} else if run != nil && run.status.shown != nil {
		return run.status.shown
	}
	return &tugv1.FillStatus{Id: fill.GetId()}
}
