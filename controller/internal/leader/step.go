package leader

import (
	"log/slog"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/tugctl/tug/controller/internal/events"
	"github.com/tugctl/tug/controller/internal/images"
	"github.com/tugctl/tug/controller/internal/nodes"
	"github.com/tugctl/tug/controller/internal/restore"
	"github.com/tugctl/tug/controller/internal/state"
	"github.com/tugctl/tug/controller/internal/step"
	"github.com/tugctl/tug/controller/internal/store"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/targets"
)

// fetchRetryDelay is the pause before a node fetches again for a replica that has moved to it.
const fetchRetryDelay = 15 * time.Second

// stepper advances projects, stores what changed, and then publishes it.
type stepper struct {
	term       *term
	log        *slog.Logger
	projects   *projectTable
	queue      *workQueue
	inbox      *inbox
	nodes      *nodes.Registry
	holds      *restore.Holds
	drafts     *drafter
	publisher  *publisher
	holdEnder  *holdEnder
	neighbours *neighbourhood
	catalog    *backupCatalog
	previews   *previews
	logs       *logKeeper
}

// pass takes in the reports, and steps up to limit of the queued projects.
func (s *stepper) pass(limit int) error {
	batch := s.term.newBatch()
	for from, report := range s.inbox.take() {
		s.receive(batch, from.session, report)
	}
	stepped := s.queue.take(limit)
	for _, p := range stepped {
		if !s.holds.Paused(&p.Project) {
			s.step(batch, p, s.drafts.of(p))
		}
	}
	return s.finish(batch, stepped)
}

// flush is a pass that leaves out no queued project.
func (s *stepper) flush() error { return s.pass(len(s.projects.byName)) }

// apply is a pass for one project that an operator has changed.
func (s *stepper) apply(p *project, draft *state.Draft, list ...*tugv1.Event) error {
	batch := s.term.newBatch()
	s.step(batch, p, draft)
	s.term.record(batch, list...)
	return s.finish(batch, []*project{p})
}

func (s *stepper) finish(batch *store.Batch, stepped []*project) error {
	s.logs.expire(batch)
	if err := s.term.commit(batch); err != nil {
		return err
	}
	s.logs.announce()
	for _, p := range stepped {
		s.publisher.publish(p)
	}
	return s.holdEnder.endPrepared(stepped)
}

// step advances a draft of p, makes it the project, and adds what changed to the batch.
func (s *stepper) step(batch *store.Batch, p *project, draft *state.Draft) {
	for node := range p.Reports {
		if s.nodes.Node(node) == nil {
			p.dropReport(batch, node)
		}
	}
	news, verdictAt := p.reach.Update(draft.World.Now, draft.World.Heard)
	s.term.record(batch, events.OfPaths(p.State.Name, news, s.nodes.Node)...)
	if len(news.Blocked)+len(news.Restored) > 0 {
		s.neighbours.wake(p)
	}
	p.awaitsNeighbours = false
	verdictAt = state.Earliest(verdictAt, s.previews.step(batch, p, draft))
	deletesData := draft.State.RemoveVolumes
	s.queue.setTimer(p, state.Earliest(verdictAt, s.advance(p, draft)))
	s.stepJobs(batch, p, draft)
	s.stepBackups(batch, p, draft, deletesData)
	s.logs.follow(batch, p.State, draft)
	before := p.Project
	p.Project = draft.Project
	if p.Vacated() && len(p.State.Pins)+len(p.State.Kept) == 0 && !p.State.Preview.GetAwaitsDeploy() {
		s.remove(batch, p)
	} else {
		s.save(batch, p, &before)
	}
}

// advance takes every decision that is due for a draft. It returns when the next is due, or the zero time.
func (s *stepper) advance(p *project, draft *state.Draft) time.Time {
	next := step.Run(draft, s.drafts.cluster, p.needsPlacement)
	p.needsPlacement = false
	// The project's own containers free capacity too, by going.
	if draft.WaitsForCapacity() && lostAny(p.State.Containers, draft.State.Containers) {
		next = step.Run(draft, s.drafts.cluster, true)
	}
	return state.Earliest(next, p.retryFetch(draft))
}

// lostAny reports whether some of the containers from before are gone.
func lostAny(before, after []*tugv1.Container) bool {
	left := make(map[state.ContainerID]bool, len(after))
	for _, c := range after {
		left[state.IDOf(c.Replica)] = true
	}
	return slices.ContainsFunc(before, func(c *tugv1.Container) bool { return !left[state.IDOf(c.Replica)] })
}

// retryFetch repeats a failed fetch if that is due, and otherwise returns when it will be, or the zero time.
func (p *project) retryFetch(draft *state.Draft) time.Time {
	switch now := draft.World.Now; {
	case !images.FetchFailed(draft):
		p.retryAt = time.Time{}
	case p.retryAt.IsZero():
		p.retryAt = now.Add(fetchRetryDelay)
	case !now.Before(p.retryAt):
		p.retryAt = time.Time{}
		images.FetchAgain(draft)
	}
	return p.retryAt
}

// save adds to the batch all in which a project differs from before. A release that changed has a new pointer.
func (s *stepper) save(batch *store.Batch, p *project, before *state.Project) {
	name := p.State.Name
	s.projects.indexCapacity(p)
	saveJobHistories(batch, &p.Project, before)
	var releases []*tugv1.Release
	for _, number := range slices.Sorted(maps.Keys(p.Releases)) {
		release, was := p.Releases[number], before.Releases[number]
		if release == was {
			continue
		}
		releases = append(releases, release)
		if was == nil {
			batch.PutDefinition(number, p.Definitions[number])
		}
		if release.State != was.GetState() && release.State != tugv1.ReleaseState_RELEASE_STATE_DEPLOYING {
			s.projects.outcomes[release.State]++
		}
		s.log.Info("release", "project", name, "number", number, "state", release.State)
	}
	if len(releases) > 0 || !proto.Equal(p.State, before.State) {
		p.needsPlans = true
		batch.PutState(p.State, releases)
		s.term.record(batch, events.OfReleases(before.Releases, releases)...)
		oldReplicas, newReplicas := targets.Current(before.State).Replicas, targets.Current(p.State).Replicas
		s.term.record(batch, events.OfEvictions(p.State, oldReplicas, newReplicas, s.nodes.Node)...)
		s.projects.put(p)
		s.neighbours.share(p)
		s.queue.invalidate(s.projects.waitingBeside(p)...)
	}
	for number := range before.Releases {
		if p.Releases[number] == nil {
			batch.DeleteRelease(name, number)
		}
	}
}

// remove forgets a project of which nothing is left.
func (s *stepper) remove(batch *store.Batch, p *project) {
	s.previews.forget(batch, p)
	batch.DeleteProject(p.State.Name)
	s.projects.remove(p)
	s.neighbours.share(p)
	s.queue.remove(p)
	p.needsPlans = true
	s.queue.invalidate(s.projects.waitingBeside(p)...)
	s.log.Info("project removed", "project", p.State.Name)
}
