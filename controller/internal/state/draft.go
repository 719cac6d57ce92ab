package state

import (
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/tugctl/tug/controller/internal/reach"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/internal/targets"
)

// World is what a project's progress depends on besides its own record.
type World struct {
	Now time.Time
	// Node returns nil for a node that has been removed.
	Node func(name string) *tugv1.Node
	// Heard reports whether the node's report is current: it is
	// online, and has reported on the project since its agent connected.
	Heard func(node string) bool
	// Plans returns the plans that a draft would give its nodes.
	Plans func(*Project) map[string]*tugv1.NodePlan
	// InForce reports whether a node has said that it follows just this plan.
	InForce func(node string, plan *tugv1.NodePlan) bool
	// Reach is what the nodes' probes have found.
	Reach *reach.Table
	// Hash returns the config hash of a replica that runs spec.
	Hash func(spec *tugv1.ContainerSpec, r *tugv1.Replica) string
	// StoresAddresses means that etcd keeps stable addresses. Until then none is given out, since none may ever change.
	StoresAddresses bool
	// Neighbourhood is nil for a project that is alone on its networks.
	Neighbourhood Neighbourhood
}

// Online reports whether a node's agent was heard a moment ago.
func (w World) Online(node string) bool { return w.Node(node).GetOnline() }

// Lost reports whether a node has been given up, or removed.
func (w World) Lost(node string) bool { return model.Lost(w.Node(node)) }

// Unconfirmed returns the live nodes that do not yet follow their plan, in name order.
func (w World) Unconfirmed(plans map[string]*tugv1.NodePlan) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(plans)), func(node string) bool {
		return !w.Online(node) || (w.Heard(node) && w.InForce(node, plans[node]))
	})
}

// Draft is a copy of a project that can be changed, and then kept or thrown away. Its methods say what the nodes
// report. A release in it is replaced and never changed, so comparing pointers shows which ones to store.
type Draft struct {
	Project
	World World
	// statuses indexes Reports.
	statuses map[ContainerID]*tugv1.ContainerStatus
}

// NewDraft returns a copy of a project in the given world.
func NewDraft(p *Project, world World) *Draft {
	d := &Draft{World: world, statuses: map[ContainerID]*tugv1.ContainerStatus{}, Project: Project{
		State:       proto.CloneOf(p.State),
		Releases:    maps.Clone(p.Releases),
		Definitions: maps.Clone(p.Definitions),
		Reports:     p.Reports,

		JobHistories: maps.Clone(p.JobHistories),
	}}
	for node, report := range p.Reports {
		for _, status := range report.Containers {
			d.statuses[ContainerID{node, model.KeyOf(status.Key)}] = status
		}
	}
	return d
}

// Status returns what a container's node says of it, or nil if that answers an older plan.
func (d *Draft) Status(c *tugv1.Container) *tugv1.ContainerStatus {
	if status := d.LastStatus(c); status.GetAttempt() == c.Attempt {
		return status
	}
	return nil
}

// LastStatus returns what a container's node last said of it, in answer to whichever plan, or nil.
func (d *Draft) LastStatus(c *tugv1.Container) *tugv1.ContainerStatus {
	return d.statuses[IDOf(c.Replica)]
}

// Preparation returns the outcome of a node's current preparation, or nil.
func (d *Draft) Preparation(node string) *tugv1.Prepared {
	if outcome := d.Reports[node].GetPrepared(); outcome.GetAttempt() == d.State.Attempt {
		return outcome
	}
	return nil
}

// Meets reports whether a container, as last reported, meets a condition of depends_on. It is false for nil.
func (d *Draft) Meets(c *tugv1.Container, condition tugv1.Condition) bool {
	switch {
	case c == nil:
		return false
	case c.Phase == tugv1.Phase_PHASE_DONE:
		return true
	case condition == tugv1.Condition_CONDITION_COMPLETED:
		return false
	case condition == tugv1.Condition_CONDITION_HEALTHY:
		return d.Status(c).GetState() == tugv1.ContainerState_CONTAINER_STATE_READY
	default:
		return d.Status(c).GetStartedAt() != nil
	}
}

// Healthy reports whether a container was ready at its last report, or has finished. It is false for nil.
func (d *Draft) Healthy(c *tugv1.Container) bool {
	return d.Meets(c, tugv1.Condition_CONDITION_HEALTHY)
}

// Ready reports whether a container is known to be serving now, or has finished as it should. It is false for nil.
func (d *Draft) Ready(c *tugv1.Container) bool {
	if c.GetPhase() == tugv1.Phase_PHASE_DONE {
		return !d.ExitedEarly(c)
	}
	return d.Healthy(c) && d.World.Heard(c.Replica.Node)
}

// ExitedEarly reports whether a container has finished though it is meant to stay up.
func (d *Draft) ExitedEarly(c *tugv1.Container) bool {
	return c.Phase == tugv1.Phase_PHASE_DONE && IsServer(d.DefinitionOf(c))
}

// MayHaveStarted is false only for a stand-in, or a container that Docker has refused to start. Neither has written anything.
func (d *Draft) MayHaveStarted(c *tugv1.Container) bool {
	if d.IsStandIn(c) {
		return false
	}
	status := d.Status(c)
	return !d.World.Heard(c.Replica.Node) || status.GetState() != tugv1.ContainerState_CONTAINER_STATE_FAILED || status.StartedAt != nil
}

// MayBeRunning reports whether a container was running at its last report, or its node has yet to say.
func (d *Draft) MayBeRunning(c *tugv1.Container) bool {
	status := d.LastStatus(c)
	return c.Phase != tugv1.Phase_PHASE_DONE && (IsRunning(status) || status == nil && !d.World.Heard(c.Replica.Node))
}

// IsRunning reports whether a container runs, and is not known to be failing.
func IsRunning(status *tugv1.ContainerStatus) bool {
	return status.GetState() == tugv1.ContainerState_CONTAINER_STATE_STARTING ||
		status.GetState() == tugv1.ContainerState_CONTAINER_STATE_READY
}

// JobRuns reports whether a container is a job's that may be running now.
func (d *Draft) JobRuns(c *tugv1.Container) bool {
	return model.IsJob(d.DefinitionOf(c)) && (IsRun(c) || d.MayBeRunning(c)) && !d.World.Lost(c.Replica.Node)
}

// Gone reports whether a stopped container's node has confirmed its removal, or has been removed itself.
func (d *Draft) Gone(c *tugv1.Container) bool {
	node := c.Replica.Node
	return c.Phase == tugv1.Phase_PHASE_STOPPING && (d.World.Node(node) == nil || d.World.Heard(node) && d.LastStatus(c) == nil)
}

// Lingers reports whether a container on its way out is worth waiting for. One
// on an offline node is not: that node removes it when it returns.
func (d *Draft) Lingers(c *tugv1.Container) bool {
	return targets.Leaving(c) && !d.Gone(c) && d.World.Online(c.Replica.Node)
}

// SetPhase moves a container to a phase, unless it is in it.
func (d *Draft) SetPhase(c *tugv1.Container, phase tugv1.Phase) {
	if c.Phase != phase {
		c.Phase, c.Since, c.SwitchedAt = phase, timestamppb.New(d.World.Now), nil
	}
}

// Earliest returns the earlier of two times at which to step again. The zero time means never.
func Earliest(a, b time.Time) time.Time {
	if a.IsZero() || (!b.IsZero() && b.Before(a)) {
		return b
	}
	return a
}
