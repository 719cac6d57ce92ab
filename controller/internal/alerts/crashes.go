package alerts

import (
	"maps"
	"slices"
	"time"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

const (
	// A replica loops once loopCrashes of its crashes, each crashSpacing after the last, span loopTime. The burst of a
	// container that waits for its database so counts as one crash.
	loopCrashes  = 3
	crashSpacing = 10 * time.Second
	loopTime     = 30 * time.Second
	// crashMemory is the time without a crash after which a replica's crashes are forgotten.
	crashMemory = 10 * time.Minute
)

// crashLog remembers when replicas crashed. An agent forgets that after half a minute, and so misses a slow loop.
type crashLog struct{ bySlot map[slot]*crashHistory }

type slot struct {
	project, service string
	number           uint32
}

type crashHistory struct {
	// release and startedAt identify the run that was last seen.
	release   uint64
	startedAt time.Time

	count       int
	first, last time.Time
	longestGap  time.Duration
}

// note takes a replica that has crashed a short while ago, and returns its history.
func (l *crashLog) note(project string, r *tugv1.ReplicaStatus, now time.Time) *crashHistory {
	id := slot{project, r.Service, r.Slot}
	h := l.bySlot[id]
	if h == nil || h.release != r.Release {
		h = &crashHistory{release: r.Release, count: 1, first: now, last: now, startedAt: r.Status.StartedAt.AsTime()}
		l.bySlot[id] = h
	}
	down := slices.Contains([]tugv1.ContainerState{
		tugv1.ContainerState_CONTAINER_STATE_RESTARTING, tugv1.ContainerState_CONTAINER_STATE_FAILED,
	}, r.Status.State)
	startedAt := r.Status.StartedAt.AsTime()
	if gap := now.Sub(h.last); gap >= crashSpacing && (down || !startedAt.Equal(h.startedAt)) {
		h.count, h.last, h.longestGap = h.count+1, now, max(h.longestGap, gap)
	}
	h.startedAt = startedAt
	return h
}

func (h *crashHistory) loops() bool { return h.count >= loopCrashes && h.last.Sub(h.first) >= loopTime }

// quiet is how long the replica must go without a crash before a slow loop can be called over.
func (h *crashHistory) quiet() time.Duration {
	if h.longestGap < loopTime {
		return 0
	}
	return (3 * h.longestGap).Truncate(time.Minute) + time.Minute
}

func (l *crashLog) forgetOld(now time.Time) {
	maps.DeleteFunc(l.bySlot, func(_ slot, h *crashHistory) bool { return now.Sub(h.last) > crashMemory })
}

// forget lets a service whose alert has ended begin anew, so that one more crash is no loop.
func (l *crashLog) forget(project, service string) {
	maps.DeleteFunc(l.bySlot, func(id slot, _ *crashHistory) bool { return id.project == project && id.service == service })
}
