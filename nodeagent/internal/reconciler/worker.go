package reconciler

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/nodeagent/internal/container"
	"github.com/tugctl/tug/nodeagent/internal/copies"
	"github.com/tugctl/tug/nodeagent/internal/dataops"
	"github.com/tugctl/tug/nodeagent/internal/engine"
)

// fileRetry is the time between tries to write a plan or hosts file.
const fileRetry = time.Second

// worker is one project's loop. At each pass it takes in what has happened, lets each of its parts act, and reports.
type worker struct {
	name     string
	planFile string
	overlay  Overlay
	balancer Balancer
	copies   *copies.Store
	data     *dataops.Runner
	log      *slog.Logger

	state      *state
	background *background
	scheduler  *scheduler
	prober     *prober
	preparer   *preparer
	pins       *pinChecks
	hosts      *hostsFiles
	names      *names
	routing    *routing
	drains     *drainWatch
	reach      *reachability
	secrets    *secrets

	// began is when the worker did, and planned when the plan, or the drop, arrived.
	began, planned time.Time
	// surveyed is set once all that the first listing found has been inspected.
	// Until then the worker changes nothing.
	surveyed bool
}

// inbox is what has come for a worker since it last looked.
type inbox struct {
	// replan says that plan, even if nil, replaces the worker's.
	replan  bool
	plan    *tugv1.NodePlan
	changes []engine.Change
	resync  bool
}

// mailbox is a worker's link to the rest of the node.
type mailbox interface {
	// collect empties a project's inbox.
	collect(project string) inbox
	// publish passes a report on, and says whether the project's worker is to end.
	publish(*tugv1.Report) (ended bool)
}

func newWorker(node Node, name string, oneOffs *oneOffRegistry, collect chan<- struct{}) *worker {
	log := node.Log.With("project", name)
	s, bg, secrets := newState(), &background{finished: make(chan func())}, &secrets{}
	hosts := newHostsFiles(node, name)
	executor := &executor{
		project: name, state: s, engine: node.Engine, images: node.Images, files: newContainerFiles(node, name),
		hosts: hosts, resolver: node.Resolver, oneOffs: oneOffs, secrets: secrets, log: log, collect: collect,
		copies: node.Copies, planFile: node.Dir.PlanFile(name),
	}
	return &worker{
		name: name, planFile: node.Dir.PlanFile(name), overlay: node.Overlay, balancer: node.Balancer,
		copies: node.Copies, data: node.Data,
		log: log, began: time.Now(), state: s, background: bg, hosts: hosts, secrets: secrets,
		scheduler: &scheduler{
			state: s, background: bg, taskFor: executor.taskFor, secrets: secrets, log: log,
			running: map[step]context.CancelFunc{},
		},
		prober: &prober{
			project: name, pauses: node.Engine.Pauses, background: bg, dial: node.Dial, docker: node.Engine.Containers,
			secrets: secrets, log: log,
		},
		preparer: newPreparer(node, bg),
		pins:     newPinChecks(node.Images, bg, log),
		names:    &names{project: name, resolver: node.Resolver},
		routing:  &routing{project: name, ingress: node.Ingress},
		reach:    &reachability{project: name, peers: node.Peers},
		drains:   &drainWatch{balancer: node.Balancer, background: bg, log: log},
	}
}

// restore gives a worker that has yet to run its saved plan, and passes that to the ingress.
func (w *worker) restore(plan *tugv1.NodePlan, saved containers) {
	w.state.plan, w.state.containers = plan, saved
	w.secrets.keepOnly(plan)
	w.data.Restore(plan)
	w.names.resolver.Keep(w.name)
	w.reach.consult(w.state)
	w.routing.offer(plan, w.state.avoid)
}

