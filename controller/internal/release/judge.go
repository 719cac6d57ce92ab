package release

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/tugctl/tug/controller/internal/calls"
	"github.com/tugctl/tug/controller/internal/reach"
	"github.com/tugctl/tug/controller/internal/reconcile"
	"github.com/tugctl/tug/controller/internal/state"
	"github.com/tugctl/tug/controller/internal/transfer"
	"github.com/tugctl/tug/controller/internal/volumes"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/internal/targets"
	"github.com/tugctl/tug/placement"
)

const (
	// CrashLimit is how many crashes in a row fail a release.
	CrashLimit = 3
	// WarmUp is how long crashes are forgiven after a neighbour that may be their
	// cause has started. Many apps crash until their database has set itself up.
	WarmUp = time.Minute
)

// Judge ends the release under way if it is decided, or begins to undo its transfer. Otherwise it returns the next time
// at which it might.
func Judge(d *state.Draft, cluster *placement.Cluster) (ended bool, again time.Time) {
	if !d.Deploying() || transfer.Undoing(d) {
		return false, again
	}
	j := judge{Measure(d), state.IDs(d.Baseline().Replicas)}
	deadline := d.Newest().Deadline.AsTime()
	late := !d.World.Now.Before(deadline) && !transfer.Copying(d)
	if !transfer.Copying(d) {
		again = deadline
	}
	var gap calls.Gap
	if j.allReady() {
		gap = j.unserved()
		if d.State.Active.Finishing && !gap.Exists() && (late || !j.awaitsOld() && !transfer.Swapping(d)) && len(j.lagging()) == 0 {
			until := j.neighboursAwaitedUntil()
			if late || !d.World.Now.Before(until) {
				succeed(d)
				return true, time.Time{}
			}
			again = state.Earliest(again, until)
		}
	}

	failure, due := j.firstFailure()
	if failure == nil && gap.Verdict == reach.Blocked {
		failure, due = j.failureAt(gap), j.blockedCountsAt()
	}
	switch {
	case failure != nil && (late || !d.World.Now.Before(due)):
		failOrUndo(d, cluster, failure)
	case late:
		failOrUndo(d, cluster, j.timeout())
	case failure != nil:
		return false, state.Earliest(again, due)
	default:
		return false, again
	}
	return true, time.Time{}
}

// judge looks for what fails the release under way.
type judge struct {
	*Progress
	// unchanged holds the containers of the baseline.
	unchanged map[state.ContainerID]bool
}

// awaitsOld reports whether an old container has yet to go, other than one that is kept for a silent node.
func (j judge) awaitsOld() bool {
	kept := reconcile.KeptFor(j.d)
	return slices.ContainsFunc(j.d.State.Containers, func(c *tugv1.Container) bool { return j.d.Lingers(c) && kept[c] == "" })
}

// neighboursAwaitedUntil returns how long the release waits for the other projects on its networks to take up its names,
// or the zero time if they have. Unlike the project's own nodes, they can only delay a release.
func (j judge) neighboursAwaitedUntil() time.Time {
	if !j.d.NeighboursBehind() {
		return time.Time{}
	}
	changedAt := j.d.Newest().CreatedAt.AsTime()
	for _, c := range j.inService {
		if since := c.Since.AsTime(); since.After(changedAt) {
			changedAt = since
		}
	}
	return changedAt.Add(reconcile.NeighbourPatience)
}

// firstFailure returns the failure that will end the release soonest if it lasts, and when that is.
func (j judge) firstFailure() (first *tugv1.Failure, due time.Time) {
	now := j.d.World.Now
	if failure := j.ingressFailure(); failure != nil {
		return failure, now
	}
	first, due = j.blockedFailure(), j.blockedCountsAt()
	for _, r := range j.goal.Replicas {
		if outcome := j.d.Preparation(r.Node); !state.Prepared(r) && outcome.GetProblem() != "" {
			diagnosis := &tugv1.Diagnosis{Message: outcome.Problem}
			return &tugv1.Failure{Service: outcome.Service, Node: r.Node, Diagnosis: diagnosis, ImageMissing: outcome.ImageMissing}, now
		}
		c := j.inService[state.IDOf(r)]
		// What runs as it did may well fail for want of the data that is being moved or restored.
		if c.GetRelease() != j.d.State.Release || j.d.Transfer() != nil && j.unchanged[state.IDOf(r)] {
			continue
		}
		diagnosis, mayPass := j.diagnose(c)
		if diagnosis == nil {
			continue
		}
		at := now
		if mayPass || j.unchanged[state.IDOf(r)] {
			at = j.graceEnd(c)
		}
		if first == nil || at.Before(due) {
			first, due = &tugv1.Failure{Service: r.Service, Node: r.Node, Diagnosis: diagnosis}, at
		}
	}
	return first, due
}

