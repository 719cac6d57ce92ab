package reconciler

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"

	"google.golang.org/protobuf/proto"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/blob"
	"github.com/tugctl/tug/internal/wait"
	"github.com/tugctl/tug/nodeagent/internal/copies"
	"github.com/tugctl/tug/nodeagent/internal/datadir"
	"github.com/tugctl/tug/nodeagent/internal/dataops"
	"github.com/tugctl/tug/nodeagent/internal/engine"
	"github.com/tugctl/tug/nodeagent/internal/files"
	"github.com/tugctl/tug/nodeagent/internal/health"
	"github.com/tugctl/tug/nodeagent/internal/images"
	"github.com/tugctl/tug/nodeagent/internal/resolver"
)

// Node is what a Set works with.
type Node struct {
	Engine *engine.Engine
	Dir    *datadir.Dir
	Log    *slog.Logger
	// Ingress is nil on a node without one. Its changes must reach Wake.
	Ingress  Ingress
	Overlay  Overlay
	Balancer Balancer
	// Peers may be nil. Its changes must reach Wake.
	Peers Peers
	// Resolver must be run once the Set has been loaded.
	Resolver *resolver.Supervisor
	// Files and Images fetch into Blobs, which the Set clears of what neither needs.
	Files  *files.Store
	Images *images.Store
	Blobs  *blob.Cache
	// Copies admits containers to their data, and Data carries out the DataPlans. The Set runs Data.
	Copies *copies.Store
	Data   *dataops.Runner
	// Dial is how probes reach containers.
	Dial health.Dial
}

// Set is the workers of all a node's projects. None of its methods but Load and
// Run blocks, and they may be called before Run.
type Set struct {
	OneOffs *OneOffs

	node Node
	gc   *collector
	// added and reported are one-slot signals.
	added, reported chan struct{}

	mu        sync.Mutex
	projects  map[string]*project
	unstarted []*project
	// complete means that every project with a plan has a worker.
	complete bool
	// latest is each project's last report, and unsent those that Reports has not returned.
	latest, unsent map[string]*tugv1.Report
}

// project is what a Set keeps for one worker, under its lock.
type project struct {
	worker *worker
	wake   chan struct{}
	inbox  inbox
	needs  blobNeeds
}

// NewSet returns a Set with no projects.
func NewSet(node Node) *Set {
	if node.Ingress == nil {
		node.Ingress = noIngress{}
	}
	if node.Peers == nil {
		node.Peers = noPeers{}
	}
	s := &Set{
		OneOffs:  &OneOffs{node: node, registry: &oneOffRegistry{runs: map[engine.OneOff]*oneOff{}}},
		node:     node,
		added:    make(chan struct{}, 1),
		reported: make(chan struct{}, 1),
		projects: map[string]*project{},
		latest:   map[string]*tugv1.Report{},
		unsent:   map[string]*tugv1.Report{},
	}
	s.gc = &collector{
		node: node, projects: s, oneOffs: s.OneOffs, sweep: make(chan struct{}, 1), collect: make(chan struct{}, 1),
	}
	return s
}

// Load takes the saved plans, and passes them to the ingress. It must come first.
func (s *Set) Load() error {
	paths, err := s.node.Dir.PlanFiles()
	for _, path := range paths {
		plan, saved, err := load(path)
		if err != nil {
			s.node.Log.Error("leaving a project as it is until a controller sends its plan", "error", err)
			continue
		}
		p := s.ensure(plan.GetProject())
		p.needs.follow(plan)
		p.worker.restore(plan, saved)
	}
	return err
}

// Run works until ctx ends, and returns when all its goroutines have.
func (s *Set) Run(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() { s.node.Engine.Events.Watch(ctx, s.notify) })
	running.Go(func() { s.node.Data.Run(ctx, s.Wake) })
	running.Go(func() { s.gc.runSweeps(ctx) })
	running.Go(func() { s.gc.runCollections(ctx) })
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.added:
		}
		s.mu.Lock()
		for _, p := range s.unstarted {
			running.Go(func() { p.worker.run(ctx, s, p.wake) })
		}
		s.unstarted = nil
		s.mu.Unlock()
	}
}

// Replace takes every plan that the node has, so any other project is removed.
// Each project is then reported afresh.
func (s *Set) Replace(plans map[string]*tugv1.NodePlan) {
	s.mu.Lock()
	defer s.mu.Unlock()
	clear(s.latest)
	clear(s.unsent)
	for name := range plans {
		s.ensure(name)
	}
	for name := range s.projects {
		s.assign(name, plans[name])
	}
	s.complete = true
	wait.Notify(s.gc.sweep)
}

