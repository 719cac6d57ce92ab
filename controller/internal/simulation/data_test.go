package simulation

import (
	"maps"
	"time"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
)

// claim is a volume with data that its owner expects to find again, even if its disk is gone.
type claim struct {
	*volume
	// unknown means that it is newer than the restored state, and that no node has told the leader of it.
	unknown bool
	since   time.Time
}

type volumeAt struct{ name, node string }

// dataChecker checks the promise about data. It holds the data as its owners see it.
type dataChecker struct {
	*cluster
	stored *storedState
	claims map[volumeAt]*claim
	// abandonedAt holds when an operator last said that a volume is not needed, and deletable those that may be deleted too.
	abandonedAt map[volumeAt]time.Time
	deletable   map[volumeAt]bool
	// expected holds where a restored state has data, which may have moved on since, until an operator gives that up.
	expected map[volumeAt]bool
}

func newDataChecker(cl *cluster, stored *storedState) *dataChecker {
	return &dataChecker{
		cluster: cl, stored: stored,
		claims: map[volumeAt]*claim{}, abandonedAt: map[volumeAt]time.Time{}, deletable: map[volumeAt]bool{},
		expected: map[volumeAt]bool{},
	}
}

// abandon notes that an operator can do without a volume on a node, or with "" on any.
func (ch *dataChecker) abandon(name, node string, deleting bool) {
	for _, m := range ch.machines {
		if node == "" || node == m.name {
			at := volumeAt{name, m.name}
			delete(ch.claims, at)
			delete(ch.expected, at)
			ch.abandonedAt[at], ch.deletable[at] = time.Now(), deleting || ch.deletable[at]
		}
	}
}

// checkMount is called when a container starts with a volume.
func (ch *dataChecker) checkMount(m *machine, s *nodeProject, name string) {
	v, here := m.volumes[name], volumeAt{name, m.name}
	// A node that is out of touch may still act on a plan from before the data was given up.
	if m.rejected || !ch.abandonedAt[here].Before(s.plannedAt) {
		return
	}
	for _, other := range ch.machines {
		if c := ch.claims[volumeAt{name, other.name}]; c != nil && (!c.unknown || ch.expected[here]) && !v.written {
			ch.fail(promiseData, "%s starts empty on %s, though it had data on %s", name, m.name, other.name)
		}
	}
	if c := ch.claims[here]; c == nil || c.volume != v {
		ch.claims[here] = &claim{volume: v, since: time.Now(), unknown: !s.plannedAt.After(ch.stored.restoredAt) && !ch.stored.pinned(here)}
	}
	delete(ch.deletable, here)
}

// noteReplaced is called when a move or a restore has put another copy in the place of this one.
func (ch *dataChecker) noteReplaced(name string, old *volume) {
	maps.DeleteFunc(ch.claims, func(at volumeAt, c *claim) bool { return at.name == name && c.volume == old })
}

// noteRetired is called when a place is retired, and its owner is told that the data is on another node.
func (ch *dataChecker) noteRetired(name, node, movedTo string) {
	from, to := volumeAt{name, node}, volumeAt{name, movedTo}
	if c := ch.claims[from]; c != nil {
		if delete(ch.claims, from); ch.claims[to] == nil && ch.abandonedAt[to].Before(c.since) {
			ch.claims[to] = c
		}
	}
}

// checkDeletion is called when an agent deletes a volume.
func (ch *dataChecker) checkDeletion(name string, v *volume) {
	if v.written && !ch.deletable[volumeAt{name, v.node}] {
		ch.fail(promiseData, "%s is deleted on %s, and no one asked for that", name, v.node)
	}
}

// markUnknownData excuses a restored leader from knowing the data that is newer than its backup.
func (ch *dataChecker) markUnknownData() {
	for at, c := range ch.claims {
		c.unknown = !ch.stored.pinned(at)
	}
	for _, m := range ch.machines {
		for _, project := range projectNames {
			at := volumeAt{volumeOf(project), m.name}
			ch.expected[at] = ch.stored.pinned(at) && (len(m.swaps[at.name]) > 0 || !m.admits(project, at.name))
		}
	}
}

// noteReportedData ends that excuse, for the data that a node tells of before an operator decides on its project.
func (ch *dataChecker) noteReportedData(m *machine, saved []*tugv1.SavedPlan) {
	for _, plan := range saved {
		for _, pin := range plan.Pins {
			if c := ch.claims[volumeAt{pin.Volume, m.name}]; c != nil && !ch.stored.project(plan.Project).decidedSinceRestore && m.link.to == ch.leader {
				c.unknown = false
			}
		}
	}
}
