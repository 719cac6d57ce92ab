package leader

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/tugctl/tug/internal/wait"
)

// workQueue holds the projects that wait to be stepped, now or at a set time.
type workQueue struct {
	// wake wakes the loop. It needs no lock.
	wake chan struct{}
	// dirty maps each queued project to the pass in which it was queued.
	dirty  map[*project]uint64
	passes uint64
	// timers maps a project to when it is next to be queued.
	timers map[*project]time.Time
	// alarms has the times of backups, and jobAlarms those of jobs.
	alarms, jobAlarms alarms
}

func newWorkQueue() *workQueue {
	return &workQueue{wake: make(chan struct{}, 1), dirty: map[*project]uint64{}, timers: map[*project]time.Time{}}
}

// add queues a project. A project that is already queued keeps its place.
func (q *workQueue) add(p *project) {
	if _, queued := q.dirty[p]; !queued {
		q.dirty[p] = q.passes
	}
	wait.Notify(q.wake)
}

// invalidate queues projects after an outside change, on which their placement or their plans may depend.
func (q *workQueue) invalidate(projects ...*project) {
	for _, p := range projects {
		p.needsPlacement, p.needsPlans = true, true
		q.add(p)
	}
}

// take returns up to limit projects, those first that have waited longest. If any are left, it wakes the loop again.
func (q *workQueue) take(limit int) []*project {
	q.passes++
	// Projects compete for ports and capacity, so their order must not be left to chance.
	due := slices.SortedFunc(maps.Keys(q.dirty), func(a, b *project) int {
		return cmp.Or(cmp.Compare(q.dirty[a], q.dirty[b]), byName(a, b))
	})
	due = due[:min(limit, len(due))]
	for _, p := range due {
		delete(q.dirty, p)
	}
	if len(q.dirty) > 0 {
		wait.Notify(q.wake)
	}
	return due
}

// remove forgets a project.
func (q *workQueue) remove(p *project) {
	delete(q.dirty, p)
	delete(q.timers, p)
	q.alarms.set(p, time.Time{})
	q.jobAlarms.set(p, time.Time{})
}

// setTimer has a project queued at a time. The zero time cancels its timer.
func (q *workQueue) setTimer(p *project, at time.Time) {
	if at.IsZero() {
		delete(q.timers, p)
	} else if !at.Equal(q.timers[p]) {
		q.timers[p] = at
		wait.Notify(q.wake) // The loop works out again how long to sleep.
	}
}

// fireTimers queues the projects whose time has come.
func (q *workQueue) fireTimers(now time.Time) {
	for _, p := range slices.Concat(q.alarms.take(now), q.jobAlarms.take(now)) {
		q.add(p)
	}
	for p, at := range q.timers {
		if !now.Before(at) {
			delete(q.timers, p)
			q.add(p)
		}
	}
}

// nextTimer returns when the first timer fires, or latest if that is sooner.
func (q *workQueue) nextTimer(latest time.Time) time.Time {
	return slices.MinFunc(append(slices.Collect(maps.Values(q.timers)), latest), time.Time.Compare)
}
