package leader

import (
	"time"

	"github.com/tugctl/tug/controller/internal/logindex"
	"github.com/tugctl/tug/controller/internal/logs"
	"github.com/tugctl/tug/controller/internal/nodes"
	"github.com/tugctl/tug/controller/internal/state"
	"github.com/tugctl/tug/controller/internal/store"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/compat"
)

// logKeeper stores where projects' logs are, and has the nodes delete them when an operator has asked for that.
type logKeeper struct {
	index    logindex.Index
	projects *projectTable
	nodes    *nodes.Registry

	// removedAt is when the batch under way has recorded a removal, or zero.
	removedAt time.Time
	// unsent are the deletions that the nodes are told of once that batch is stored.
	unsent []*tugv1.LogOwner
}

// follow adds to the batch what a step has changed. It must precede the project's state there.
func (k *logKeeper) follow(batch *store.Batch, before *tugv1.ProjectState, after *state.Draft) {
	if before.Preview.GetAwaitsDeploy() || after.State.Preview.GetAwaitsDeploy() {
		return // It has had no container, and has no ID yet.
	}
	changed := k.index.Follow(before, after.State, after.World.Now)
	if k.save(batch, changed); len(changed) > 0 && after.State.Removed {
		k.removedAt = after.World.Now
	}
	// An ingress logs a request when it ends, which may be long after the first order.
	if after.State.DeleteLogs && after.Vacated() {
		k.unsent = append(k.unsent, k.index.Of(after.State).Owner)
	}
}

func (k *logKeeper) save(batch *store.Batch, records []*tugv1.LogRecord) {
	for _, r := range records {
		if batch.PutLogRecord(r); r.Deleted {
			k.unsent = append(k.unsent, r.Owner)
		}
	}
}

// expire ends a batch. Only removals add to the records of projects that are gone, so only they need to make room.
func (k *logKeeper) expire(batch *store.Batch) {
	if k.removedAt.IsZero() {
		return
	}
	for _, r := range k.index.Expire(k.removedAt, func(owner *tugv1.LogOwner) bool {
		p := k.projects.get(owner.GetProject())
		return p != nil && p.State.Id == owner.GetProjectId() && !p.Vacated()
	}) {
		batch.DeleteLogRecord(r)
	}
	k.removedAt = time.Time{}
}

// announce tells every node of the new deletions. One that is away hears of them when it connects.
func (k *logKeeper) announce() {
	if len(k.unsent) == 0 {
		return
	}
	for node := range k.nodes.All() {
		if session := k.nodes.Session(node.Name); session != nil {
			orderLogDeletions(session, node.Level, k.unsent)
		}
	}
	k.unsent = nil
}

func orderLogDeletions(session *nodes.Session, level uint32, owners []*tugv1.LogOwner) {
	for _, owner := range owners {
		order := &tugv1.SessionResponse{Message: &tugv1.SessionResponse_DeleteLogs{DeleteLogs: owner}}
		if !compat.Exceeds(order, level) {
			session.Send(order)
		}
	}
}

// Logs returns where a project's logs are now. They may have outlived it.
func (ps *Projects) Logs(name string) (logs.View, error) {
	return locked(ps.term, func() (logs.View, error) {
		index, now := ps.stepper.logs.index, time.Now()
		if p := ps.projects.get(name); p != nil {
			view := logs.ViewOf(ps.drafts.of(p), index.Of(p.State), ps.stepper.nodes.Node)
			view.Changed = p.changed.Next()
			return view, nil
		}
		if record := index.LastRemoved(name, now); record != nil {
			return logs.ViewOfRemoved(record, now, ps.stepper.nodes.Node), nil
		}
		return logs.View{}, errNoProject(name)
	})
}

// deleteLogsOf deletes the logs of a project that has been forgotten. It fails if none are left.
func (ps *Projects) deleteLogsOf(name string) error {
	keeper, batch := ps.stepper.logs, ps.term.newBatch()
	if keeper.index.LastRemoved(name, time.Now()) == nil {
		return errNoProject(name)
	}
	keeper.save(batch, keeper.index.Delete(name, time.Now()))
	return ps.stepper.finish(batch, nil)
}