// run returns when ctx ends or the project is gone, and after its steps have.
func (w *worker) run(ctx context.Context, mail mailbox, wake <-chan struct{}) {
	defer w.background.running.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	for ctx.Err() == nil {
		w.receive(mail.collect(w.name))
		r, deadline := w.pass(ctx)
		if r != nil && mail.publish(r) {
			return
		}
		w.wait(ctx, wake, deadline)
	}
}

// wait returns at the deadline or at any news, having taken in every step that has ended.
func (w *worker) wait(ctx context.Context, wake <-chan struct{}, deadline time.Time) {
	var timeout <-chan time.Time
	if !deadline.IsZero() {
		timeout = time.After(time.Until(deadline))
	}
	select {
	case <-ctx.Done():
	case <-wake:
	case <-timeout:
	case finish := <-w.background.finished:
		for ctx.Err() == nil {
			finish()
			select {
			case finish = <-w.background.finished:
			default:
				return
			}
		}
	}
}

func (w *worker) receive(in inbox) {
	s := w.state
	s.now = time.Now()
	if in.replan {
		w.accept(in.plan)
	}
	if in.resync {
		s.relist, s.links.verified = true, false
	}
	for _, change := range in.changes {
		s.notice(change)
	}
}

func (w *worker) accept(plan *tugv1.NodePlan) {
	s := w.state
	// A hold does not say what should go: the saved plan may even have been lost.
	s.confirmed = s.confirmed || !plan.GetHold()
	if plan != nil && proto.Equal(plan, s.plan) {
		return
	}
	s.plan, s.unsaved, w.planned = plan, true, s.now
	w.secrets.learn(plan)
	// An old failure must not pass for the answer to this plan.
	s.relist = s.relist || s.retries[step{action: list}].err != nil
	clear(s.retries)
	s.links.verified = false
	s.pathsDeleted = s.pathsDeleted && plan.GetDeletePaths() && len(plan.GetPaths()) == 0
	// A volume may have been made again since, and deleting one that is gone is harmless.
	clear(s.volumes)

	planned := map[model.Key]*tugv1.ContainerPlan{}
	for _, p := range plan.GetContainers() {
		key := model.KeyOf(p.GetKey())
		planned[key] = p
		s.containers.ensure(key)
	}
	for key, c := range s.containers {
		newAttempt := c.Assign(planned[key], s.now)
		if c.Plan == nil || newAttempt && c.Busy == container.Create {
			w.scheduler.supersede(containerStep(c.Busy, key))
		}
	}
}

// pass does all that can be done now. It returns the report, if there is enough
// to go on, and when to look again if nothing happens.
func (w *worker) pass(ctx context.Context) (*tugv1.Report, time.Time) {
	s := w.state
	w.review()
	w.preparer.update(ctx, s.plan, s.now)
	w.pins.update(ctx, s)
	w.hosts.update(s.containers)
	if w.surveyed {
		w.names.update(s, !s.links.verified)
	}
	w.updateOverlay()
	drainsKnown := s.overlayCurrent() && w.drains.update(ctx, s)
	w.routing.update(s, w.hosts.current(s) && drainsKnown)
	// Saving comes first: a restarted agent must not go back to the plan before
	// this one, nor run again what was reported as done.
	var saveErr error
	if s.unsaved {
		saveErr = save(w.planFile, s.plan, s.containers)
		s.unsaved = saveErr != nil
	}
	w.updateData()
	w.scheduler.launch(ctx, w.steps())
	w.prober.launch(ctx, s)

	times := []time.Time{w.preparer.current.retryAt, w.drains.again}
	if s.unsaved || w.hosts.needsRetry(s.containers) {
		times = append(times, s.now.Add(fileRetry))
	}
	if s.plan == nil {
		times = append(times, w.planned.Add(dropWait))
	}
	return w.report(saveErr), s.nextDeadline(times...)
}