// Apply replaces one project's plan.
func (s *Set) Apply(plan *tugv1.NodePlan) { s.change(plan.GetProject(), plan) }

// Drop removes all of a project but its volumes, and then reports it gone.
func (s *Set) Drop(name string) { s.change(name, nil) }

func (s *Set) change(name string, plan *tugv1.NodePlan) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.assign(name, plan)
}

// Saved sums up the plans that the node follows, in order of project.
func (s *Set) Saved() (saved []*tugv1.SavedPlan) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(s.projects)) {
		if plan := s.projects[name].needs.plan; plan != nil {
			saved = append(saved, summarise(plan))
		}
	}
	return saved
}

// Plans returns those that the node follows. They must not be changed.
func (s *Set) Plans() []*tugv1.NodePlan { return s.snapshot().plans }

// Wake says that the ingress or the probes have news of a project, or with "" of all.
func (s *Set) Wake(name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if name == "" {
		for _, p := range s.projects {
			wait.Notify(p.wake)
		}
	} else if p := s.projects[name]; p != nil {
		wait.Notify(p.wake)
	}
}

// Reported signals that Reports may have something.
func (s *Set) Reported() <-chan struct{} { return s.reported }

// Reports returns the newest report of each project that has changed since the last call.
func (s *Set) Reports() []*tugv1.Report {
	s.mu.Lock()
	defer s.mu.Unlock()
	reports := slices.Collect(maps.Values(s.unsent))
	clear(s.unsent)
	return reports
}

func (s *Set) assign(name string, plan *tugv1.NodePlan) {
	// A report that is still unsent answers the plan before this one.
	if s.unsent[name] != nil {
		delete(s.unsent, name)
		delete(s.latest, name)
	}
	p := s.ensure(name)
	if plan.GetHold() {
		plan = held(p.needs.plan, plan)
	}
	p.inbox.replan, p.inbox.plan = true, plan
	p.needs.follow(plan)
	wait.Notify(p.wake)
}

func (s *Set) ensure(name string) *project {
	if s.projects[name] == nil {
		p := &project{worker: newWorker(s.node, name, s.OneOffs.registry, s.gc.collect), wake: make(chan struct{}, 1)}
		s.projects[name], s.unstarted = p, append(s.unstarted, p)
		wait.Notify(s.added)
	}
	return s.projects[name]
}

func (s *Set) notify(change engine.Change) {
	s.mu.Lock()
	defer s.mu.Unlock()
	tell := func(p *project) {
		p.inbox.changes = append(p.inbox.changes, change)
		wait.Notify(p.wake)
	}
	if change.Project == "" {
		for _, p := range s.projects {
			tell(p)
		}
	} else if p := s.projects[change.Project]; p != nil {
		tell(p)
	}
	if change.ID == "" {
		wait.Notify(s.gc.sweep)
	}
}

// collect empties a worker's inbox.
func (s *Set) collect(name string) inbox {
	s.mu.Lock()
	defer s.mu.Unlock()
	p := s.projects[name]
	in := p.inbox
	p.inbox = inbox{}
	return in
}

// publish passes a report on, unless a newer plan is waiting. It says whether
// the worker's job has ended.
func (s *Set) publish(r *tugv1.Report) (ended bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	name := r.GetProject()
	if s.projects[name].inbox.replan || proto.Equal(r, s.latest[name]) {
		return false
	}
	s.latest[name], s.unsent[name] = r, r
	wait.Notify(s.reported)
	if r.GetGone() {
		wait.Notify(s.gc.collect)
		delete(s.projects, name)
		delete(s.latest, name)
	}
	return r.GetGone()
}

func (s *Set) snapshot() (snap snapshot) {
	s.mu.Lock()
	defer s.mu.Unlock()
	snap.complete = s.complete
	for name, p := range s.projects {
		snap.names = append(snap.names, name)
		if p.needs.plan != nil {
			snap.plans = append(snap.plans, p.needs.plan)
		}
		snap.mounts = p.needs.appendTo(snap.mounts)
	}
	return snap
}

func (s *Set) resyncAllBut(names []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for name, p := range s.projects {
		if !slices.Contains(names, name) {
			p.inbox.resync = true
			wait.Notify(p.wake)
		}
	}
}

func (s *Set) dropUnknown(names []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, name := range names {
		if s.complete && s.projects[name] == nil {
			s.assign(name, nil)
		}
	}
}
