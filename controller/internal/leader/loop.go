package leader

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/tugctl/tug/controller/internal/nodes"
	"github.com/tugctl/tug/controller/internal/restore"
)

// projectsPerPass is how many projects the loop steps before it releases the lock. An agent
// that is connecting waits for that lock, and hangs up after three seconds of silence.
const projectsPerPass = 16

// loop does the work that no caller waits for: it checks the nodes' liveness, and steps the queued projects.
type loop struct {
	term      *term
	log       *slog.Logger
	queue     *workQueue
	nodes     *nodes.Registry
	holds     *restore.Holds
	writer    *nodeWriter
	stepper   *stepper
	holdEnder *holdEnder

	nextTick time.Time
	// lastWall is what the wall clock showed at the last pass.
	lastWall time.Time
	// rewrite means that some projects may be stored in the shape of schema 1.
	rewrite bool
}

// run takes the lock each time that it wakes. It returns when ctx or the term ends.
func (l *loop) run(ctx context.Context) error {
	defer context.AfterFunc(ctx, func() { l.term.end(ctx.Err()) })()
	timer := time.NewTimer(0)
	defer timer.Stop()
	work := func() error {
		defer func() {
			now := l.term.now()
			timer.Reset(l.queue.nextTimer(now.Add(time.Until(l.nextTick))).Sub(now))
		}()
		return l.doDue(time.Now())
	}
	for {
		select {
		case <-timer.C:
			_ = l.term.locked(work) // A failure ends the term.
		case <-l.queue.wake:
			_ = l.term.locked(work)
		case <-l.term.etcd.Done():
			l.term.end(errors.New("the lease in etcd has run out"))
		case <-l.term.ctx.Done():
		}
		if l.term.ctx.Err() != nil {
			return context.Cause(l.term.ctx)
		}
	}
}

// doDue does all that is due, in the same order whatever woke the loop.
func (l *loop) doDue(now time.Time) error {
	if !now.Before(l.nextTick) {
		l.nextTick = now.Add(nodes.TickInterval)
		if err := l.tick(); err != nil {
			return err
		}
	}
	l.followWallClock(l.term.now())
	return l.stepper.pass(projectsPerPass)
}

// followWallClock queues the projects whose time has come. If the clock has gone far back it queues them all, since
// their timers may be years away.
func (l *loop) followWallClock(now time.Time) {
	wall := now.Round(0) // Without the monotonic reading, which hides a leap.
	if l.lastWall.Sub(wall) > time.Minute {
		l.log.Warn("the system's clock went back", "from", l.lastWall, "to", wall)
		l.queue.invalidate(l.stepper.projects.all()...)
	}
	l.lastWall = wall
	l.queue.fireTimers(now)
}

// settleEncryption has a batch of its own, since a batch must not write a node twice.
func (l *loop) settleEncryption() error {
	batch := l.term.newBatch()
	for record := range l.nodes.EncryptionChanges() {
		l.writer.put(batch, record)
	}
	return l.term.commit(batch)
}

// tick stores the changes in the nodes' liveness and, once every controller reads it, the projects in the newest schema.
func (l *loop) tick() error {
	if err := l.settleEncryption(); err != nil {
		return err
	}
	batch := l.term.newBatch()
	reached := func(node string) bool { return l.stepper.projects.reached(node, l.nodes) }
	for _, record := range l.nodes.Tick(reached) {
		node := record.Node
		l.log.Warn("node changed state", "node", node.Name, "online", node.Online, "lost", node.Lost, "silence", node.Silence)
		l.writer.put(batch, record)
	}
	if l.rewrite && l.term.etcd.Schema() > 1 {
		// A batch must not write a node twice.
		if err := l.term.commit(batch); err != nil {
			return err
		}
		batch = l.term.newBatch()
		for _, p := range l.stepper.projects.all() {
			batch.PutState(p.State, nil)
			l.queue.add(p) // It can have stable addresses now.
		}
		l.stepper.neighbours.shareAll()
		// The next leader must know the nodes' levels, or its first plans would lack their service addresses.
		for _, node := range l.nodes.Sorted() {
			record, _ := l.nodes.Record(node.Name) // The node has just been listed.
			batch.PutNode(record)
		}
		l.rewrite = false
	}
	l.holds.Waited(nodes.TickInterval)
	if err := l.term.commit(batch); err != nil {
		return err
	}
	return l.holdEnder.endMatching()
}