// ingressFailure returns why a live ingress node cannot serve the release's routes, or nil.
func (j judge) ingressFailure() *tugv1.Failure {
	for _, node := range slices.Sorted(maps.Keys(j.d.Reports)) {
		problem := j.d.Reports[node].IngressProblem
		if problem == "" || !j.d.World.Heard(node) {
			continue
		}
		servedHere := func(r *tugv1.Route) bool { return model.ServedOn(r, node) }
		for _, service := range j.d.Definitions[j.d.State.Release].Services {
			if slices.ContainsFunc(service.Routes, servedHere) {
				diagnosis := &tugv1.Diagnosis{Message: "the ingress cannot serve: " + problem}
				return &tugv1.Failure{Service: service.Name, Node: node, Diagnosis: diagnosis}
			}
		}
	}
	return nil
}

// diagnose returns what is wrong with a container, or nil, and whether it may pass by itself.
func (j judge) diagnose(c *tugv1.Container) (diagnosis *tugv1.Diagnosis, mayPass bool) {
	status := j.d.Status(c)
	reported := status.GetState()
	diagnosis = &tugv1.Diagnosis{}
	proto.Merge(diagnosis, status.GetDiagnosis())
	switch {
	case !j.d.World.Heard(c.Replica.Node), j.d.Ready(c):
		return nil, false
	case j.d.ExitedEarly(c):
		diagnosis.Message = "exited with code 0, though its ports or health check show that it should stay up"
		diagnosis.ExitCode = new(int32(0))
		return diagnosis, false
	case reported == tugv1.ContainerState_CONTAINER_STATE_FAILED, reported == tugv1.ContainerState_CONTAINER_STATE_UNHEALTHY:
		return diagnosis, false
	case model.IsJob(j.d.DefinitionOf(c)) && j.d.DefinitionOf(c).Container.MaxRestarts > 0:
		// It gets all the attempts that its file allows, after which its node reports it as failed.
	case status.GetCrashes() >= CrashLimit:
		diagnosis.Message = strings.TrimSuffix("keeps crashing: "+diagnosis.Message, ": ")
		return diagnosis, true
	}
	return nil, false
}

// graceEnd returns how long a failing container is left to recover, because of what else the release has started.
// A container that the release changed gets the warm-up of services with data. One that was broken before gets
// the warm-up of any, so that it neither undoes the release nor misses being fixed by it.
func (j judge) graceEnd(c *tugv1.Container) time.Time {
	awaited := map[string]bool{c.Replica.Service: true}
	for _, dependency := range j.d.DefinitionOf(c).DependsOn {
		awaited[dependency.Service] = dependency.Condition != tugv1.Condition_CONDITION_UNSPECIFIED
	}
	until := j.d.World.Now
	for id, other := range j.inService {
		if j.unchanged[id] {
			continue
		}
		mayBeCause := !awaited[other.Replica.Service] && volumes.HasData(&j.d.Project, other)
		if end := other.Since.AsTime().Add(WarmUp); (mayBeCause || j.unchanged[state.IDOf(c.Replica)]) && end.After(until) {
			until = end
		}
	}
	return until
}

// timeout blames the first launched container that is not ready, if there is one.
func (j judge) timeout() *tugv1.Failure {
	failure, release := &tugv1.Failure{Diagnosis: &tugv1.Diagnosis{}}, j.d.Newest()
	for _, c := range j.d.WithoutRuns() {
		if !targets.Leaving(c) && c.Release == release.Number && !j.d.Ready(c) {
			failure.Service, failure.Node = c.Replica.Service, c.Replica.Node
			proto.Merge(failure.Diagnosis, j.d.Status(c).GetDiagnosis())
			break
		}
	}
	allowed := release.Deadline.AsTime().Sub(release.CreatedAt.AsTime()).Round(time.Millisecond)
	failure.Diagnosis.Message = fmt.Sprintf("not ready after %s: %s", allowed, strings.Join(j.WaitingFor(), "; "))
	return failure
}
