package reconciler

import (
	"slices"

	"google.golang.org/protobuf/proto"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/nodeagent/internal/container"
	"github.com/tugctl/tug/nodeagent/internal/dataops"
	"github.com/tugctl/tug/nodeagent/internal/engine"
)

// updateData passes the plan on to what carries out its DataPlan. It follows the plan's saving, and precedes every start.
func (w *worker) updateData() {
	s := w.state
	w.data.Follow(w.name, dataops.Assignment{Plan: s.plan, Saved: !s.unsaved, Confirmed: s.confirmed})
	s.holdups = w.copies.Holdups(s.plan)
}

// dataObstacle says what a container waits for before it can have its data, or "" if nothing. A swap that is merely
// pending is none: the container's own step does it, and fails if it cannot.
func dataObstacle(s *state, c *container.Container) string {
	holdup, held := s.holdups[c.Key]
	switch {
	case holdup.Closed != "":
		return holdup.Closed + " to be moved or restored"
	case held && s.containers.has(func(old *container.Container) bool {
		return old.Plan == nil && old.MayRun() && sameSlot(old.Key, c.Key)
	}):
		return "an old container to stop"
	}
	return ""
}

// keepingVolumes returns a container's plan by which Docker leaves some volumes as they are, even if they are empty.
func keepingVolumes(plan *tugv1.ContainerPlan, names []string) *tugv1.ContainerPlan {
	if len(names) == 0 {
		return plan
	}
	plan = proto.CloneOf(plan)
	for _, m := range plan.GetAnonymous() {
		m.NoCopy = slices.Contains(names, m.GetSource())
	}
	for _, m := range plan.GetSpec().GetMounts() {
		m.NoCopy = m.GetNoCopy() || m.GetType() == tugv1.MountType_MOUNT_TYPE_VOLUME && slices.Contains(names, m.GetSource())
	}
	return plan
}

// hideInData redacts each of a DataReport's texts, and bounds its length.
func (s *secrets) hideInData(r *tugv1.DataReport) {
	if r == nil {
		return
	}
	texts := []*string{&r.Problem}
	for _, fill := range r.GetFills() {
		texts = append(texts, &fill.Problem)
	}
	for _, swap := range r.GetSwaps() {
		texts = append(texts, &swap.Problem)
	}
	for _, order := range r.GetBackups() {
		texts = append(texts, &order.Doing, &order.VerifyProblem)
		for _, backup := range order.GetBackups() {
			if remarks := backup.GetRemarks(); remarks != nil {
				texts = append(texts, &remarks.Problem, &remarks.Note, &remarks.VerifyProblem)
			}
		}
	}
	for _, text := range texts {
		*text = s.Hide(engine.Excerpt(*text))
	}
}
