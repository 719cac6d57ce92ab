// Package restore decides which projects are held after the cluster's state was restored from a backup.
//
// A restored state may be older than what the nodes run. So each project is held: its nodes are told to go on with
// the plans that they have saved. A hold ends when the nodes turn out to run just what the state says, when a deploy
// of the project is ready to launch, or when an operator confirms the state. Until it is deployed again, a held
// project is also paused: the leader takes no decision for it.
package restore

import (
	"fmt"
	"iter"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/tugctl/tug/controller/internal/errdefs"
	"github.com/tugctl/tug/controller/internal/nodes"
	"github.com/tugctl/tug/controller/internal/state"
	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
	"github.com/tugctl/tug/internal/validate"
)

// gatherTime is how long a restored leader waits for nodes that its state does not know of.
const gatherTime = 12 * time.Second

// Holds is what is held. It stores nothing, and is not safe for concurrent use.
type Holds struct {
	// record is nil unless the state has been restored and not yet confirmed.
	record *tugv1.RestoreRecord
	nodes  *nodes.Registry
	// saved has, by node and project, the plans that nodes follow while the restored state leaves them alone.
	saved map[string]map[string]*tugv1.SavedPlan
	// histories has, for each node that has connected, what it said then of its data.
	histories map[string][]*tugv1.DataHistory
	// waited is how long this leader has listened for nodes.
	waited time.Duration
}

// NewHolds returns the holds of a stored record. With nil, nothing is held.
func NewHolds(record *tugv1.RestoreRecord, registry *nodes.Registry) *Holds {
	return &Holds{
		record: record, nodes: registry,
		saved: map[string]map[string]*tugv1.SavedPlan{}, histories: map[string][]*tugv1.DataHistory{},
	}
}

// Unconfirmed reports whether the state has been restored and not yet confirmed.
func (h *Holds) Unconfirmed() bool { return h.record != nil }

// Held reports whether a project's nodes are to go on with their saved plans.
func (h *Holds) Held(project string) bool { return h.HeldBy(project) != nil }

// HeldBy returns the restore that holds a project, or nil.
func (h *Holds) HeldBy(project string) *tugv1.RestoreRecord {
	if slices.Contains(h.record.GetInForce(), project) {
		return nil
	}
	return h.record
}

// Paused reports whether a project is held, and has not been deployed since the restore.
func (h *Holds) Paused(p *state.Project) bool {
	if !h.Held(p.State.Name) {
		return false
	}
	return !p.Deploying() || !p.Newest().CreatedAt.AsTime().After(h.record.TakenAt.AsTime())
}

// CheckNotPaused refuses an operation on a paused project.
func (h *Holds) CheckNotPaused(p *state.Project) error {
	if !h.Paused(p) {
		return nil
	}
	return errdefs.Refused.Errorf(
		"%s may be newer than the restored state; deploy it, or run `tugctl controller confirm`, first", p.State.Name)
}

// Waited counts time in which nodes could connect.
func (h *Holds) Waited(d time.Duration) { h.waited += d }

// Gathered reports whether a restored leader has waited long enough for nodes that its state does not know of.
func (h *Holds) Gathered() bool { return h.record != nil && h.waited >= gatherTime }

// Without returns the record to store when the holds of some projects end.
func (h *Holds) Without(projects []string) *tugv1.RestoreRecord {
	record := proto.CloneOf(h.record)
	record.InForce = slices.Sorted(slices.Values(append(record.InForce, projects...)))
	return record
}

// SetRecord takes in a record that has been stored. Nil ends every hold.
func (h *Holds) SetRecord(record *tugv1.RestoreRecord) { h.record = record }

// NoteSaved keeps those of a connecting node's saved plans that the state must leave alone, and returns their
// projects in order. expected reports whether the state has something of a project on that node.
func (h *Holds) NoteSaved(node string, plans []*tugv1.SavedPlan, expected func(project string) bool) []string {
	h.saved[node] = map[string]*tugv1.SavedPlan{}
	for _, plan := range plans {
		project := plan.Project
		if h.record != nil && (h.Held(project) || !expected(project)) && validate.ProjectName(project) == nil {
			h.saved[node][project] = plan
		}
	}
	return slices.Sorted(maps.Keys(h.saved[node]))
}

// HasSaved reports whether a node follows a saved plan of a project.
func (h *Holds) HasSaved(node, project string) bool { return h.saved[node][project] != nil }

// ForgetSaved notes that a node has been sent a project's real plan.
func (h *Holds) ForgetSaved(node, project string) { delete(h.saved[node], project) }

