// Package events words the cluster's events, and decides which are kept. It does no I/O and has no clock.
//
// What operators did and what happened by itself are counted apart, so no fault
// can push out the record of an action. Within each group, the source with the most
// events loses its oldest, so a busy source cannot push out the events of a quiet source.
package events

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

const (
	// maxKept is how many actions are kept, and how many other events.
	maxKept = 2000
	// A project's replicas, or a node, may have burst events at once, and then one every refill.
	burst  = 30
	refill = 10 * time.Second
	// maxMessage is in bytes.
	maxMessage = 400
)

// source is whom an event counts against: its author, else its job, else its project, else its node.
type source struct{ author, project, job, node string }

func sourceOf(e *tugv1.Event) source {
	switch {
	case e.Author != "":
		return source{author: e.Author}
	case e.Kind == tugv1.EventKind_EVENT_KIND_JOB:
		return source{project: e.Project, job: e.Service}
	case e.Project != "":
		return source{project: e.Project}
	}
	return source{node: e.Node}
}

// rateLimit is a source's token bucket.
type rateLimit struct {
	// full is when it will have its whole burst again.
	full    time.Time
	skipped uint32
}

// Log is the events that are kept, in order of ID. An event in it never changes.
type Log struct {
	events []*tugv1.Event
	counts map[source]int
	limits map[source]rateLimit
}

// NewLog returns a log that starts with the stored events, which must be in order.
func NewLog(stored []*tugv1.Event) *Log {
	l := &Log{events: stored, counts: map[source]int{}, limits: map[source]rateLimit{}}
	for _, e := range stored {
		l.counts[sourceOf(e)]++
	}
	return l
}

// Add completes an event and keeps it, unless its source is over its rate.
// dropped is the event that was evicted for it, or nil.
func (l *Log) Add(e *tugv1.Event, now time.Time) (kept bool, dropped *tugv1.Event) {
	from := sourceOf(e)
	// A release has few events, and only after an operator has begun it.
	if e.Author == "" && e.Release == 0 && !l.allow(from, e, now) {
		return false, nil
	}
	// The clock keeps IDs rising after a restore has lost the newest.
	e.Id, e.Time = uint64(max(now.UnixMicro(), 1)), timestamppb.New(now)
	if n := len(l.events); n > 0 {
		e.Id = max(e.Id, l.events[n-1].Id+1)
	}
	if len(e.Message) > maxMessage {
		e.Message = e.Message[:maxMessage-len("...")] + "..."
	}
	e.Message = strings.ToValidUTF8(e.Message, "")
	dropped = l.evict(e.Author != "")
	l.events = append(l.events, e)
	l.counts[from]++
	return true, dropped
}

func (l *Log) allow(from source, e *tugv1.Event, now time.Time) bool {
	a := l.limits[from]
	if a.full.Before(now) {
		a.full = now
	}
	allowed := a.full.Sub(now) <= (burst-1)*refill
	if allowed {
		e.Skipped, a = a.skipped, rateLimit{full: a.full.Add(refill)}
	} else {
		a.skipped++
	}
	l.limits[from] = a
	return allowed
}

// evict drops, if the actions or the others are at their limit, the oldest event of the sources with the most.
func (l *Log) evict(actions bool) *tugv1.Event {
	total, most := 0, 0
	for from, n := range l.counts {
		if (from.author != "") == actions {
			total, most = total+n, max(most, n)
		}
	}
	if total < maxKept {
		return nil
	}
	i := slices.IndexFunc(l.events, func(e *tugv1.Event) bool {
		return (e.Author != "") == actions && l.counts[sourceOf(e)] == most
	})
	dropped, from := l.events[i], sourceOf(l.events[i])
	l.events = slices.Delete(l.events, i, i+1)
	if l.counts[from]--; l.counts[from] == 0 {
		delete(l.counts, from)
		delete(l.limits, from)
	}
	return dropped
}

// After returns a copy of the list of events whose IDs are higher than id.
func (l *Log) After(id uint64) []*tugv1.Event {
	i, found := slices.BinarySearchFunc(l.events, id, func(e *tugv1.Event, id uint64) int { return cmp.Compare(e.Id, id) })
	if found {
		i++
	}
	return slices.Clone(l.events[i:])
}
