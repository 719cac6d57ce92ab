package simulation

import (
	"slices"
	"time"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// claim is a volume with data that its owner expects to find again, even if its disk is gone.
type claim struct {
	*volume
	// unknown means that it is newer than the restored state, and that no node has told the leader of it.
	unknown bool
}

type volumeAt struct{ name, node string }

// holdings is the data as its owners see it.
type holdings struct {
	claims map[volumeAt]*claim
	// givenUp holds when an operator last said that a volume is not needed, and deletable those that may be deleted too.
	givenUp   map[volumeAt]time.Time
	deletable map[volumeAt]bool
}

// giveUp notes that an operator can do without a volume on a node, or with "" on any.
func (w *world) giveUp(name, node string, deleting bool) {
	for _, m := range w.machines {
		if node == "" || node == m.name {
			at := volumeAt{name, m.name}
			delete(w.claims, at)
			w.givenUp[at], w.deletable[at] = time.Now(), deleting || w.deletable[at]
		}
	}
}

// checkMount is called when a container starts with a volume.
func (w *world) checkMount(m *machine, s *share, name string) {
	v, here := m.volumes[name], volumeAt{name, m.name}
	// A node that is out of touch may still act on a plan from before the data was given up.
	if m.outcast || !w.givenUp[here].Before(s.plannedAt) {
		return
	}
	for _, other := range w.machines {
		if c := w.claims[volumeAt{name, other.name}]; c != nil && !c.unknown && !v.written {
			w.fail(promiseData, "%s starts empty on %s, though it had data on %s", name, m.name, other.name)
		}
	}
	if c := w.claims[here]; c == nil || c.volume != v {
		w.claims[here] = &claim{volume: v, unknown: !s.plannedAt.After(w.restoredAt) && !w.pinned(here)}
	}
	delete(w.deletable, here)
}

// checkDeletion is called when an agent deletes a volume.
func (w *world) checkDeletion(name string, v *volume) {
	if v.written && !w.deletable[volumeAt{name, v.node}] {
		w.fail(promiseData, "%s is deleted on %s, and no one asked for that", name, v.node)
	}
}

func (w *world) pinned(at volumeAt) bool {
	for _, p := range w.projects {
		if slices.ContainsFunc(goalOf(p.state).GetPins(), func(pin *tugv1.Pin) bool { return pin.Volume == at.name && pin.Node == at.node && pin.Used }) {
			return true
		}
	}
	return false
}

// rewindData excuses a restored leader from knowing the data that is newer than its backup.
func (w *world) rewindData() {
	for at, c := range w.claims {
		c.unknown = !w.pinned(at)
	}
}

// showData ends that excuse, for the data that a node tells of before an operator decides on its project.
func (w *world) showData(m *machine, saved []*tugv1.SavedPlan) {
	for _, plan := range saved {
		for _, pin := range plan.Pins {
			if c := w.claims[volumeAt{pin.Volume, m.name}]; c != nil && !w.project(plan.Project).touched && m.link.to == w.leader {
				c.unknown = false
			}
		}
	}
}
