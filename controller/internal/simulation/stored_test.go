package simulation

import (
	"fmt"
	"slices"
	"time"

	tugv1 "github.com/tugctl/tug/gen/tug/v1"
	"github.com/tugctl/tug/internal/model"
)

// storedState is what etcd holds, read as an operator would with `etcdctl watch`, and what has happened to it.
// The checkers compare it with what really runs.
type storedState struct {
	nodes    map[string]*tugv1.Node
	keys     map[string]string // By node.
	projects map[string]*storedProject
	restored *tugv1.RestoreRecord
	// These hold, by node, when it last left or entered that state.
	offlineAt, lostAt, vacatingAt, labelledAt map[string]time.Time
	nodesChangedAt, restoredAt                time.Time
	histories                                 map[containerID]*containerHistory
}

func newStoredState() *storedState {
	return &storedState{
		nodes: map[string]*tugv1.Node{}, keys: map[string]string{},
		projects: map[string]*storedProject{}, histories: map[containerID]*containerHistory{},
		offlineAt: map[string]time.Time{}, lostAt: map[string]time.Time{},
		vacatingAt: map[string]time.Time{}, labelledAt: map[string]time.Time{},
	}
}

type storedProject struct {
	state       *tugv1.ProjectState
	releases    map[uint64]*tugv1.Release
	definitions map[uint64]*tugv1.Project
	// migrated is the newest release whose job is recorded as done.
	migrated uint64
	// acknowledged is the newest release that a client was told of.
	acknowledged *tugv1.Release
	// decidedSinceRestore means that an operator has deployed or confirmed it since the last restore.
	decidedSinceRestore bool
	// beingRemoved means that an operator has removed it since then, and that its record still says so.
	beingRemoved bool
	// These hold when it last was held, got a new goal, and had data forgotten.
	heldAt, movedAt, forgottenAt time.Time
	// storedAt is when its state was last written, and changedAt when that changed a container's phase or ended a release.
	storedAt, changedAt time.Time
	// staleAt holds when each silent node last was one that it had to leave, and absentAt when a service last had no container.
	staleAt, absentAt map[string]time.Time
}

// newest returns nil for a project that has no release.
func (p *storedProject) newest() *tugv1.Release { return p.releases[p.state.GetRelease()] }

// containerID identifies a container in the cluster.
type containerID struct {
	project, node string
	model.Key
}

func containerAt(project, node string, key model.Keyed) containerID {
	return containerID{project, node, model.KeyOf(key)}
}

func (p containerID) String() string {
	return fmt.Sprintf("%s/%s.%d-%.4s@%s", p.project, p.Service, p.Slot, p.Hash, p.node)
}

// containerHistory holds when each thing last was true of a container.
type containerHistory struct {
	launched, stopOrdered, running, ready time.Time
	// slotRemoved means that its slot had no place in the goal when it was taken out of service,
	// or that this was before a restored backup, so that its replacement is no longer known.
	slotRemoved bool
	// noSurgeCapacity is what lacksSurgeCapacity said when it was taken out of service.
	noSurgeCapacity bool
	// leftUnready means that it had never been reported ready when its replacement was launched, to leave its silent node.
	leftUnready bool
}

func (h *containerHistory) ran(state tugv1.ContainerState) {
	if h.running = time.Now(); state == ready || state == done {
		h.ready = h.running
	}
}

func (st *storedState) historyOf(at containerID) *containerHistory {
	if st.histories[at] == nil {
		st.histories[at] = &containerHistory{}
	}
	return st.histories[at]
}

func (st *storedState) project(name string) *storedProject {
	if st.projects[name] == nil {
		st.projects[name] = &storedProject{releases: map[uint64]*tugv1.Release{}, definitions: map[uint64]*tugv1.Project{}, decidedSinceRestore: st.restored == nil}
		st.projects[name].staleAt, st.projects[name].absentAt = map[string]time.Time{}, map[string]time.Time{}
	}
	return st.projects[name]
}

// since reports whether a node is in a state, or has been in it since a time.
func since(now bool, last, t time.Time) bool { return now || !last.Before(t) }

func (st *storedState) wasLost(node string, t time.Time) bool {
	return since(model.Lost(st.nodes[node]), st.lostAt[node], t)
}

func (st *storedState) wasVacating(project, node string, t time.Time) bool {
	p := st.project(project)
	return since(model.Vacating(st.nodes[node]), st.vacatingAt[node], t) ||
		since(slices.Contains(p.state.GetStaleNodes(), node), p.staleAt[node], t)
}

// spared reports whether a node's grace is over, and it has not been taken for lost because other nodes reached it.
func spared(n *tugv1.Node) bool { return n.GetSilence() >= tugv1.Silence_SILENCE_PAST_GRACE }

func (st *storedState) wasOffline(node string, t time.Time) bool {
	return since(!st.nodes[node].GetOnline(), st.offlineAt[node], t)
}

func serving(phase tugv1.Phase) bool {
	return phase == tugv1.Phase_PHASE_STARTING || phase == tugv1.Phase_PHASE_RUNNING
}

// planned reports whether a container in that phase is in its node's plan.
func planned(phase tugv1.Phase) bool {
	return phase != tugv1.Phase_PHASE_UNSPECIFIED && phase != tugv1.Phase_PHASE_STOPPING
}

func (st *storedState) held(project string) bool {
	return st.restored != nil && !slices.Contains(st.restored.InForce, project)
}

func (st *storedState) pinned(at volumeAt) bool {
	for _, p := range st.projects {
		if slices.ContainsFunc(pins(p.state), func(pin *tugv1.Pin) bool { return pin.Volume == at.name && pin.Node == at.node && pin.Used }) {
			return true
		}
	}
	return false
}

// slotRemoved reports whether a container began to drain when its slot had no place in the goal.
func (st *storedState) slotRemoved(c *tugv1.Container, at containerID) bool {
	return c.Phase == tugv1.Phase_PHASE_DRAINING && st.historyOf(at).slotRemoved
}

// replacementReached reports whether another container of a slot has really reached some point since this one's launch.
func (st *storedState) replacementReached(old containerID, reached func(*containerHistory) time.Time) bool {
	for at, h := range st.histories {
		if at != old && at.project == old.project && at.Service == old.Service && at.Slot == old.Slot &&
			!reached(h).Before(later(h.launched, st.historyOf(old).launched)) && !h.launched.IsZero() {
			return true
		}
	}
	return false
}

// baseService returns a service's definition in the base of one of the project's states, or nil.
func (p *storedProject) baseService(state *tugv1.ProjectState, name string) *tugv1.Service {
	return model.Service(p.definitions[baseRelease(state, name)], name)
}

// goalService is baseService for the goal.
func (p *storedProject) goalService(state *tugv1.ProjectState, name string) *tugv1.Service {
	return model.Service(p.definitions[goalRelease(state, name)], name)
}

// goalFor returns the replica that a project's goal has in a container's slot, or nil.
func goalFor(state *tugv1.ProjectState, c *tugv1.Container) *tugv1.Replica {
	for _, r := range goalReplicas(state) {
		if sameSlot(r, c.Replica) {
			return r
		}
	}
	return nil
}

func sameSlot(a, b *tugv1.Replica) bool { return a.Service == b.Service && a.Slot == b.Slot }
