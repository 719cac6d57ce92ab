package project

import (
	"context"
	"log/slog"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	docker "github.com/docker/docker/api/types/container"
	"google.golang.org/protobuf/proto"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/nodeagent/internal/datadir"
	"github.com/tugctl/tug/nodeagent/internal/engine"
	"github.com/tugctl/tug/nodeagent/internal/files"
	"github.com/tugctl/tug/nodeagent/internal/health"
	"github.com/tugctl/tug/nodeagent/internal/images"
)

// fileRetry is the time between tries to write a plan or hosts file.
const fileRetry = time.Second

// worker makes Docker match one project's plan. Its steps' goroutines may read
// the fields before inbox; the Set guards inbox and shipment; the rest belong to run.
type worker struct {
	name     string
	engine   *engine.Engine
	dir      *datadir.Dir
	log      *slog.Logger
	ingress  Ingress
	overlay  Overlay
	files    *files.Store
	images   *images.Store
	oneOffs  *oneOffs
	dial     health.Dial
	wake     chan struct{}
	finished chan func()
	// clean asks the Set to look for images and blobs to remove.
	clean chan<- struct{}

	inbox    inbox
	shipment shipment

	// plan is nil once the project has been dropped.
	plan *tugv1.NodePlan
	// planned is when the plan, or the drop, arrived.
	planned time.Time
	observed
	secrets     secrets
	routing     routing
	preparation *preparation
	pins        pinChecks
	// running holds the steps under way, each with the means to supersede it.
	running map[step]context.CancelFunc
	jobs    sync.WaitGroup
	// surveyed is set once all that the first listing found has been inspected.
	// Until then the worker changes nothing.
	surveyed        bool
	relist, unsaved bool
}

// inbox is what has come for a worker since it last looked.
type inbox struct {
	// replan says that plan, even if nil, replaces the worker's.
	replan  bool
	plan    *tugv1.NodePlan
	changes []engine.Change
	resync  bool
}

func newWorker(node Node, name string, clean chan<- struct{}) *worker {
	return &worker{
		name:     name,
		engine:   node.Engine,
		dir:      node.Dir,
		log:      node.Log.With("project", name),
		ingress:  node.Ingress,
		overlay:  node.Overlay,
		files:    node.Files,
		images:   node.Images,
		oneOffs:  node.oneOffs,
		clean:    clean,
		dial:     node.Dial,
		wake:     make(chan struct{}, 1),
		finished: make(chan func()),
		observed: observed{
			began:      time.Now(),
			litter:     true,
			containers: map[model.Key]*container{},
			volumes:    map[string]fate{},
			setbacks:   map[step]setback{},
		},
		preparation: &preparation{},
		running:     map[step]context.CancelFunc{},
		relist:      true,
	}
}

// run returns when ctx ends or the project is gone, and after its steps have.
func (w *worker) run(ctx context.Context, s *Set) {
	defer w.jobs.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	for ctx.Err() == nil {
		in := s.collect(w)
		w.now = time.Now()
		w.receive(in)
		r, deadline := w.pass(ctx)
		if r != nil && s.publish(w, r) {
			return
		}
		w.wait(ctx, deadline)
	}
}

// wait returns at the deadline or at any news, having taken in every step that has ended.
func (w *worker) wait(ctx context.Context, deadline time.Time) {
	var timeout <-chan time.Time
	if !deadline.IsZero() {
		timeout = time.After(time.Until(deadline))
	}
	select {
	case <-ctx.Done():
	case <-w.wake:
	case <-timeout:
	case finish := <-w.finished:
		for ctx.Err() == nil {
			finish()
			select {
			case finish = <-w.finished:
			default:
				return
			}
		}
	}
}

func (w *worker) receive(in inbox) {
	if in.replan {
		w.accept(in.plan)
	}
	if in.resync {
		w.relist, w.links.verified = true, false
	}
	for _, change := range in.changes {
		switch {
		case change.Project != "":
			w.hint(change.Key, change.ID, change.At)
			w.containers[change.Key].heed(change)
		case change.ID != "":
			for _, n := range w.networks {
				w.relist = w.relist || n.ID == change.ID
			}
		default:
			w.relist = true
			w.retryNow()
			for key, c := range w.containers {
				w.hint(key, c.id, change.At)
			}
		}
	}
}

// hint notes that the container with this ID may have changed at the given time.
func (w *worker) hint(key model.Key, id string, at time.Time) {
	c := w.container(key)
	if c.id == "" {
		c.id = id
	}
	if c.id == id && at.After(c.changed) {
		c.changed = at
	}
}

func (w *worker) container(key model.Key) *container {
	if w.containers[key] == nil {
		w.containers[key] = &container{}
	}
	return w.containers[key]
}

func (w *worker) retryNow() {
	for s, last := range w.setbacks {
		w.setbacks[s] = setback{err: last.err}
	}
}

func (w *worker) accept(plan *tugv1.NodePlan) {
	// A hold is no word on what should go: the saved plan may even have been lost.
	w.confirmed = w.confirmed || !plan.GetHold()
	if plan != nil && proto.Equal(plan, w.plan) {
		return
	}
	w.plan, w.planned, w.unsaved = plan, w.now, true
	w.secrets.learn(plan)
	// An old failure must not pass for the answer to this plan.
	w.relist = w.relist || w.setbacks[step{action: list}].err != nil
	clear(w.setbacks)
	w.links.verified, w.pathsDeleted = false, w.pathsDeleted && plan.GetDeletePaths() && len(plan.GetPaths()) == 0
	// A volume may have been made again since, and deleting one that is gone is harmless.
	clear(w.volumes)

	planned := map[model.Key]*tugv1.ContainerPlan{}
	for _, p := range plan.GetContainers() {
		key := model.KeyOf(p.GetKey())
		planned[key] = p
		w.container(key)
	}
	for key, c := range w.containers {
		p := planned[key]
		renewed := p != nil && (c.plan == nil || c.history.Attempt != p.GetAttempt())
		if renewed {
			c.history.renew(p.GetAttempt(), w.now)
			c.idleSince = time.Time{}
		}
		if supersede := w.running[step{action: c.busy, key: key}]; supersede != nil && (p == nil || renewed && c.busy == create) {
			supersede()
		}
		c.plan = p
	}
}

