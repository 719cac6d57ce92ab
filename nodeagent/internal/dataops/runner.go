package dataops

import (
	"context"
	"log/slog"
	"sync"

	"google.golang.org/protobuf/proto"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/wait"
	"github.com/tugctl/tug/nodeagent/internal/copies"
	"github.com/tugctl/tug/nodeagent/internal/datadir"
)

// Runner carries out the DataPlans of all a node's projects. Only Run and AwaitQuiet block.
type Runner struct {
	// Parts must be set before the first call.
	Parts Parts

	copies *copies.Store
	dir    *datadir.Dir
	log    *slog.Logger
	// tidy is a one-slot signal to runTidying.
	tidy chan struct{}
	// saving is held while a project's outcomes are written. It comes before mu.
	saving sync.Mutex

	// mu is never held during I/O.
	mu       sync.Mutex
	projects map[string]*project
	// session is nil unless Run is running.
	session *session
	// planned has every project with a plan, and is nil until that is known.
	planned map[string]bool
	// order is the backup order that the node is running, and arrivals counts those that have come.
	order    *orderRun
	arrivals uint64
	// sealChanged wakes the callers of AwaitQuiet.
	sealChanged wait.Broadcast
}

// session is one call of Run.
type session struct {
	ctx     context.Context
	changed func(project string)
	running sync.WaitGroup
}

// Assignment is a project's plan, and how far it can be trusted.
type Assignment struct {
	// Plan is nil once the project has been dropped.
	Plan *tugv1.NodePlan
	// Saved means that the agent would follow the plan after a restart too.
	Saved bool
	// Confirmed means that a controller has sent it since the agent started.
	Confirmed bool
}

func (a Assignment) data() *tugv1.DataPlan { return a.Plan.GetData() }

// current reports whether the plan is enough to begin work on, or to delete by.
func (a Assignment) current() bool { return a.Confirmed && !a.Plan.GetHold() }

// project is what the Runner keeps for one project, under its lock.
type project struct {
	name string
	Assignment
	outcomes outcomes
	// fills are those whose goroutines have not ended, by ID.
	fills map[string]*fillRun
	// arrived has each backup order's place in the node's queue, by key.
	arrived map[string]uint64
	seal    *sealWatch
	// swaps wakes the goroutine that does the swaps. It is nil while there is none.
	swaps chan struct{}
	// deleteProblem is why a kept copy cannot be deleted.
	deleteProblem string
}

// New returns a Runner with no projects.
func New(store *copies.Store, dir *datadir.Dir, log *slog.Logger) *Runner {
	return &Runner{copies: store, dir: dir, log: log, tidy: make(chan struct{}, 1), projects: map[string]*project{}}
}

// Restore takes a project's saved plan, and reads the results that the agent had for it. It comes before Run.
func (r *Runner) Restore(plan *tugv1.NodePlan) {
	name := plan.GetProject()
	saved, err := loadOutcomes(r.dir.OutcomesFile(name))
	if err != nil {
		r.log.Warn("doing a project's fills and backups again", "project", name, "error", err)
	}
	r.Follow(name, Assignment{Plan: plan, Saved: true})
	r.mu.Lock()
	defer r.mu.Unlock()
	r.projects[name].outcomes = saved
}

// Follow takes a project's plan. With the same plan as before, it says that the project's containers may have changed.
func (r *Runner) Follow(name string, a Assignment) {
	r.mu.Lock()
	defer r.mu.Unlock()
	p := r.projects[name]
	if p == nil {
		p = &project{name: name, fills: map[string]*fillRun{}, arrived: map[string]uint64{}, outcomes: newOutcomes()}
		r.projects[name] = p
	}
	a.Saved = a.Saved || p.Saved && a.Plan == p.Plan
	if before := p.Assignment; a != before {
		p.Assignment = a
		r.copies.Follow(name, a.Plan, a.Saved)
		if r.Parts.Sender != nil {
			r.Parts.Sender.SetSends(name, a.data().GetSends())
		}
		if a.data() != nil || before.data() != nil || a.Plan == nil || a.current() != before.current() {
			r.reconcile(p)
			wait.Notify(r.tidy)
			wait.Notify(p.swaps)
		}
		if !proto.Equal(gateOf(a.data()), gateOf(before.data())) {
			// Other projects may mount the same volumes.
			r.announce("")
		}
	}
	if p.seal != nil {
		p.seal.poke()
	}
}

// gateOf returns the part of a plan that holds up starts.
func gateOf(data *tugv1.DataPlan) *tugv1.DataPlan {
	return &tugv1.DataPlan{Seal: data.GetSeal(), Swaps: data.GetSwaps()}
}

// Run works until ctx ends, and returns when all its goroutines have. It calls changed, which must not block, when a
// project's report or what holds up its containers may have changed; "" stands for every project.
func (r *Runner) Run(ctx context.Context, changed func(project string)) {
	s := &session{ctx: ctx, changed: changed}
	s.running.Go(func() { r.runTidying(ctx) })
	r.mu.Lock()
	r.session = s
	for _, p := range r.projects {
		r.reconcile(p)
	}
	r.mu.Unlock()
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case <-r.copies.Changed():
			r.afterSwap()
		}
	}
	r.mu.Lock()
	r.session = nil
	r.mu.Unlock()
	s.running.Wait()
}

func (r *Runner) afterSwap() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.updateOrders()
	r.announce("")
	wait.Notify(r.tidy)
}

// reconcile starts and cancels a project's goroutines. The caller holds r.mu.
func (r *Runner) reconcile(p *project) {
	p.queueOrders(&r.arrivals)
	if r.session == nil {
		return
	}
	if p.current() && p.outcomes.keepOnly(p.data()) {
		r.session.running.Go(func() { r.saveOutcomes(p, nil) })
	}
	r.updateSeal(p)
	r.updateFills(p)
	r.updateOrders()
	r.updateSwaps(p)
}

// announce tells of a change in a project's report. The caller holds r.mu.
func (r *Runner) announce(name string) {
	if r.session != nil {
		r.session.changed(name)
	}
}

// Report answers the plan that a project follows. It is nil if that has no DataPlan, and is the caller's to change.
func (r *Runner) Report(name string) *tugv1.DataReport {
	r.mu.Lock()
	defer r.mu.Unlock()
	p := r.projects[name]
	if p == nil || p.data() == nil {
		return nil
	}
	report := &tugv1.DataReport{Seal: p.sealStatus(), Swaps: r.copies.SwapStatuses(name)}
	for _, fill := range p.data().GetFills() {
		report.Fills = append(report.Fills, p.fillStatus(fill))
	}
	for _, order := range p.data().GetBackups() {
		report.Backups = append(report.Backups, r.orderProgress(p, order))
	}
	for _, spare := range p.data().GetDelete() {
		if r.copies.IsGone(name, spare) {
			report.Deleted = append(report.Deleted, spare)
		} else {
			report.Problem = p.deleteProblem
		}
	}
	return proto.CloneOf(report)
}