// ForgetNode drops the saved plans of a node that has been removed.
func (h *Holds) ForgetNode(node string) {
	delete(h.saved, node)
	delete(h.histories, node)
}

// NoteHistories keeps what a connecting node says of its moves and restores.
func (h *Holds) NoteHistories(node string, histories []*tugv1.DataHistory) {
	h.histories[node] = histories
}

// Histories returns those of a project, by node. A node that has connected and has none has nil.
func (h *Holds) Histories(project string) map[string]*tugv1.DataHistory {
	byNode := map[string]*tugv1.DataHistory{}
	for node, histories := range h.histories {
		byNode[node] = nil
		if i := slices.IndexFunc(histories, func(history *tugv1.DataHistory) bool { return history.Project == project }); i >= 0 {
			byNode[node] = histories[i]
		}
	}
	return byNode
}

// TakenAt returns when the backup of an unconfirmed state was taken.
func (h *Holds) TakenAt() time.Time { return h.record.GetTakenAt().AsTime() }

// Names returns, in order, the paused projects among those given, and all of which a node follows a saved plan.
func (h *Holds) Names(projects iter.Seq[*state.Project]) (names []string) {
	for p := range projects {
		if h.Paused(p) {
			names = append(names, p.State.Name)
		}
	}
	for _, saved := range h.saved {
		names = slices.AppendSeq(names, maps.Keys(saved))
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Expected is what the restored state says of a project. For a project that it lacks, only Name is set.
type Expected struct {
	Name    string
	Release uint64
	// Deleting means that the state has data to delete. Newer data may have taken its name, so only an operator ends the hold.
	Deleting bool
	// Transferring means that the state has a move or a restore under way, which may have ended in any way since.
	Transferring bool
	// Plans is by node.
	Plans map[string]*tugv1.NodePlan
	// Involves reports whether a node has, or may still have, something of the project.
	Involves func(node string) bool
}

// Difference says why a project is not yet known to run as the state says, or returns "".
func (h *Holds) Difference(want Expected) string {
	sameKey := func(a *tugv1.ContainerKey, b *tugv1.ContainerPlan) bool { return proto.Equal(a, b.Key) }
	for _, node := range h.nodes.Sorted() {
		name := node.Name
		saved, planned, seen := h.saved[name][want.Name], want.Plans[name].GetContainers(), h.nodes.Seen(name)
		// When a node that the project does not involve connects, it is told to hold all the same.
		awaited := !seen && want.Involves != nil && want.Involves(name)
		switch {
		case saved == nil && (!h.Held(want.Name) || (len(planned) == 0 && !awaited)):
		case !seen:
			return name + " has not connected"
		case want.Release == 0:
			return name + " runs it, though the restored state has no such project"
		case saved.GetRelease() > want.Release:
			return fmt.Sprintf("%s runs release %d, and the restored state ends at %d", name, saved.Release, want.Release)
		case !slices.EqualFunc(saved.GetContainers(), planned, sameKey):
			return name + " runs other containers than the restored state has for it"
		}
	}
	if want.Deleting && h.Held(want.Name) {
		return "the backup was taken while some of its data was being deleted"
	}
	if want.Transferring && h.Held(want.Name) {
		return "the backup was taken while some of its data was being moved or restored"
	}
	if h.waited < gatherTime || h.nodes.Outage() {
		return "its nodes are still being compared with the restored state"
	}
	return ""
}

// PinsOn returns the data of a project that a node's saved plan has.
func (h *Holds) PinsOn(node, project string) (pins []*tugv1.Pin) {
	for _, pin := range h.saved[node][project].GetPins() {
		pins = append(pins, &tugv1.Pin{
			Node: node, Used: true,
			Volume: pin.Volume, External: pin.External, Path: pin.Path,
			Service: pin.Service, Slot: pin.Slot, Target: pin.Target,
		})
	}
	return pins
}

// Pins is PinsOn for every node, in name order.
func (h *Holds) Pins(project string) (pins []*tugv1.Pin) {
	for _, node := range slices.Sorted(maps.Keys(h.saved)) {
		pins = append(pins, h.PinsOn(node, project)...)
	}
	return pins
}

// Missing reports whether the state expects a container to exist, and its node has connected without it.
func (h *Holds) Missing(project string, c *tugv1.Container) bool {
	node := c.Replica.Node
	matches := func(key *tugv1.ContainerKey) bool { return model.KeyOf(key) == model.KeyOf(c.Replica) }
	return h.nodes.Seen(node) && c.Phase != tugv1.Phase_PHASE_DONE &&
		!slices.ContainsFunc(h.saved[node][project].GetContainers(), matches)
}