// review draws the conclusions that need no call to Docker.
func (w *worker) review() {
	s := w.state
	w.surveyed = w.surveyed || s.listed && !s.containers.has(func(c *container.Container) bool {
		// One container that Docker cannot show must not hold up the others.
		return c.Stale() && c.Docker == nil && !isRefusal(s.retries[containerStep(container.Inspect, c.Key)].err)
	})
	for key, c := range s.containers {
		s.unsaved = c.Review(s.now, w.began) || s.unsaved
		s.unsaved = w.surveyed && c.ReviewRun(s.now) || s.unsaved
		if c.Plan == nil && c.ID == "" && c.Busy == container.Idle && w.surveyed {
			w.hosts.remove(key)
			delete(s.containers, key)
			delete(s.forwarded, key)
			delete(s.discarded, key)
			s.needsGC = true
		}
	}
	if w.secrets.outdated && w.scheduler.idle() && !s.containers.has(unwanted) {
		w.secrets.keepOnly(s.plan)
	}
}

// updateOverlay is not a step, so that Docker never holds it up, and it precedes every start.
func (w *worker) updateOverlay() {
	w.reach.consult(w.state)
	if err := w.state.applyOverlay(w.overlay, w.balancer, w.name); err != nil {
		w.log.Warn(err.Error())
	}
	w.reach.watch(w.state)
}

// steps returns those of the diff's steps that are safe now, and a listing if one is due.
func (w *worker) steps() []step {
	s := w.state
	steps := diff(s)
	if !w.surveyed || s.unsaved {
		steps = slices.DeleteFunc(steps, func(next step) bool {
			return !next.is(container.Inspect) && !(w.surveyed && isRepair(s, next))
		})
	}
	if s.relist {
		// It goes first, since steps on networks would keep it waiting.
		steps = slices.Insert(steps, 0, step{action: list})
	}
	return steps
}

// isRepair reports whether a step only brings back a container that has run
// before. A full disk should not keep that from happening.
func isRepair(s *state, next step) bool {
	bringsUp := next.is(container.Start) || next.is(container.ForwardPorts) || next.is(container.PostStart)
	return bringsUp && s.containers[next.key].Docker.HasStarted()
}

func (w *worker) report(saveErr error) *tugv1.Report {
	s := w.state
	awaitsProbe := s.containers.has(func(c *container.Container) bool { return c.AwaitsFirstProbe(s.now) })
	// If Docker cannot be listed, that is the answer.
	if !w.surveyed && !s.unlistable() || !w.routing.known || awaitsProbe {
		return nil
	}
	r := report(s, w.hosts.problems(s.containers)...)
	r.Project, r.Prepared, r.Data = w.name, w.preparer.current.result, w.data.Report(w.name)
	r.PinsFromRegistry = maps.Clone(w.pins.fromRegistry)
	w.routing.fill(r, s.plan)
	w.reach.fill(r, s)
	r.Busy = slices.Concat(r.Busy, w.drains.busy)
	if saveErr != nil {
		r.Problem = engine.Excerpt(strings.TrimSuffix("cannot save the plan: "+saveErr.Error()+"; "+r.Problem, "; "))
		// The release would take old containers out of the routes for new ones that cannot be created.
		if r.Prepared != nil && r.Prepared.GetProblem() == "" {
			r.Prepared = &tugv1.Prepared{Attempt: r.Prepared.GetAttempt(), Problem: r.Problem}
		}
	}
	w.secrets.hideIn(r)
	if r.Gone = w.gone(); r.Gone {
		if err := w.hosts.removeAll(); err != nil {
			w.log.Warn("cannot remove the hosts files", "error", err)
		}
	}
	return r
}

// gone reports whether the project has been dropped, and nothing of it is left but data.
func (w *worker) gone() bool {
	s := w.state
	empty := len(s.containers)+len(s.networks)+len(s.retries) == 0 && s.links.retry.err == nil
	drained := w.routing.cleared() || !s.now.Before(w.planned.Add(dropWait))
	return s.plan == nil && w.surveyed && !s.unsaved && w.scheduler.idle() && empty && drained
}
