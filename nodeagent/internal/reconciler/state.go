// Package reconciler makes a node's Docker match each project's plan.
//
// Every project has a worker: one goroutine that owns the project's state. The
// pure function diff turns that state into steps, and the pure function report
// into a report. The scheduler runs each step in a goroutine of its own, so the
// worker never waits for Docker, and the executor says what a step does. What
// concerns only one container is in the package container.
package reconciler

import (
	"cmp"
	"maps"
	"slices"
	"time"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/internal/wait"
	"github.com/tugctl/tug/nodeagent/internal/container"
	"github.com/tugctl/tug/nodeagent/internal/copies"
	"github.com/tugctl/tug/nodeagent/internal/engine"
	"github.com/tugctl/tug/nodeagent/internal/reach"
)

// state is a project's plan, and all that its worker knows of the project. Only the worker's goroutine touches it.
type state struct {
	// plan is nil once the project has been dropped.
	plan *tugv1.NodePlan
	now  time.Time
	// confirmed means that a controller has sent the plan since the agent
	// started. Nothing is removed on the strength of a saved plan alone.
	confirmed bool
	// listed is set by the first listing, and relist asks for another.
	listed, relist bool
	// unsaved says that the plan or a container's history is newer than the plan's file.
	unsaved bool

	containers containers
	networks   networks
	// volumes says what became of those of the plan's delete_volumes that have been dealt with.
	volumes map[string]deletion
	// retries holds the steps that failed and are still needed. A failure to
	// create or start a container is in its history instead.
	retries  map[step]retryState
	links    links
	adoption adoption
	// avoid has the replicas on other nodes that this one does not reach.
	avoid reach.Addresses
	// forwarded has the networks that each container's forwarding rules were last written for.
	forwarded map[model.Key]string
	// discarded has the containers that were removed as unwanted, and whose files are still known. One that
	// is wanted again waits for its files to be forgotten, so that its persistent directories are synced anew.
	discarded map[model.Key]bool
	// holdups has the planned containers whose data is sealed, or has yet to be swapped.
	holdups map[model.Key]copies.Holdup
	// needsGC says that containers that have gone may have left files.
	needsGC bool
	// pathsDeleted says that the plan's delete_paths has been done.
	pathsDeleted bool
}

func newState() *state {
	return &state{
		relist:     true,
		needsGC:    true,
		containers: containers{},
		volumes:    map[string]deletion{},
		retries:    map[step]retryState{},
		forwarded:  map[model.Key]string{},
		discarded:  map[model.Key]bool{},
	}
}

// deletion is what became of a volume that was to be deleted.
type deletion string

const (
	deleted deletion = "deleted"
	kept    deletion = "kept"
)

var retryBackoff = wait.Backoff{First: 100 * time.Millisecond, Max: 15 * time.Second}

// retryState is how something has failed, how often in a row, and when to try it again.
type retryState struct {
	err     error
	count   int
	retryAt time.Time
}

// after returns the state that follows one more failure.
func (r retryState) after(err error) retryState {
	return retryState{err: err, count: r.count + 1, retryAt: time.Now().Add(retryBackoff.Delay(r.count + 1))}
}

// isNew reports whether an error differs from the last, and so is worth logging.
func (r retryState) isNew(err error) bool { return r.err == nil || r.err.Error() != err.Error() }

// notice takes in one of Docker's events.
func (s *state) notice(change engine.Change) {
	switch {
	case change.Project != "":
		s.containers.ensure(change.Key).Notice(change)
	case change.ID != "":
		for _, n := range s.networks {
			s.relist = s.relist || n.ID == change.ID
		}
	default:
		// Docker has gone or come back.
		s.relist = true
		for failed, last := range s.retries {
			s.retries[failed] = retryState{err: last.err}
		}
		for _, c := range s.containers {
			c.Notice(engine.Change{ID: c.ID, At: change.At})
		}
	}
}

// unlistable reports whether Docker has failed every listing so far.
func (s *state) unlistable() bool { return !s.listed && s.retries[step{action: list}].err != nil }

// nextDeadline returns when the mere passing of time next changes a step or a report, or
// the first of the other times comes. It returns the zero time if neither ever happens.
func (s *state) nextDeadline(times ...time.Time) time.Time {
	times = append(times, s.links.retry.retryAt)
	for _, r := range s.retries {
		times = append(times, r.retryAt)
	}
	for _, c := range s.containers {
		if c.Plan == nil {
			continue
		}
		times = append(times, c.Deadlines()...)
		if !c.Docker.Active() {
			times = append(times, c.IdleSince.Add(dependencyWait))
		}
	}
	times = slices.DeleteFunc(times, func(t time.Time) bool { return !t.After(s.now) })
	if len(times) == 0 {
		return time.Time{}
	}
	return slices.MinFunc(times, time.Time.Compare)
}

// containers has an entry for each container of a project that is planned or may exist.
type containers map[model.Key]*container.Container

// ensure returns the entry for a key, which it adds if need be.
func (cs containers) ensure(key model.Key) *container.Container {
	if cs[key] == nil {
		cs[key] = &container.Container{Key: key}
	}
	return cs[key]
}

// sorted returns the containers in order of service and slot.
func (cs containers) sorted() []*container.Container {
	return slices.SortedFunc(maps.Values(cs), func(x, y *container.Container) int {
		a, b := x.Key, y.Key
		return cmp.Or(cmp.Compare(a.Service, b.Service), cmp.Compare(a.Slot, b.Slot), cmp.Compare(a.Hash, b.Hash))
	})
}

func (cs containers) has(match func(*container.Container) bool) bool {
	for _, c := range cs {
		if match(c) {
			return true
		}
	}
	return false
}

func unwanted(c *container.Container) bool { return c.Plan == nil }