// pass does all that can be done now. It returns the report, if there is enough
// to go on, and when to look again if nothing happens.
func (w *worker) pass(ctx context.Context) (*tugv1.Report, time.Time) {
	w.tidy()
	w.updatePreparation(ctx)
	w.checkPins(ctx)
	w.updateHosts()
	w.updateOverlay()
	w.updateRoutes()
	outage := w.ingress.Problem()
	w.routing.follow(w.plan, w.ingress.Status(w.name), outage, w.hostsCurrent() && w.overlayCurrent(w.plan))
	// Saving comes first: a restarted agent must not go back to the plan before
	// this one, nor run again what was reported as done.
	var saveErr error
	if w.unsaved {
		saveErr = w.save()
		w.unsaved = saveErr != nil
	}

	steps := diff(w.plan, &w.observed)
	if !w.surveyed || w.unsaved {
		steps = slices.DeleteFunc(steps, func(s step) bool { return s.action != inspect && (!w.surveyed || !w.isRepair(s)) })
	}
	if w.relist {
		// It goes first, since steps on networks would keep it waiting.
		steps = slices.Insert(steps, 0, step{action: list})
	}
	w.launch(ctx, steps)
	w.launchProbes(ctx)

	deadline := w.sooner(w.nextDeadline(), w.preparation.retryAt)
	if w.unsaved || w.anyContainer(func(_ model.Key, c *container) bool { return c.plan != nil && c.docker != nil && c.hostsErr != nil }) {
		deadline = w.sooner(deadline, w.now.Add(fileRetry))
	}
	if w.plan == nil {
		deadline = w.sooner(deadline, w.planned.Add(dropWait))
	}
	return w.report(saveErr), deadline
}

// isRepair reports whether a step only brings back a container that has run
// before. A full disk should not keep that from happening.
func (w *worker) isRepair(s step) bool {
	return (s.action == start || s.action == forwardPorts || s.action == postStart) && w.containers[s.key].hasStarted()
}

// tidy draws the conclusions that need no call to Docker.
func (w *worker) tidy() {
	w.surveyed = w.surveyed || w.listed && !w.anyContainer(func(key model.Key, c *container) bool {
		// One container that Docker cannot show must not hold up the others.
		return c.stale() && c.docker == nil && !isVerdict(w.setbacks[step{action: inspect, key: key}].err)
	})
	for key, c := range w.containers {
		if c.docker.Active() {
			c.idleSince = time.Time{}
		} else if c.idleSince.IsZero() {
			c.idleSince = w.now
		}
		w.unsaved = c.review(&w.observed) || w.unsaved
		switch {
		case c.plan == nil && c.id == "" && c.busy == idle && w.surveyed:
			// What cannot be removed now goes with the project's folder.
			_ = os.Remove(w.hostsFile(key))
			delete(w.containers, key)
			w.litter = true
		case c.history.Crashes > 0 && c.docker != nil && c.docker.State == docker.StateRunning && !c.stale() && w.now.Sub(c.docker.StartedAt) >= stableAfter:
			c.history.Crashes = 0
			w.unsaved = true
		}
	}
	if w.secrets.outdated && len(w.running) == 0 && !w.anyContainer(func(_ model.Key, c *container) bool { return c.plan == nil }) {
		w.secrets.keepOnly(w.plan)
	}
}

func (w *worker) report(saveErr error) *tugv1.Report {
	// If Docker cannot be listed, that is the answer.
	unlistable := !w.listed && w.setbacks[step{action: list}].err != nil
	awaitsProbe := w.anyContainer(func(_ model.Key, c *container) bool { return w.now.Before(c.silentUntil) && c.probing })
	if !w.surveyed && !unlistable || !w.routing.known || awaitsProbe {
		return nil
	}
	r := report(w.plan, &w.observed)
	r.Project, r.Prepared = w.name, w.preparation.result
	r.PinsFromRegistry = maps.Clone(w.pins.fromRegistry)
	w.routing.fill(r, w.plan)
	if saveErr != nil {
		r.Problem = engine.Excerpt(strings.TrimSuffix("cannot save the plan: "+saveErr.Error()+"; "+r.Problem, "; "))
		// The release would take old containers out of the routes for new ones that cannot be created.
		if r.Prepared != nil && r.Prepared.GetProblem() == "" {
			r.Prepared = &tugv1.Prepared{Attempt: r.Prepared.GetAttempt(), Problem: r.Problem}
		}
	}
	w.secrets.hideIn(r)
	r.Gone = w.plan == nil && w.surveyed && !w.unsaved && w.links.err == nil && len(w.containers)+len(w.networks)+len(w.running)+len(w.setbacks) == 0 &&
		(w.routing.cleared() || !w.now.Before(w.planned.Add(dropWait)))
	if r.Gone {
		if err := os.RemoveAll(w.dir.HostsFolder(w.name)); err != nil {
			w.log.Warn("cannot remove the hosts files", "error", err)
		}
	}
	return r
}
