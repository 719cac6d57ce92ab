package dataops

import (
	"context"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// orderRun is one call of the BackupRunner.
type orderRun struct {
	project *project
	order   *tugv1.BackupOrder
	cancel  context.CancelFunc
	doing   paced[string]
}

// queueOrders gives each new order of the plan the next place in the node's queue.
func (p *project) queueOrders(arrivals *uint64) {
	planned := map[string]bool{}
	for _, order := range p.data().GetBackups() {
		if planned[order.GetKey()] = true; p.arrived[order.GetKey()] == 0 {
			*arrivals++
			p.arrived[order.GetKey()] = *arrivals
		}
	}
	maps.DeleteFunc(p.arrived, func(key string, _ uint64) bool { return !planned[key] })
}

// inFlux reports whether an order would read data that is about to be moved or replaced.
func (r *Runner) inFlux(p *project, order *tugv1.BackupOrder) bool {
	var places []*tugv1.DataPlace
	for _, item := range order.GetItems() {
		places = append(places, item.GetPlace())
	}
	return len(order.GetVerify()) == 0 && r.copies.InFlux(p.name, slices.DeleteFunc(places, isNowhere))
}

func isNowhere(place *tugv1.DataPlace) bool { return place.GetPlace() == nil }

// updateOrders cancels the running order if it must, and otherwise starts the one that has waited longest.
// The caller holds r.mu.
func (r *Runner) updateOrders() {
	if run := r.order; run != nil {
		if run.project.arrived[run.order.GetKey()] == 0 || r.inFlux(run.project, run.order) {
			run.cancel()
		}
		return
	}
	if r.session == nil || r.session.ctx.Err() != nil || r.Parts.Backups == nil {
		return
	}
	var next *orderRun
	for _, p := range r.projects {
		for _, order := range p.data().GetBackups() {
			ready := p.current() && p.outcomes.orders[order.GetKey()] == nil && !r.inFlux(p, order)
			if ready && (next == nil || p.arrived[order.GetKey()] < next.project.arrived[next.order.GetKey()]) {
				next = &orderRun{project: p, order: order}
			}
		}
	}
	if next != nil {
		r.startOrder(next)
	}
}

func (r *Runner) startOrder(run *orderRun) {
	ctx, cancel := context.WithCancel(r.session.ctx)
	p, plan := run.project, run.project.Plan
	r.order, run.cancel = run, cancel
	r.announce(p.name)
	r.session.running.Go(func() {
		defer cancel()
		result := &tugv1.BackupProgress{}
		proto.Merge(result, r.Parts.Backups.Run(ctx, p.name, plan, run.order, func(doing string) {
			r.mu.Lock()
			defer r.mu.Unlock()
			run.doing.set(r, p.name, doing, false)
		}))
		if ctx.Err() == nil {
			result.Key, result.Ended, result.Doing = run.order.GetKey(), true, ""
			r.saveOutcomes(p, &tugv1.DataReport{Backups: []*tugv1.BackupProgress{result}})
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		run.doing.stop()
		r.order = nil
		r.announce(p.name)
		r.updateOrders()
	})
}

func (r *Runner) orderProgress(p *project, order *tugv1.BackupOrder) *tugv1.BackupProgress {
	if ended := p.outcomes.orders[order.GetKey()]; ended != nil {
		return ended
	}
	progress := &tugv1.BackupProgress{Key: order.GetKey()}
	switch run := r.order; {
	case r.inFlux(p, order):
		progress.Doing = "waits for its data to be moved or restored"
	case run != nil && run.project == p && run.order.GetKey() == order.GetKey():
		progress.Doing = run.doing.shown
	case !p.current():
		progress.Doing = "waits for the controller"
	default:
		progress.Doing = "waits for another backup on the node"
	}
	return progress
}
